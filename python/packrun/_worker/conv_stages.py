"""Gives a convolution, its ReLU and its 2x2 max pooling to the worker's packrun::conv_stage.

A module's traced graph shows which convolutions go nowhere else. Its code still runs as written:
such a convolution only waits for the two calls that follow it.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.fx
from torch import nn
from torch.nn import functional

from packrun._worker.tensors import map_leaves
from packrun._worker.tracing import Tracer, has_hooks

_RELUS = (torch.relu, torch.relu_, functional.relu, "relu", "relu_")
_POOLINGS = (torch.max_pool2d, functional.max_pool2d)
_PARTS = {"relu", "pooling"}


def _padding_of(layer: nn.Module) -> int | None:
    """None unless it is a convolution that a stage can begin with."""
    if (
        type(layer) is not nn.Conv2d
        or layer.bias is None
        or layer.kernel_size not in ((3, 3), (5, 5))
        or (layer.stride, layer.dilation, layer.groups) != ((1, 1), (1, 1), 1)
        or layer.padding_mode != "zeros"
    ):
        return None
    if isinstance(layer.padding, str):
        return layer.kernel_size[0] // 2 if layer.padding == "same" else 0
    return layer.padding[0] if layer.padding[0] == layer.padding[-1] else None


def _part_of(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """What a call on its first argument is to a stage: one of _PARTS, or nothing."""
    if function in _RELUS:
        return "relu"
    if function not in _POOLINGS:
        return ""
    names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
    given = dict(zip(names, args[1:], strict=False)) | dict(kwargs)
    allowed = (
        (2, (2, 2), [2, 2]),
        (2, (2, 2), [2, 2], None),
        (0, (0, 0), [0, 0]),
        (1, (1, 1), [1, 1]),
        (False,),
        (False,),
    )
    wanted = dict(zip(names, allowed, strict=True))
    return "pooling" if all(each in wanted.get(name, ()) for name, each in given.items()) else ""


class _Waiting:
    """Stands for a convolution's result. Should the code take another path than when it was
    traced, it computes that result after all."""

    def __init__(self, layer: nn.Conv2d, x: torch.Tensor, part: str = "") -> None:
        self._layer, self._x, self._part = layer, x, part
        self._has_gradients = torch.is_grad_enabled()

    @functools.cached_property
    def _value(self) -> torch.Tensor:
        with torch.set_grad_enabled(self._has_gradients):
            value = nn.Conv2d.forward(self._layer, self._x)
            if self._part == "pooling":
                return functional.max_pool2d(value, 2)
            return value.relu() if self._part else value

    def _take(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """The result of the call; None if that is not the stage's next part."""
        part, layer = _part_of(function, args, kwargs), self._layer
        if part in ("", self._part) or "_value" in vars(self):
            return None
        if self._part:
            padding = _padding_of(layer)
            return torch.ops.packrun.conv_stage(self._x, layer.weight, layer.bias, padding)
        if function in (torch.relu_, "relu_") or kwargs.get("inplace"):
            self._part = part
            return self
        return _Waiting(layer, self._x, part)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        taken = args[0]._take(function, args, kwargs) if args and type(args[0]) is cls else None
        if taken is not None:
            return taken
        args, kwargs = map_leaves((args, kwargs), _settled)
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _RELUS:
            return lambda: getattr(torch, name)(self)
        return getattr(self._value, name)


def _pass_on(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(_settled(args[0]), name)(*map(_settled, args[1:]))


# Python looks for operators in the class alone.
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    for _form in (_name, f"r{_name}"):
        setattr(_Waiting, f"__{_form}__", _pass_on(f"__{_form}__"))
for _name in ("neg", "abs", "lt", "le", "gt", "ge", "len", "getitem", "setitem"):
    setattr(_Waiting, f"__{_name}__", _pass_on(f"__{_name}__"))


def _settled(value: Any) -> Any:
    return value._value if isinstance(value, _Waiting) else value


class _ThroughStages(Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_part = type(m) in (nn.ReLU, nn.MaxPool2d)
        return not is_part and super().is_leaf_module(m, module_qualified_name)


def _begins_stage(node: torch.fx.Node) -> bool:
    parts = set()
    for _ in _PARTS:
        if list(node.users) != [node.next] or node.next.args[:1] != (node,):
            return False
        node = node.next
        parts.add(_part_of(node.target, node.args, node.kwargs) if node.op != "call_module" else "")
    return parts == _PARTS


def _staged_in(module: nn.Module) -> list[nn.Conv2d] | None:
    """The convolutions that begin a stage whenever its forward() calls them; None if that cannot
    be told. It runs the module's code, and leaves it in evaluation mode."""
    verdicts: dict[Any, bool] = {}
    for trains in (True, False):
        try:
            nodes = _ThroughStages().trace(module.train(trains)).nodes
        except Exception:  # whatever cannot be traced runs as written
            module.eval()
            return None
        if sum(node.op == "placeholder" for node in nodes) != 1:
            module.eval()
            return None  # a trace takes every argument to be a tensor
        for node in nodes:
            layer = module.get_submodule(node.target) if node.op == "call_module" else None
            if layer is not None and _padding_of(layer) is not None:
                is_stage = len(node.args) == 1 and _begins_stage(node)
                verdicts[layer] = verdicts.get(layer, True) and is_stage
    return [layer for layer, is_stage in verdicts.items() if is_stage]


def find_owners(
    module: nn.Module, has_changed: Callable[[Callable[[], Any]], bool], name: str = ""
) -> list[str]:
    """The names of the outermost modules whose graphs have stages, in a model that is then thrown
    away. Within a module that is doubtful, it tries each child."""
    if all(_padding_of(each) is None for each in module.modules() if each is not module):
        return []
    found: list[list[nn.Conv2d] | None] = []
    module.eval()
    is_sure = not has_hooks(module) and not has_changed(lambda: found.append(_staged_in(module)))
    if is_sure and found[0] is not None:
        return [name] if found[0] else []
    return [
        owner
        for key, child in module.named_children()
        for owner in find_owners(child, has_changed, f"{name}.{key}".lstrip("."))
    ]


@contextlib.contextmanager
def _standing_in(modules: list[Any], forward: Callable[..., Any]) -> Iterator[None]:
    for each in modules:
        vars(each)["forward"] = types.MethodType(forward, each)
    try:
        yield
    finally:
        for each in modules:
            del vars(each)["forward"]


class Stages:
    """Those of one model. It runs the owners' code, and changes their modes."""

    def __init__(self, model: nn.Module, owners: list[str]) -> None:
        modules = dict(model.named_modules())
        self._layers = {
            modules[name]: layers
            for name in owners
            if name in modules
            and not has_hooks(modules[name])
            and (layers := _staged_in(modules[name]))
        }

    def __bool__(self) -> bool:
        return bool(self._layers)

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Around a call of the model, which is as it was afterwards."""

        def forward(owner: nn.Module, *args: Any, **kwargs: Any) -> Any:
            # Activation checkpointing would compare it with a second pass outside this block.
            is_watched = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
            is_plain = not is_watched and not has_hooks(owner)
            with _standing_in(self._layers[owner] if is_plain else [], _Waiting):
                return _settled(type(owner).forward(owner, *args, **kwargs))

        return _standing_in(list(self._layers), forward)
