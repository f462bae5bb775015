"""Keeps a model's parameters and buffers where its graphs read them."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import torch

from packrun._worker.host_state import HostState, storage_of
from packrun._worker.tensors import HOST


def _form_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.device, tensor.dtype, tensor.shape, tensor.stride()


class _Place:
    def __init__(self, table: Any, name: str) -> None:
        self._table, self._name = table, name
        self._adopt()

    def _adopt(self) -> None:
        self._tensor = self._table.get(self._name)
        self._memory = None if storage_of(self._tensor) is None else self._tensor.data

    def has_moved(self) -> bool:
        now = self._table.get(self._name)
        return now is not self._tensor or (
            self._memory is not None and now.data_ptr() != self._memory.data_ptr()
        )

    def put_back(self, owners: Mapping[int | None, int]) -> None:
        new, old, memory = self._table.get(self._name), self._tensor, self._memory
        if (
            memory is None
            or memory.device == HOST  # where no graph writes
            or storage_of(new) is None
            or (new is not old and (new.requires_grad or isinstance(new, torch.nn.Parameter)))
            or (owners[storage_of(memory)], owners[storage_of(new)]) != (0, 1)
            or _form_of(new) != _form_of(memory)
            or torch._debug_has_internal_overlap(memory) == 1
        ):
            self._adopt()
            return
        old.data = new.data = memory.copy_(new.data)
        self._table[self._name] = old


class Places:
    """`self.buffer = new` and `weight.data = new` move a tensor, and a graph would not follow.

    If nothing else has the old memory or the new, no code can tell that from a write in place.
    """

    def __init__(self, module: torch.nn.Module, roots: Callable[[], Mapping[str, Any]]) -> None:
        self._roots = roots
        self._places = [
            _Place(table, name)
            for part in module.modules()
            for table in (part._parameters, part._buffers)
            if isinstance(table, dict)  # and not TorchScript's
            for name in table
        ]

    def put_back(self) -> None:
        """After a step's backward pass, which may need the old values."""
        if moved := [each for each in self._places if each.has_moved()]:
            owners = collections.Counter(map(storage_of, HostState(self._roots()).tensors()))
            for place in filter(_Place.has_moved, moved):  # a tied one is back with its twin
                place.put_back(owners)
