"""Exports a PyTorch model for packrun's `exported` plugin.

Copy this file or import it: it needs only PyTorch 2.10 or newer.

    from packrun_export import export

    export(model, images[:2], "net.pt2")  # writes net.pt2 and net.eval.pt2
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import io
import itertools
import json
import os
import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map

__all__ = ["export"]

# packrun reads this entry of the archive to know the graph's mode, and which file is its twin.
_NOTE_NAME = "packrun.json"
_NOTE_VERSION = 1

_Batch = tuple[tuple[Tensor, ...], dict[str, Tensor]]  # the arguments in order, and by name
_Results = dict[str, Tensor]


def export(
    model: nn.Module,
    example: Tensor | Sequence[Tensor] | Mapping[str, Tensor],
    path: str | os.PathLike[str],
    *,
    training: bool = True,
) -> dict[str, str]:
    """Saves `model` for batches of any size, and returns the manifest's `model` entry.

    `example` is a batch of any size: one tensor, or `forward`'s arguments in order or by name.
    The training graph goes to `path`, and the evaluation graph beside it as NAME.eval.pt2. With
    `training=False` there is only the evaluation graph, at `path`. If the model is in training
    mode, its parts that are in evaluation mode stay so in the training graph.

    Raises ValueError, and writes nothing, if a graph would not behave as the model does. The
    model's modes, attributes, tensors and gradients, and PyTorch's generators, are left as they
    were.
    """
    path = Path(path)
    batch: _Batch
    if isinstance(example, Mapping):
        batch = (), {name: _batch_of_three(value) for name, value in example.items()}
    else:
        tensors = [example] if isinstance(example, Tensor) else example
        batch = tuple(map(_batch_of_three, tensors)), {}

    entry = {"plugin": "exported", "path": str(path)}
    if training:
        eval_path = path.with_suffix(".eval.pt2")
        entry["eval_path"] = str(eval_path)
        archives = dict(zip((path, eval_path), _twin_archives(model, batch), strict=True))
    else:
        with _undone(model):
            model.eval()
            archives = {path: _archive(_checked_program(model, batch), training=False)}

    for file, archive in archives.items():
        # A run may have the old file mapped, so it is replaced and never rewritten.
        partial = file.with_name(f".{file.name}.partial")
        partial.write_bytes(archive)
        partial.replace(file)
    return entry


def _batch_of_three(batch: Tensor) -> Tensor:
    """The exporter takes a size of 1 for a constant, so a lone sample is repeated."""
    if not isinstance(batch, Tensor) or batch.dim() == 0 or len(batch) == 0:
        raise ValueError("each example must be a tensor with one or more samples along axis 0")
    return batch.detach()[torch.arange(3) % len(batch)].contiguous()


def _twin_archives(model: nn.Module, batch: _Batch) -> tuple[bytes, bytes]:
    """The archives for training and for evaluation."""
    frozen = _frozen_parts(model)
    with _undone(model):
        model.eval()
        tensors = _copy_of_tensors(model)
        program = _checked_program(model, batch)
        pair = _fingerprint(program)
        evaluation = _archive(program, training=False, pair=pair)
    with _undone(model):
        model.train()
        for module in frozen:
            module.training = False
        if changed := list(_changes(model, tensors)):
            raise ValueError(
                f"train() or eval() changes {changed[0]}, and the two graphs must share their "
                "tensors. Turn that off, or export with training=False"
            )
        return _archive(_checked_program(model, batch), training=True, pair=pair), evaluation


def _frozen_parts(model: nn.Module) -> list[nn.Module]:
    """The modules that stay in evaluation mode while the model trains."""
    if model.training:
        return [module for module in model.modules() if not module.training]
    for name, module in model.named_modules():
        if module.training:
            raise ValueError(
                f"the model is in evaluation mode and its part {name} is not, which leaves open "
                "how it trains. Call model.train(), then eval() on any part that is to stay so"
            )
    return []


def _archive(program: ExportedProgram, **note: object) -> bytes:
    archive = io.BytesIO()
    text = json.dumps({"version": _NOTE_VERSION, **note})
    torch.export.save(program, archive, extra_files={_NOTE_NAME: text})
    return archive.getvalue()


def _fingerprint(program: ExportedProgram) -> str:
    """The same for graphs that compute the same function of their weights."""
    graphs = [getattr(module, "code", "") for module in program.graph_module.modules()]
    constants = [value.tolist() for value in program.constants.values() if torch.is_tensor(value)]
    return hashlib.sha256(repr((graphs, constants)).encode()).hexdigest()


def _checked_program(model: nn.Module, batch: _Batch) -> ExportedProgram:
    shapes = torch.export.ShapesCollection()
    for tensor in tree_leaves(batch):
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}

    # Under no_grad the exporter would not record the model's own no_grad blocks.
    with torch.enable_grad():
        with _undone(model):
            _check_host_state(model, batch)
        with _undone(model):
            program = torch.export.export(model, *batch, dynamic_shapes=cast(Any, shapes))
        with _undone(model):
            expected = _trial(model, model, batch)
        with _undone(model):
            actual = _trial(program.module(check_guards=False), model, batch)
    for occasion, results in expected.items():
        if occasion in actual:
            _compare(actual[occasion], results, occasion)
    return program


@contextlib.contextmanager
def _undone(model: nn.Module) -> Iterator[None]:
    """Takes back what is done to the model's attributes and tensors, and to torch's generators."""
    values = [value for _, value in _reachable(model, with_code=False)]
    values += [vars(value) for value in values if _is_plain_object(value)]
    containers = [(value, _items(value)) for value in values if isinstance(value, _MUTABLE)]
    tensors = {value: value.detach().clone() for value in values if isinstance(value, Tensor)}
    trained = {tensor: tensor.requires_grad for tensor in model.parameters()}
    try:
        with torch.random.fork_rng({tensor.device for tensor in tensors if tensor.is_cuda}):
            yield
    finally:
        # Not through setattr, whose hooks a failed export leaves in a state that raises.
        for container, items in containers:
            _refill(container, items)
        for tensor, value in tensors.items():
            _restore(tensor, value)
        for tensor, requires_grad in trained.items():
            tensor.requires_grad_(requires_grad)


def _restore(tensor: Tensor, value: Tensor) -> None:
    if tensor.shape != value.shape:
        tensor.data = value
    elif not _is_same(tensor, value):
        tensor.detach().copy_(value)


def _items(container: Any) -> list[Any]:
    return list(container.items() if isinstance(container, dict) else container)


def _refill(container: Any, items: list[Any]) -> None:
    def identities(items: list[Any]) -> list[int]:
        return list(map(id, itertools.chain(*items) if isinstance(container, dict) else items))

    if identities(_items(container)) != identities(items):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(items)


# What Python keeps or draws, which a graph would fix for ever.

_MUTABLE = (dict, list, set, deque)


def _is_library(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    return package in ("torch", "numpy") or package in sys.stdlib_module_names


def _is_plain_object(value: object) -> bool:
    """Whether its attributes may be the model's state."""
    kind = type(value)
    if isinstance(value, type | ModuleType | Tensor) or not hasattr(value, "__dict__"):
        return False
    is_record = kind.__name__.endswith("Namespace")
    return isinstance(value, nn.Module) or is_record or not _is_library(kind.__module__)


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        # Not a subclass's items(), which may import or compute each value.
        yield from ((f"[{key!r}]", item) for key, item in dict.items(value))
    elif isinstance(value, list | tuple | deque):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    if isinstance(value, nn.Module):
        yield from ((f".{name}", child) for name, child in value.named_children())
    if _is_plain_object(value):
        yield from ((f".{name}", item) for name, item in vars(value).items())


def _members_of_code(value: Any) -> Iterator[tuple[str, Any]]:
    """The attributes of an object's classes, and the variables that a function shares."""
    if _is_plain_object(value) or isinstance(value, type):
        for kind in (value if isinstance(value, type) else type(value)).__mro__:
            if not _is_library(kind.__module__):
                yield from ((f"{kind.__name__}.{name}", item) for name, item in vars(kind).items())
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield "a method", value.__func__
    elif isinstance(value, FunctionType):
        if not _is_library(value.__globals__.get("__name__")):
            names = [name for name in value.__code__.co_names if name in value.__globals__]
            yield from ((name, value.__globals__[name]) for name in names)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the variable is not bound yet
                yield name, cell.cell_contents


def _reachable(model: nn.Module, with_code: bool) -> Iterator[tuple[str, Any]]:
    """Every value that the model holds, with an expression for it."""
    queue: deque[tuple[str, Any]] = deque([("self", model)])
    seen: dict[int, Any] = {}
    while queue:
        name, value = queue.popleft()
        yield name, value
        if id(value) not in seen:
            seen[id(value)] = value
            queue.extend((name + suffix, member) for suffix, member in _members(value))
            if with_code:
                queue.extend(_members_of_code(value))


def _host_state(model: nn.Module) -> dict[str, list[Any]]:
    """Copies of all but parameters and buffers. Variables in two scopes may share a name."""
    recorded = {id(tensor) for tensor in itertools.chain(model.parameters(), model.buffers())}
    state: dict[str, list[Any]] = {}
    for name, value in _reachable(model, with_code=True):
        if isinstance(value, Tensor) and id(value) not in recorded:
            copy: Any = value.detach().clone()
        elif isinstance(value, torch.Generator):
            copy = value.get_state()
        elif type(value).__module__ == "numpy" and hasattr(value, "tobytes"):
            copy = value.tobytes()
        elif isinstance(value, (*_MUTABLE, str)):
            copy = value if isinstance(value, str) else len(value)
        elif isinstance(value, float | itertools.count):
            copy = repr(value)
        elif isinstance(value, int | None):
            copy = value
        else:
            continue
        state.setdefault(name, []).append(copy)
    return state


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        first, second = first.to_dense(), second.to_dense()
        return first.shape == second.shape and bool(
            ((first == second) | (first.isnan() & second.isnan())).all()
        )
    return type(first) is type(second) and first == second


def _numpy_generators() -> list[Any]:
    kind = getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]


@contextlib.contextmanager
def _watching_draws(found: list[str]) -> Iterator[None]:
    """Notes each use of Python's generators, the system's, or the clock, outside of PyTorch."""

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        if function.__module__ == "time" and not _is_library(frame.f_globals.get("__name__")):
            found.append("reads the clock")
        elif function is os.urandom or isinstance(function.__self__, random.Random):
            callers = itertools.takewhile(lambda name: name != __name__, _callers(frame))
            if not any(name.startswith(("torch._dynamo", "importlib")) for name in callers):
                found.append("draws random numbers from Python or the system")

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(previous)


def _callers(frame: FrameType | None) -> Iterator[str]:
    while frame is not None:
        yield frame.f_globals.get("__name__", "")
        frame = frame.f_back


def _check_host_state(model: nn.Module, batch: _Batch) -> None:
    """Calls the model twice alike. The first call may fill caches, but must not flip a flag."""
    generators = _numpy_generators()
    positions = [repr(generator.state) for generator in generators]
    tensors = _copy_of_tensors(model)
    before = _host_state(model)
    with torch.random.fork_rng({tensor.device for tensor in tensors.values() if tensor.is_cuda}):
        _call(model, batch)
    first = _host_state(model)
    for name, tensor in _tensors_of(model).items():
        _restore(tensor, tensors.get(name, tensor))
    draws: list[str] = []
    with _watching_draws(draws):
        _call(model, batch)
    second = _host_state(model)

    if positions != [repr(generator.state) for generator in generators]:
        draws.append("draws random numbers from NumPy")
    if draws:
        raise ValueError(
            f"the model {draws[0]}, and a graph would keep one outcome for ever. Draw tensors "
            "with torch.rand and the like, and choose between them with torch.where"
        )
    for name, values in second.items():
        is_flag = all(isinstance(value, bool) for value in before.get(name, [None]))
        if not _is_same(first.get(name, []), values) or (is_flag and before[name] != values):
            raise ValueError(
                f"the model changes {name} as it runs, and a graph would keep one value for ever. "
                "Keep such state in a buffer. If the model only sets itself up, call it once first"
            )


# Comparing a graph with the model.


def _call(function: nn.Module, batch: _Batch) -> list[Tensor]:
    args, kwargs = tree_map(torch.clone, batch)
    return [leaf for leaf in tree_leaves(function(*args, **kwargs)) if isinstance(leaf, Tensor)]


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def _copy_of_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in _tensors_of(module).items()}


def _changes(module: nn.Module, before: dict[str, Tensor]) -> dict[str, Tensor]:
    """By how much each parameter or buffer has changed, if it has."""
    changes = {}
    for name, tensor in _tensors_of(module).items():
        if name in before and not _is_same(tensor, before[name]):
            old = before[name].cpu() * 1.0 if before[name].shape == tensor.shape else 0
            changes[name] = tensor.detach().cpu() * 1.0 - old
    return changes


def _trial(function: nn.Module, model: nn.Module, batch: _Batch) -> dict[str, _Results]:
    """The results of successive calls, by the words that a message has for each."""

    def varied(tensor: Tensor) -> Tensor:  # what was between 0 and 1 still is
        return (tensor + torch.rand_like(tensor)) / 2 if tensor.is_floating_point() else tensor

    trial = {"": _results(function, model, batch)}
    # The model may refuse these, as batch norm does a lone sample. A graph that fails on one
    # fails in packrun too.
    with contextlib.suppress(Exception):
        trial[" on a second batch"] = _results(function, model, tree_map(varied, batch))
        lone = tree_map(lambda tensor: varied(tensor[:1]), batch)
        trial[" on a batch of one"] = _results(function, model, lone)
    return trial


def _results(function: nn.Module, model: nn.Module, batch: _Batch) -> _Results:
    """The outputs of `function`, what it does to its tensors, and in training its gradients."""
    before = _copy_of_tensors(function)
    outputs = _call(function, batch)
    results = {f"output {i}": output.detach().clone() for i, output in enumerate(outputs)}
    trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
    outputs = [output for output in outputs if output.requires_grad]
    if model.training and outputs and trained:
        weights = [torch.randn_like(output.contiguous()) for output in outputs]
        gradients = torch.autograd.grad(
            outputs, list(trained.values()), weights, materialize_grads=True
        )
        for name, gradient in zip(trained, gradients, strict=True):
            results[f"the gradient of {name}"] = gradient.to_dense()
    for name, change in _changes(function, before).items():
        results[f"the update of {name}"] = change
    return results


def _compare(actual: _Results, expected: _Results, occasion: str) -> None:
    for name, value in expected.items():
        # Loose enough for kernels that are not deterministic: a lost step is far outside it.
        tolerance = (
            1e-2 * float(value.nan_to_num(0, 0, 0).norm()) if value.is_floating_point() else 0
        )
        if (
            name not in actual
            or actual[name].numel() != value.numel()
            or not torch.allclose(
                actual[name].reshape(value.shape), value, 0, tolerance + 1e-4, equal_nan=True
            )
        ):
            raise ValueError(
                f"{name} differs between the model and its export{occasion}. torch.export does "
                "not record hooks on gradients, the backward of an autograd.Function, Python's "
                "own state, or a test for a size of 1"
            )
