"""A batch as the user's code has it, and as the worker's named fields."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from packrun._worker.tensors import dumps, leaves, map_leaves

TARGET_NAMES = ("labels", "label", "y", "target", "targets")
# The field that carries a whole batch, as an attribute, where it cannot be taken apart.
WHOLE = "sample"
_EXACT_TARGET = "y.exact"
_MOST_FIELDS = 14  # Gather::kMostFields, less the target twice
_LARGEST_EXACT_WHOLE = 2**24


def split_target(batch: Any) -> tuple[Any, Any]:
    """A batch's inputs, as a mapping or a list, and its target, which may be None."""
    if isinstance(batch, list | tuple):
        return (list(batch[:-1]), batch[-1]) if len(batch) > 1 else (list(batch), None)
    if isinstance(batch, Mapping):
        name = next((name for name in TARGET_NAMES if name in batch), None)
        inputs = {key: value for key, value in batch.items() if key != name}
        return inputs, batch[name] if name and inputs else None
    return [batch], None if isinstance(batch, torch.Tensor) else getattr(batch, "y", None)


def rows_of(batch: Any) -> int:
    """For a batch that the user's code made of an unknown number of samples."""
    for leaf in leaves(batch):
        if isinstance(leaf, torch.Tensor) and leaf.dim() > 0:
            return len(leaf)
        if isinstance(count := getattr(leaf, "num_graphs", None), int):
            return count
    return 1


def has_rows(value: Any, rows: int) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not value.is_complex()
        and value.shape[:1] == (rows,)
        and value.numel() > 0
    )


def hashes_of(samples: Iterable[Any]) -> torch.Tensor:
    """A row for each, in numbers that float32 holds."""
    digests = b"".join(hashlib.blake2b(dumps(each), digest_size=8).digest() for each in samples)
    return torch.frombuffer(bytearray(digests), dtype=torch.uint16).view(-1, 4).long()


def carrier(batch: Any, rows: int) -> torch.Tensor:
    tensor = torch.empty(rows, 0)
    tensor.batch = batch  # type: ignore[attr-defined]
    return tensor


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    shape: tuple[int, ...]  # of one sample
    dtype: torch.dtype


def take_apart(batch: Any, rows: int) -> tuple[Any, dict[str, torch.Tensor]] | None:
    """The batch with a Field for each tensor, and those tensors. None if it holds other things."""
    found = leaves(batch)
    if not 0 < len(found) <= _MOST_FIELDS or not all(has_rows(each, rows) for each in found):
        return None
    # One tensor may stand twice, as in (x, x).
    numbers = iter(range(len(found)))
    numbered = map_leaves(batch, lambda _: next(numbers))
    inputs, target = split_target(numbered)
    names = {target: "y"} if isinstance(target, int) else {}
    if isinstance(inputs, Mapping) and len(found) - len(names) > 1:
        names |= {at: key for key, at in inputs.items() if isinstance(at, int) and key != "y"}
    for at in range(len(found)):
        names.setdefault(at, f"x{at}" if "x" in names.values() or at else "x")
    if len(found) == 2 and "y" in names.values():
        names[1 - target] = "x"
    fields = [
        Field(str(names[at]), tuple(each.shape[1:]), each.dtype) for at, each in enumerate(found)
    ]
    return map_leaves(numbered, fields.__getitem__), {
        field.name: tensor.detach() for field, tensor in zip(fields, found, strict=True)
    }


@dataclasses.dataclass
class Extent:
    """What a field's values need."""

    is_finite: bool = True
    fits_float32: bool = True
    are_labels: bool = True

    def add(self, tensor: torch.Tensor, ignored_label: int) -> None:
        if tensor.is_floating_point():
            self.are_labels = False
            extremes = tensor.float().aminmax() if tensor.numel() else ()  # a NaN reaches both
            self.is_finite &= all(each.isfinite() for each in extremes)
            self.fits_float32 &= tensor.dtype != torch.float64 or torch.equal(
                tensor.float().double(), tensor
            )
        else:
            values = tensor.long()
            self.fits_float32 &= bool(values.abs().max() < _LARGEST_EXACT_WHOLE)
            self.are_labels &= self.fits_float32 and tensor.dtype != torch.bool
            self.are_labels &= bool(((values >= 0) | (values == ignored_label)).all())


class Codec:
    """The worker stores float32 and int64. If `is_exact`, a Python model gets back every bit."""

    def __init__(self, extents: dict[str, Extent], is_exact: bool) -> None:
        self._extents = extents
        self._is_exact = is_exact
        self.has_target = "y" in extents and (extents["y"].is_finite or not is_exact)

    def _needs_bits(self, name: str) -> bool:
        extent = self._extents[name]
        return self._is_exact and not (extent.is_finite and extent.fits_float32)

    def encode(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        stored = {}
        for name, tensor in tensors.items():
            is_real = tensor.is_floating_point()
            if self._needs_bits(name):
                bits = tensor.double().contiguous().view(torch.int64) if is_real else tensor.long()
                stored[_EXACT_TARGET if name == "y" else name] = bits
            if name == "x" and tensor.dtype == torch.uint8:
                stored[name] = tensor.float() if self._is_exact else tensor  # bytes are pixels
            elif self.has_target if name == "y" else name not in stored:
                stored[name] = tensor if is_real else tensor.long()
        return stored

    def decode(self, template: Any, stored: Mapping[str, torch.Tensor]) -> Any:
        def restore(field: Field) -> torch.Tensor:
            if self._needs_bits(field.name):
                tensor = stored[_EXACT_TARGET if field.name == "y" else field.name]
                tensor = tensor.view(torch.float64) if field.dtype.is_floating_point else tensor
            else:
                tensor = stored[field.name]
            if field.name == "y":
                tensor = tensor.view(len(tensor), *field.shape)
            is_prepared = not self._is_exact and tensor.is_floating_point()
            return tensor if is_prepared and field.name in "xy" else tensor.to(field.dtype)

        return map_leaves(template, restore)
