"""Tensors within Python's containers, and in pickles."""

import contextvars
import copy
import dataclasses
import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

HOST = torch.device("cpu")


class Tensors(dict[str, torch.Tensor]):
    """An answer that reaches the worker as tensors, and not as JSON."""


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same mappings, lists and tuples, with all else changed."""
    if isinstance(value, Mapping):
        changed = {key: map_leaves(item, change) for key, item in value.items()}
        if type(value) is dict or not hasattr(value, "update"):
            return changed
        other: Any = copy.copy(value)
        other.update(changed)
        return other
    if isinstance(value, list | tuple):
        items = [map_leaves(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(value, note)
    return found


def moved(batch: Any, device: torch.device) -> Any:
    """As Lightning moves a batch: whatever has a method `to`, also in a dataclass."""

    def move(leaf: Any) -> Any:
        if callable(getattr(leaf, "to", None)):
            result = leaf.to(device)
            return leaf if result is None else result
        if dataclasses.is_dataclass(leaf):
            leaf = copy.copy(leaf)
            for field in dataclasses.fields(leaf):
                object.__setattr__(leaf, field.name, moved(getattr(leaf, field.name), device))
        return leaf

    return map_leaves(batch, move)


_loading_device = contextvars.ContextVar("loading_device", default=HOST)


def _rebuild(
    data: bytearray, dtype: torch.dtype, shape: torch.Size, was_on: torch.device, has_grad: bool
) -> torch.Tensor:
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    device = _loading_device.get()
    if was_on.type == device.type == "cuda" and was_on.index != 0 and device.index == 0:
        device = was_on if was_on.index < torch.cuda.device_count() else device  # of `gpus: N`
    tensor = flat.view(shape).to(HOST if was_on == HOST else device, copy=True)
    return tensor.requires_grad_(has_grad)


class Pickler(pickle.Pickler):
    """Stores only a tensor's own elements, and not which device it was on."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return NotImplemented
        flat = value.detach().to(HOST).resolve_conj().reshape(-1).contiguous()
        data = bytearray(flat.view(torch.uint8).numpy()) if flat.numel() else bytearray()
        return _rebuild, (data, value.dtype, value.shape, value.device, value.requires_grad)


def dumps(value: Any, persistent_id: Callable[[Any], Any] | None = None) -> memoryview:
    kind: type = Pickler
    if persistent_id is not None:
        kind = type("Naming", (Pickler,), {"persistent_id": staticmethod(persistent_id)})
    kind(file := io.BytesIO(), protocol=5).dump(value)
    return file.getbuffer()


def loads(data: bytes, device: torch.device, persistent_load: Callable[[Any], Any]) -> Any:
    """Tensors that were on any GPU go to `device`."""
    kind = type("Naming", (pickle.Unpickler,), {"persistent_load": staticmethod(persistent_load)})
    token = _loading_device.set(device)
    try:
        return kind(io.BytesIO(data)).load()
    finally:
        _loading_device.reset(token)
