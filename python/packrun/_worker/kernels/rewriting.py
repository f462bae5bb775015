"""Puts these kernels into the graph that Dynamo has traced, where its shapes suit them."""

import functools
import operator
from collections.abc import Set
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.nn import functional

from packrun._worker.kernels import attention, dropout, products, residuals

# Beyond these, cuBLAS fills the GPU by itself and is faster.
_MOST_PRODUCTS = 1 << 32
_MOST_OF_THE_SHORTER_SIDE = 512
_LEAST_ROWS = 256
# A layer this small is mostly launches, which these kernels can share in a stack.
_MOST_SMALL_PRODUCTS = 1 << 26
_LONGEST_SMALL_SIDE = 1024
_MOST_NUMBERS = 1 << 30  # that 32 bits can index, with room to spare
_LEAST_UNPADDED_CHANNELS = 8  # as in runner/worker/steps/convolution_forms.cpp
_LEAST_COUNTERS = 8  # a stack shares the kernels of fewer, and would not share their one
_OPERATORS = torch.ops.packrun
DEVICE = "cuda"


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _is_plain(node: Any) -> bool:
    """On a GPU, of no subclass, and not within vmap or the like."""
    tensor = _example(node)
    return (
        type(tensor) is torch._subclasses.FakeTensor
        and tensor.device.type == DEVICE
        and tensor.layout == torch.strided
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and all(type(size) is int for size in tensor.shape)
        and 0 < tensor.numel() <= _MOST_NUMBERS
    )


def _arguments(node: Node, names: str, **defaults: Any) -> dict[str, Any]:
    return defaults | dict(zip(names.split(), node.args, strict=False)) | node.kwargs


def _narrow_linear(node: Node) -> dict[str, Any] | None:
    if node.target is not functional.linear:
        return None
    given = _arguments(node, "input weight bias", bias=None)
    tensors = [node, *filter(None, given.values())]
    if not all(map(_is_plain, tensors)):
        return None
    weight, bias = _example(given["weight"]), _example(given["bias"])
    rows = _example(given["input"]).numel() // weight.shape[-1]
    work, dtype = rows * weight.numel(), _example(node).dtype
    is_small = max(weight.shape) <= _LONGEST_SMALL_SIDE and work <= _MOST_SMALL_PRODUCTS
    is_narrow = min(weight.shape) <= _MOST_OF_THE_SHORTER_SIDE and work <= _MOST_PRODUCTS
    suits = (
        weight.dim() == 2
        and (bias is None or bias.shape == weight.shape[:1])
        and dtype in (products.ROUNDED, torch.float32)
        and (is_small or (is_narrow and rows >= _LEAST_ROWS and dtype == products.ROUNDED))
    )
    return given if suits else None


def _activation_name(node: Node) -> str:
    if node.target is functional.gelu:
        return "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else "gelu"
    names: dict[Any, str] = {functional.relu: "relu", torch.relu: "relu", functional.silu: "silu"}
    return names.get(node.target, "")


def _sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _activation_between(node: Node, layers: dict[Node, dict[str, Any]]) -> Node | None:
    """The one that takes only this layer to another."""
    between = _sole_user(node)
    after = _sole_user(between) if between and _activation_name(between) else None
    if after not in layers or _example(between).requires_grad != _example(node).requires_grad:
        return None
    roles = [name for name, each in layers[after].items() if each is between]
    return between if roles == ["input"] else None


def _replace(node: Node, other: Node) -> None:
    other.meta.setdefault("example_value", _example(node))
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)


def _drop_idle_dropout(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=functional.dropout):
        given = _arguments(node, "input p training", p=0.5, training=True)
        if given["p"] == 0 or given["training"] is False:
            _replace(node, given["input"])


def _at_the_start(graph: Graph) -> Any:
    return graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder"))


def _round_together(
    graph: Graph, layers: dict[Node, dict[str, Any]], frozen: Set[Node]
) -> dict[Node, Node]:
    """The weights that nothing else can change meanwhile."""
    weights = [
        weight
        for weight in dict.fromkeys(given["weight"] for given in layers.values())
        if weight.op == "placeholder"
        and weight.users.keys() <= layers.keys()
        and weight not in frozen
    ]
    if not weights:
        return {}
    with _at_the_start(graph):
        detached = [graph.call_method("detach", (weight,)) for weight in weights]
        copies = graph.call_function(_OPERATORS.rounded.default, (detached,))
        return {
            weight: graph.call_function(operator.getitem, (copies, at))
            for at, weight in enumerate(weights)
        }


def _takes_as_filters(node: Node, weight: Node) -> bool:
    """In a convolution that the worker would give channels-last bfloat16, and not pad."""
    if node.target is not functional.conv2d:
        return False
    given = _arguments(node, "input weight bias stride padding dilation groups", groups=1)
    x = _example(given["input"])
    return (
        given["weight"] is weight
        and given["input"] is not weight
        and all(map(_is_plain, [node, given["input"]]))
        and _example(node).dtype == products.ROUNDED
        and torch._prims_common.suggest_memory_format(x) == torch.channels_last
        and (x.shape[1] >= _LEAST_UNPADDED_CHANNELS or given["groups"] != 1)
    )


def _round_filters_together(graph: Graph) -> None:
    weights = [
        weight
        for weight in graph.find_nodes(op="placeholder")
        if weight.users
        and all(_takes_as_filters(user, weight) for user in weight.users)
        and _is_plain(weight)
        and _example(weight).requires_grad
        and _example(weight).dtype == torch.float32
    ]
    if not (weights and torch.is_grad_enabled()):  # the graph may turn gradients on later
        return
    with _at_the_start(graph):
        copies = graph.call_function(_OPERATORS.cast_filters.default, (weights, True))
        for at, weight in enumerate(weights):
            copy = graph.call_function(operator.getitem, (copies, at))
            weight.replace_all_uses_with(copy, lambda user: user is not copies)


def _count_together(graph: Graph) -> None:
    """Each batch norm counts its batches, which would take a kernel."""
    additions = [
        node
        for counter in graph.find_nodes(op="placeholder")
        if (node := _sole_user(counter))
        and node.target in ("add_", torch.ops.aten.add_.Tensor)
        and node.args == (counter, 1)
        and not (node.kwargs or node.users)
        and _is_plain(counter)
        and (_example(counter).dtype, _example(counter).dim()) == (torch.int64, 0)
    ]
    if len(additions) >= _LEAST_COUNTERS:
        with _at_the_start(graph):
            graph.call_function(torch._foreach_add_, ([node.args[0] for node in additions], 1))
        for node in additions:
            graph.erase_node(node)


def _norm_arguments(node: Node) -> dict[str, Any]:
    names = "input normalized_shape weight bias eps"
    return _arguments(node, names, weight=None, bias=None, eps=1e-5)


def _layer_across_norm(node: Node, layers: dict[Node, dict[str, Any]]) -> Node | None:
    """The one that the next two calls take this layer to, if they add a residual and normalize."""
    total, norm, after = node.next, node.next.next, node.next.next.next
    if not (
        _sole_user(node) is total
        and total.target is operator.add
        and norm.target is functional.layer_norm
        and _sole_user(norm) is after
        and after in layers
    ):
        return None
    given = _norm_arguments(norm)
    residual = total.args[total.args[0] is node]
    others = *filter(None, [given["weight"], given["bias"]]), layers[after]["weight"]
    if not all(map(_is_plain, [total, residual, *others])):
        return None
    sums, added = _example(total), _example(residual)
    suits = (
        residual is not node
        and given["input"] is total
        and tuple(given["normalized_shape"]) == sums.shape[-1:]
        and not isinstance(given["eps"], Node)
        and sums.shape == added.shape == _example(node).shape
        and sums.dtype == added.dtype
        and sums.requires_grad == _example(after).requires_grad
        and sums.is_contiguous()
        and sums.shape[-1] <= residuals.WIDEST
        and not {total, norm} & {*others, layers[after]["bias"]}
    )
    return after if suits else None


def _operands(node: Node, rounded: dict[Node, Node]) -> tuple[Node, Node, Node | None]:
    """A layer's weight, its rounded copy, and its bias."""
    given, graph = _arguments(node, "input weight bias", bias=None), node.graph
    weight = given["weight"]
    copy = rounded.get(weight)
    if copy is None:
        detached = graph.call_method("detach", (weight,))
        copy = graph.call_function(torch.ops.aten.to.dtype, (detached, _example(node).dtype))
    return weight, copy, given["bias"]


def _scale_inputs(graph: Graph) -> None:
    """Where a layer that widens is multiplied by a number, as a low-rank adapter is."""
    for node in graph.find_nodes(op="call_function", target=operator.mul):
        layer, factor = node.args[::-1] if isinstance(node.args[1], Node) else node.args
        if not (isinstance(layer, Node) and type(factor) in (int, float) and _sole_user(layer)):
            continue
        given = _narrow_linear(layer) if layer.args and layer.next is node else None
        if (
            given
            and not given["bias"]
            and _example(given["input"]).numel() < _example(node).numel()
        ):
            with graph.inserting_before(layer):
                scaled = graph.call_function(operator.mul, (given["input"], factor))
            scaled.meta["example_value"] = _example(given["input"])
            layer.update_arg(0, scaled)
            _replace(node, layer)


def _rewrite_layers(graph: Graph, frozen: Set[Node], dtype: torch.dtype) -> None:
    layers = {
        node: given
        for node in graph.nodes
        if (given := _narrow_linear(node)) and _example(node).dtype == dtype
    }
    rounds = dtype == products.ROUNDED
    activations = {node: _activation_between(node, layers) for node in layers}
    partners = {node: _layer_across_norm(node, layers) if rounds else None for node in layers}
    rounded = {each: each for each in frozen if rounds}
    rounded |= _round_together(graph, layers if rounds else {}, frozen)
    slopes: dict[Node, Node] = {}
    while activations:
        node = next(iter(activations))
        last = partners[node] or node
        between = activations.pop(last)
        x = _arguments(node, "input")["input"]  # an earlier layer may be gone
        total, norm = node.next, node.next.next
        with graph.inserting_before(node):
            inputs = graph.call_method("to", (x, dtype)), slopes.get(x)
            operands = *inputs, *_operands(node, rounded)
            name = _activation_name(between) if between else ""
            if last is node:
                results = graph.call_function(_OPERATORS.linear.default, (*operands, name))
            else:
                given = _norm_arguments(norm)
                residual = total.args[total.args[0] is node]
                middle = residual, given["weight"], given["bias"], float(given["eps"])
                results = graph.call_function(
                    _OPERATORS.across_norm.default,
                    (*operands, *middle, *_operands(last, rounded), name),
                )
                sums = graph.call_function(operator.getitem, (results, 2))
            values = graph.call_function(operator.getitem, (results, 0))
            if between:
                slopes[values] = graph.call_function(operator.getitem, (results, 1))
                _replace(between, values)
        _replace(last, values)
        if last is not node:
            graph.erase_node(norm)
            _replace(total, sums)
            graph.erase_node(node)
            del activations[node]


class _Keys:
    """Draws those of all a graph's dropouts in one kernel."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._drawn: dict[torch.device, Node] = {}

    def take(self, device: torch.device) -> Node:
        if device not in self._drawn:
            with _at_the_start(self._graph):
                drawn = self._graph.call_function(_OPERATORS.dropout_keys.default, (0, device))
            self._drawn[device] = drawn
        drawn = self._drawn[device]
        row = len(drawn.users)
        drawn.update_arg(0, row + 1)
        return self._graph.call_function(operator.getitem, (drawn, row))


def _rewrite_dropout(graph: Graph, node: Node, keys: _Keys) -> None:
    given = _arguments(node, "input p training inplace", p=0.5, training=True, inplace=False)
    share, x = given["p"], _example(node)
    is_usual = given["training"] is True and given["inplace"] is False and type(share) is float
    if not (is_usual and share < 1 and _is_plain(node) and x.is_floating_point()):
        return
    with graph.inserting_before(node):
        options = {"dtype": torch.int32, "device": x.device}
        places = graph.call_function(torch.arange, (x.numel(),), options)
        places = graph.call_function(torch.reshape, (places, tuple(x.shape)))
        row = keys.take(x.device)
        pair = [graph.call_function(operator.getitem, (row, at)) for at in range(2)]
        traced: Any = functools.partial(Proxy, tracer=GraphAppendingTracer(graph))
        values, drawn = traced(given["input"]), dropout.draw(*map(traced, (places, *pair)))
        dropped = values * (drawn >= dropout.threshold_for(share)) * (1 / (1 - share))
    _replace(node, dropped.node)


def _rewrite_attention(graph: Graph, node: Node, keys: _Keys) -> None:
    given = _arguments(
        node, "query key value attn_mask dropout_p is_causal", dropout_p=0.0, is_causal=False
    )
    inputs, mask = [given[name] for name in ("query", "key", "value")], given.get("attn_mask")
    share, is_causal, scale = given["dropout_p"], given["is_causal"], given.get("scale")
    if not all(map(_is_plain, [node, *inputs, *filter(None, [mask])])):
        return
    output, q, k, v = map(_example, (node, *inputs))
    if (
        output.dtype != products.ROUNDED
        or any(isinstance(each, Node) for each in (share, is_causal, scale))
        or q.dim() != 4
        or not k.shape == v.shape == (*q.shape[:2], k.shape[-2], q.shape[3])
        or max(q.shape[2], k.shape[2]) > attention.MOST_POSITIONS
        or q.shape[3] > attention.WIDEST_HEAD
        or q.shape[0] * q.shape[1] >= 1 << 16
        or share >= 1
        or (mask and _example(mask).requires_grad)
    ):
        return
    with graph.inserting_before(node):
        inputs = [graph.call_method("to", (each, products.ROUNDED)) for each in inputs]
        if mask and _example(mask).is_floating_point():
            mask = graph.call_method("to", (mask, products.ROUNDED))
        seed = keys.take(q.device) if share > 0 else None
        scale = q.shape[3] ** -0.5 if scale is None else scale
        numbers = float(share), float(scale), is_causal, list(output.stride())
        attended = graph.call_function(_OPERATORS.attend.default, (*inputs, mask, seed, *numbers))
    _replace(node, attended)


def rewrite(module: GraphModule, frozen: Set[Node]) -> None:
    """The `frozen` inputs are rounded where they are used, so must not change meanwhile."""
    graph = module.graph
    if graph.find_nodes(op="call_function", target=torch._C._enter_dual_level):
        return  # these operators have no forward derivatives
    _drop_idle_dropout(graph)
    _scale_inputs(graph)
    _round_filters_together(graph)
    _count_together(graph)
    for dtype in (products.ROUNDED, torch.float32):
        _rewrite_layers(graph, frozen, dtype)
    keys = _Keys(graph)
    for node in list(graph.nodes):
        if node.target is functional.scaled_dot_product_attention:
            _rewrite_attention(graph, node, keys)
        elif node.target is functional.dropout:
            _rewrite_dropout(graph, node, keys)
    module.recompile()
