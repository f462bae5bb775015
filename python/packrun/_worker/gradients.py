"""Keeps gradients where graphs need them, without changing what a job computes."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from packrun._worker import lines
from packrun._worker.errors import NotCapturableError

_GRAD: Any = torch.Tensor.grad


@contextlib.contextmanager
def refusing_reads() -> Iterator[None]:
    """For code that would find the last step's gradients, if replays had not cleared them early."""
    places = []

    def read(parameter: torch.Tensor) -> Any:
        caller = sys._getframe(1)
        is_compilers = caller.f_globals.get("__name__", "").startswith("torch._")
        if not is_compilers and caller.f_code.co_name not in ("zero_grad", "_apply"):
            places.append(lines.current())
        return _GRAD.__get__(parameter)

    kind: Any = torch.nn.Parameter
    kind.grad = property(read, _GRAD.__set__, _GRAD.__delete__)
    try:
        yield
    finally:
        del kind.grad
    if places:
        raise NotCapturableError(f"it reads the gradients of the step before{lines.at(places[0])}")


class Kept:
    """Gradients that outlive their step. A graph's own would be lost to the next graph."""

    def __init__(self) -> None:
        self.tensors: dict[int, torch.Tensor] = {}

    def take(self, parameters: Iterable[Any]) -> None:
        new = [
            each
            for each in parameters
            if each.grad is not None and each.grad is not self.tensors.get(id(each))
        ]
        for each in new:
            if id(each) not in self.tensors:
                self.tensors[id(each)] = each.grad.clone()
        if new:
            torch._foreach_copy_(
                [self.tensors[id(each)] for each in new], [each.grad for each in new]
            )
        for each in new:
            each.grad = self.tensors[id(each)]


class Zeroed:
    """What stands for no gradient in a step's first batch, since graphs accumulate in place."""

    def __init__(self, optimizer: torch.optim.Optimizer | None = None) -> None:
        groups = optimizer.param_groups if optimizer else []
        self._zeros = [
            (each, each.grad, None if each.grad is None else each.grad._version)
            for group in groups
            for each in group["params"]
        ]

    def _unwritten(self) -> list[Any]:
        return [
            parameter
            for parameter, zero, version in self._zeros
            if parameter.grad is None or (parameter.grad is zero and zero._version == version)
        ]

    def is_written(self) -> bool:
        return len(self._unwritten()) < len(self._zeros)

    def drop_unused(self) -> None:
        """After the backward pass. Given zeros, an optimizer would still decay a frozen weight."""
        for parameter in self._unwritten():
            parameter.grad = None
