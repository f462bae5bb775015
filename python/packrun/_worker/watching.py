"""Finds what in an eager step a graph would freeze."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from packrun._worker import lines
from packrun._worker.context import GLOBAL_GENERATORS
from packrun._worker.host_state import GENERATORS, Holder, HostState, readable, same

# torchmetrics keeps these for itself. Replays are made up for by MetricStates.
_BOOKKEEPING = frozenset({"_update_count", "_computed", "_forward_cache"})


class Watch:
    """After a step that did something, it follows the next line by line, to say where."""

    def __init__(self, roots: Callable[[], Mapping[str, Any]]) -> None:
        self._roots = roots
        self._walked: tuple[Any, ...] = ()  # the roots of `_state`
        self._state = HostState({})
        self._holders: list[Holder] = []
        self._suspect: str | None = None
        self._finder: lines.LineFinder | None = None

    def start(self) -> None:
        generators = [Holder(name, each) for name, each in GLOBAL_GENERATORS.items()]
        roots = self._roots()
        if not (same(self._walked, tuple(roots.items())) and self._state.renew()):
            self._walked, self._state = tuple(roots.items()), HostState(roots)
        self._holders = generators + self._state.holders
        suspect = next((each for each in self._holders if each.path == self._suspect), None)
        self._finder = (
            lines.LineFinder(lambda: any(suspect.changes(_BOOKKEEPING))) if suspect else None
        )

    def stop(self) -> str:
        """What the step did, as "draws ..." or "changes ...". Empty if it did nothing."""
        place = self._finder.stop() if self._finder else ""
        holders, self._holders, self._finder = self._holders, [], None
        for holder in holders:
            changed, gone = holder.changes(_BOOKKEEPING)
            if changed or gone:
                where = lines.at(place if holder.path == self._suspect else "")
                self._suspect = holder.path
                self._walked, self._state = (), HostState({})  # lets go of what the step replaced
                return _describe(holder, next(iter(changed or gone))) + where
        self._suspect = None
        return ""

    def is_changed_by(self, work: Callable[[], Any]) -> bool:
        self.start()
        work()
        return bool(self.stop())


def _describe(holder: Holder, key: Any) -> str:
    if holder.path in GLOBAL_GENERATORS:
        return f"draws random numbers from {holder.path}"
    if isinstance(holder.target, GENERATORS):
        return f"draws random numbers from `{readable(holder.path)}`"
    is_whole = isinstance(holder.target, list | torch.Tensor)
    return f"changes `{readable(holder.path if is_whole else holder.path_of(key))}`"
