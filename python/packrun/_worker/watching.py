"""Finds what in an eager step a graph would freeze."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch

from packrun._worker import lines
from packrun._worker.context import GLOBAL_GENERATORS
from packrun._worker.host_state import GENERATORS, Holder, HostState, readable, same, storage_of
from packrun._worker.tensors import HOST

# torchmetrics keeps these for itself. Replays are made up for by MetricStates.
_BOOKKEEPING = frozenset({"_update_count", "_computed", "_forward_cache"})


@dataclasses.dataclass
class Change:
    """As StepChange in the worker."""

    text: str = ""  # "draws ..." or "changes ...", or empty if the step did nothing
    only_replaces_tensors: bool = False


class Watch:
    def __init__(self, roots: Callable[[], Mapping[str, Any]]) -> None:
        self._roots = roots
        self._walked: tuple[Any, ...] = ()  # the roots of `_state`
        self._state = HostState({})
        self._holders: list[Holder] = []
        self._suspect: str | None = None
        self._finder: lines.LineFinder | None = None

    def start(self, finds_line: bool = False) -> None:
        """It can follow a step line by line, to say where it changes what the last one did."""
        generators = [Holder(name, each) for name, each in GLOBAL_GENERATORS.items()]
        roots = self._roots()
        if not (same(self._walked, tuple(roots.items())) and self._state.renew()):
            self._walked, self._state = tuple(roots.items()), HostState(roots)
        self._holders = generators + self._state.holders
        suspects = (each for each in self._holders if each.path == self._suspect)
        if suspect := next(suspects, None) if finds_line else None:
            self._finder = lines.LineFinder(lambda: any(suspect.changes(_BOOKKEEPING)))

    def stop(self) -> Change:
        place = self._finder.stop() if self._finder else ""
        holders, self._holders, self._finder = self._holders, [], None
        found = [
            (holder, key, changed.get(key))
            for holder in holders
            for changed, gone in [holder.changes(_BOOKKEEPING)]
            for key in (*changed, *gone)
        ]
        if self._state.has_grown():
            return Change("adds a hook, or an attribute to a tensor")
        if not found:
            self._suspect = None
            return Change()
        older = {storage_of(each) for each in self._state.tensors()} | {None}
        others = (each for each in found if not _replaces_tensors(*each, older))
        other = next(others, None)
        holder, key, _ = other or found[0]
        where = lines.at(place if holder.path == self._suspect else "")
        self._suspect = holder.path
        self._walked, self._state = (), HostState({})  # lets go of what the step replaced
        return Change(_describe(holder, key) + where, only_replaces_tensors=other is None)

    def is_changed_by(self, work: Callable[[], Any]) -> bool:
        self.start()
        work()
        return bool(self.stop().text)


def _replaces_tensors(holder: Holder, key: Any, value: Any, older: set[int | None]) -> bool:
    """By new ones of the same shapes on the device, as `self.attention = ...` does."""

    def is_like(old: Any, new: Any) -> bool:
        if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
            return (
                storage_of(new) not in older
                and new.device != HOST
                and (new.device, new.dtype, new.shape) == (old.device, old.dtype, old.shape)
            )
        if type(old) is not type(new):
            return False
        if type(old) is dict:
            return is_like(tuple(old.items()), tuple(new.items()))
        if type(old) in (list, tuple):
            return len(old) == len(new) and all(map(is_like, old, new))
        return same(old, new)

    # The worker holds a model's registered tensors too.
    is_registered = holder.path.endswith(("._parameters", "._buffers"))
    return value is not None and not is_registered and is_like(holder.items.get(key), value)


def _describe(holder: Holder, key: Any) -> str:
    if holder.path in GLOBAL_GENERATORS:
        return f"draws random numbers from {holder.path}"
    if isinstance(holder.target, GENERATORS):
        return f"draws random numbers from `{readable(holder.path)}`"
    is_whole = isinstance(holder.target, list | torch.Tensor)
    return f"changes `{readable(holder.path if is_whole else holder.path_of(key))}`"
