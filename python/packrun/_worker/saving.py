"""A Python job's own part of a checkpoint: whatever has changed since it began."""

from collections.abc import Mapping
from typing import Any

import torch

from packrun._worker.host_state import HostState, readable, version_of
from packrun._worker.objects import SettingError
from packrun._worker.tensors import HOST, dumps, loads

_VERSION = 1


class Start:
    """A job as it begins. Any process that builds the job finds the same objects by the same paths.

    The worker saves the values of `registered` itself.
    """

    def __init__(
        self, own: Mapping[str, Any], modules: Mapping[str, Any], registered: list[torch.Tensor]
    ) -> None:
        self._state = HostState(own, then=modules)
        self._registered = {id(each) for each in registered}
        self._own = tuple(own)
        self._versions = {id(each): version_of(each) for each in self._state.tensors()}

    def _may_have_changed(self, path: str, tensor: torch.Tensor) -> bool:
        # A module's global may be a whole data set.
        is_touched = path.startswith(self._own) or version_of(tensor) != self._versions[id(tensor)]
        return is_touched and id(tensor) not in self._registered and not tensor.is_inference()

    def save(self, more: Any) -> torch.Tensor:
        paths = {id(each): path for path, each in self._state.objects.items()}
        changes: dict[str, tuple[dict[Any, Any], list[Any]]] = {}
        values = {}
        for holder in self._state.holders:
            if isinstance(holder.target, torch.Tensor):
                if self._may_have_changed(holder.path, holder.target):
                    values[holder.path] = holder.target.detach()
                if "requires_grad" in holder.changes()[0]:
                    changes[holder.path] = {"requires_grad": holder.target.requires_grad}, []
            elif any(found := holder.changes()):
                changes[holder.path] = found
        try:
            content = dumps((_VERSION, changes, values, more), lambda each: paths.get(id(each)))
        except Exception as error:
            for path, found in changes.items():
                try:
                    dumps(found, lambda each: paths.get(id(each)))
                except Exception:
                    raise SettingError(
                        "model", f"`{readable(path)}` cannot be pickled: {error}"
                    ) from None
            raise
        return torch.frombuffer(bytearray(content), dtype=torch.uint8)

    def restore(self, content: torch.Tensor, device: torch.device) -> Any:
        """Returns `more`."""
        version, changes, values, more = loads(
            bytes(content.to(HOST).numpy()), device, self._state.objects.__getitem__
        )
        assert version == _VERSION
        holders = {holder.path: holder for holder in self._state.holders}
        for path, found in changes.items():
            holders[path].apply(*found)
        for path, saved in values.items():
            live = holders[path].target
            if (live.shape, live.dtype) != (saved.shape, saved.dtype):
                live.data = saved
            elif torch._debug_has_internal_overlap(live) != 1:
                live.detach().copy_(saved)
        return more
