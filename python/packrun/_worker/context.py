"""Gives each job and data set what it would have in a process of its own.

That is the global random generators, the default dtype, and the globals of the user's modules.
Only one thread at a time may be here: see PythonTurn in the worker.
"""

import contextlib
import gc
import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution
from torch.nn.modules import transformer
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from packrun._worker import loading, objects
from packrun._worker.host_state import (
    Holder,
    HostState,
    generator_state,
    is_users_module,
    set_generator_state,
)
from packrun._worker.tensors import HOST, leaves, map_leaves

GLOBAL_GENERATORS: dict[str, Any] = {
    "random": random.random.__self__,  # type: ignore[attr-defined]
    "NumPy": np.random.mtrand._rand,
    "torch's CPU generator": torch.default_generator,
}

# Tensors that the user's code sent to a GPU before it had one, with the GPU that it named.
wanted_gpus = WeakIdKeyDictionary()

_current: "Context | None" = None
_modules: dict[str, Any] = {}
_module_count = 0
_globals = HostState({})  # as they are between contexts
_import_dtypes: dict[str, torch.dtype] = {}
_switches = threading.local()
_numbers = itertools.count()  # of contexts


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def users_modules() -> dict[str, Any]:
    global _module_count, _modules
    if len(sys.modules) != _module_count:
        _module_count = len(sys.modules)
        _modules = {
            name: sys.modules[name] for name in sorted(sys.modules) if is_users_module(name)
        }
    return _modules


def _adopt_new_modules() -> bool:
    """An import may also have changed an earlier module, such as by adding to its registry."""
    global _globals
    is_new = not users_modules().keys() <= _globals.objects.keys()
    if is_new:
        _globals = HostState(_modules)
    return is_new


def leave() -> None:
    global _current
    left, _current = _current, None
    if left is None:
        return
    left.generators = left.generators_now()
    holders = left.borrowed if _adopt_new_modules() else _globals.holders + left.borrowed
    undone = ((holder, holder.undo()) for holder in holders)
    left.changes = {holder: changes for holder, changes in undone if changes}


def _gpu_in(value: Any) -> torch.device | None:
    if isinstance(value, str) and value.partition(":")[0] == "cuda":
        return torch.device(value)
    return value if isinstance(value, torch.device) and value.type == "cuda" else None


class _OnHost(TorchFunctionMode):
    """Runs code that names a GPU on the CPU, and notes which tensors it meant to have there."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        names_gpu = function is torch.Tensor.cuda or any(map(_gpu_in, (*args, *kwargs.values())))
        if not names_gpu and not wanted_gpus:  # quickly, since a data set's transforms come here
            return function(*args, **kwargs)
        given = leaves((args, kwargs))
        gpu = next(filter(None, map(_gpu_in, given)), None)
        if function is torch.Tensor.cuda:
            index = next((each for each in given if isinstance(each, int)), None)
            gpu = gpu or torch.device("cuda" if index is None else f"cuda:{index}")
            result = args[0]
        elif gpu is not None:
            args, kwargs = map_leaves((args, kwargs), lambda each: HOST if _gpu_in(each) else each)
            result = function(*args, **kwargs)
        else:
            result = function(*args, **kwargs)
            if wanted_gpus:
                tensors = (each for each in given if isinstance(each, torch.Tensor))
                gpu = next(filter(None, map(wanted_gpus.get, tensors)), None)
        if gpu is not None and isinstance(result, torch.Tensor):
            wanted_gpus[result] = gpu
        return result


class Context:
    """`specs` are the objects that it will build, by key. It starts from `parent`'s globals."""

    def __init__(self, specs: Mapping[str, Any], parent: "Context | None" = None) -> None:
        leave()
        self.is_on_host = True  # until its job is moved to a device
        self.replays = False
        self.dtype: torch.dtype = parent.dtype if parent else torch.float32
        self.changes: dict[Any, Any] = dict(parent.changes) if parent else {}
        self.borrowed: list[Holder] = []  # more objects that others have too, as they do globals
        self.generators: list[bytes] = []
        with loading.collecting_seldom():
            self._import(specs)
            if next(_numbers) == 0:  # later, there are jobs and data whose memory must be freed
                gc.freeze()  # or collections would go through all the libraries, while jobs wait

    def _import(self, specs: Mapping[str, Any]) -> None:
        for key, spec in specs.items():
            seed_all(0)  # for a module that draws as it is imported
            try:
                objects.check(spec, key)
            finally:
                dtype = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
                _adopt_new_modules()
            module = str(spec.get("python")).partition(":")[0]
            if _import_dtypes.setdefault(module, dtype) != torch.float32:
                self.dtype = _import_dtypes[module]

    @staticmethod
    def generators_now() -> list[bytes]:
        return [generator_state(each) for each in GLOBAL_GENERATORS.values()]

    @staticmethod
    def set_generators(states: list[bytes]) -> None:
        for generator, state in zip(GLOBAL_GENERATORS.values(), states, strict=False):
            set_generator_state(generator, state)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        global _current
        if _current is not self:
            leave()
            _current = self
            self.set_generators(self.generators)
            for holder, changes in self.changes.items():
                holder.apply(*changes)
        _switches.is_on_host = self.is_on_host
        torch.set_default_dtype(self.dtype)
        # As torch.compile does, since the checks wait for the device. `validate` has tried them.
        if skips_checks := self.replays and Distribution._validate_args:
            Distribution.set_default_validate_args(False)
        try:
            with _OnHost() if self.is_on_host else contextlib.nullcontext():
                yield
        finally:
            self.dtype = torch.get_default_dtype()
            torch.set_default_dtype(torch.float32)  # the worker's own tensors rely on it
            _switches.is_on_host = True
            if skips_checks:
                Distribution.set_default_validate_args(True)


@contextlib.contextmanager
def as_if_capturing(is_pretended: bool) -> Iterator[None]:
    """Libraries take another path in a capture. A job's eager steps must take the same."""
    before = getattr(_switches, "is_capturing", False)
    _switches.is_capturing = is_pretended
    try:
        yield
    finally:
        _switches.is_capturing = before


_detect_causal_mask = transformer._detect_is_causal_mask


def _detect_causal_mask_on_host(
    mask: torch.Tensor | None, is_causal: bool | None = None, size: int | None = None
) -> bool:
    """nn.Transformer would wait for the device, only to choose between kernels that agree.

    On long sequences, the causal one saves more than replays would.
    """
    if mask is not None and mask.device != torch.device("cpu") and mask.size(-1) <= 256:
        return is_causal is True
    return _detect_causal_mask(mask, is_causal, size)


def install() -> None:
    transformer._detect_is_causal_mask = _detect_causal_mask_on_host

    def only_on_device(seeding: Callable[[int], None]) -> Callable[[int], None]:
        # Elsewhere the GPU's generator is another job's.
        return lambda seed: None if getattr(_switches, "is_on_host", True) else seeding(seed)

    for name in ("manual_seed", "manual_seed_all"):
        setattr(torch.cuda, name, only_on_device(getattr(torch.cuda, name)))
    is_capturing = torch.cuda.is_current_stream_capturing
    torch.cuda.is_current_stream_capturing = lambda: (
        getattr(_switches, "is_capturing", False)
        or (torch.cuda.is_initialized() and is_capturing())
    )
