"""Compiles an export, from a trace of the operators that the plugin `exported` calls.

So the plugin alone reads the file, and decides its modes, types and inputs.
"""

import ctypes
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx, nn
from torch._subclasses import fake_tensor
from torch.fx.experimental import proxy_tensor
from torch.nn import functional

from packrun._worker.compiling import Compiler
from packrun._worker.request import Request
from packrun._worker.tensors import Tensors

_ATEN = torch.ops.aten
# As a model in Python has them, and packrun's kernels look for them.
_FUNCTIONS = {
    _ATEN.linear.default: functional.linear,
    _ATEN.conv2d.default: functional.conv2d,
    _ATEN.conv2d.padding: functional.conv2d,
    _ATEN.dropout.default: functional.dropout,
    _ATEN.relu.default: torch.relu,
    _ATEN.gelu.default: functional.gelu,
    _ATEN.silu.default: functional.silu,
    _ATEN.scaled_dot_product_attention.default: functional.scaled_dot_product_attention,
}
_RECURRENT = (_ATEN.lstm, _ATEN.gru, _ATEN.rnn_tanh, _ATEN.rnn_relu)
_Callback = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)

# Whether gradients are on, and autocast's device, type and switch.
_Modes = tuple[bool, str, torch.dtype, bool]


@dataclasses.dataclass
class _Trace:
    graph: fx.GraphModule  # of the model's tensors, and then the batch's fields
    outputs: list[str]


# Jobs of a kind have one graph, so that Dynamo finds it compiled. A text says why there is none.
_traces: dict[str, _Trace | str] = {}


def _modes_now(device: str) -> _Modes:
    autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
    return torch.is_grad_enabled(), *autocast


def _call_in(modes: _Modes, operator: Any, *args: Any, **keywords: Any) -> Any:
    with torch.set_grad_enabled(modes[0]), torch.autocast(*modes[1:]):
        return operator(*args, **keywords)


def _check(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> None:
    """A trace would keep the first batch's answer to whatever the values decide."""
    if any(getattr(node.target, "overloadpacket", 0) in _RECURRENT for node in graph.graph.nodes):
        raise ValueError("it has a recurrent layer, which would be unrolled")
    with fake_tensor.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        try:
            graph(*map(mode.from_tensor, inputs))
        except (
            fake_tensor.DynamicOutputShapeException,
            fake_tensor.DataDependentOutputException,
        ) as error:
            raise ValueError(f"its course depends on values, through {error.func}") from None


def _trace(
    forward: Callable[[], Any], state: list[torch.Tensor], fields: list[torch.Tensor]
) -> fx.GraphModule:
    inputs, device = state + fields, fields[0].device.type
    modes: dict[fx.Node, _Modes] = {}

    def noting_modes() -> Any:
        """The tracer sees a change of mode only if Python makes it."""
        tracer: Any = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
        create_node = tracer.create_node

        def create(*args: Any, **keywords: Any) -> Any:
            modes[node := create_node(*args, **keywords)] = _modes_now(device)
            return node

        tracer.create_node = create
        return forward()

    # The pass is a real one, and the job must be left as it was.
    before = [each.detach().clone() for each in state]
    try:
        with torch.random.fork_rng([fields[0].device] if device == "cuda" else []):
            module = proxy_tensor.make_fx(noting_modes, pre_dispatch=True)()
    finally:
        for tensor, values in zip(state, before, strict=True):
            if not tensor.equal(values):  # a write would end its sharing with other jobs
                tensor.data.copy_(values)

    graph = module.graph
    with graph.inserting_before(next(iter(graph.nodes))):
        places = {id(each): graph.placeholder(f"input_{at}") for at, each in enumerate(inputs)}
    for node in list(graph.nodes):
        if node.op == "get_attr" and (place := places.get(id(getattr(module, node.target)))):
            node.replace_all_uses_with(place)
            graph.erase_node(node)
        elif node.op == "call_function" and modes[node] != _modes_now(device):
            node.target, node.args = _call_in, (modes[node], node.target, *node.args)
        else:
            node.target = _FUNCTIONS.get(node.target, node.target)
    traced = fx.GraphModule(module, graph)  # which holds none of this job's tensors
    _check(traced, inputs)
    return traced


class _Caller(nn.Module):
    def forward(self, graph: fx.GraphModule, *inputs: torch.Tensor) -> Any:
        return graph(*inputs)


class Export:
    def __init__(self, state: list[torch.Tensor], request: Request, progress: Any) -> None:
        self._state = state
        self._request = request
        self._caller = _Caller()
        self._outputs: dict[str, torch.Tensor] = {}
        self.compiler = Compiler(self._caller, request, progress)

    def take_outputs(self, tensors: dict[str, torch.Tensor]) -> None:
        self._outputs = tensors

    def _make_trace(self, fields: list[torch.Tensor], plugin: Callable[[], bytes]) -> _Trace | str:
        def forward() -> list[torch.Tensor]:
            if failure := plugin():
                raise RuntimeError(failure.decode(errors="replace"))
            return list(self._outputs.values())

        try:
            return _Trace(_trace(forward, self._state, fields), list(self._outputs))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return str(error)

    def run(self, batch: Mapping[str, torch.Tensor], function: int, argument: int) -> Tensors:
        """That C function runs the plugin on the batch, and calls take_outputs()."""
        if not self.compiler.would_compile("model"):
            return Tensors()
        inputs = [*self._state, *batch.values()]
        layouts = [(each.shape, each.stride(), each.dtype, each.requires_grad) for each in inputs]
        modes = _modes_now(inputs[-1].device.type)
        key = repr((self._request.kind, list(batch), layouts, modes))
        if key not in _traces:
            _traces[key] = self._make_trace(
                [*batch.values()], lambda: _Callback(function)(argument)
            )
        if isinstance(trace := _traces[key], str):
            self.compiler.give_up("model", trace)
            return Tensors()
        return Tensors(zip(trace.outputs, self._caller(trace.graph, *inputs), strict=True))
