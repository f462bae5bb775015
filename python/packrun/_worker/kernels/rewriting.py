"""Puts these kernels into the graph that Dynamo has traced, where its shapes suit them."""

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.nn import functional

from packrun._worker.kernels import attention, products

# Beyond these, cuBLAS fills the GPU by itself and is faster. Below, there is nothing to save.
_MOST_PRODUCTS = 1 << 32
_MOST_OF_THE_SHORTER_SIDE = 512
_LEAST_ROWS = 256
_MOST_NUMBERS = 1 << 30  # that 32 bits can index, with room to spare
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
    if not all(map(_is_plain, tensors)) or _example(node).dtype != products.ROUNDED:
        return None
    weight, bias = _example(given["weight"]), _example(given["bias"])
    rows = _example(given["input"]).numel() // weight.shape[-1]
    suits = (
        weight.dim() == 2
        and (bias is None or bias.shape == weight.shape[:1])
        and min(weight.shape) <= _MOST_OF_THE_SHORTER_SIDE
        and _LEAST_ROWS <= rows <= _MOST_PRODUCTS // weight.numel()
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


def _round_together(graph: Graph, layers: dict[Node, dict[str, Any]]) -> dict[Node, Node]:
    """The weights that nothing else can change meanwhile."""
    weights = [
        weight
        for weight in dict.fromkeys(given["weight"] for given in layers.values())
        if weight.op == "placeholder" and weight.users.keys() <= layers.keys()
    ]
    if not weights:
        return {}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        detached = [graph.call_method("detach", (weight,)) for weight in weights]
        copies = graph.call_function(_OPERATORS.rounded.default, (detached,))
        return {
            weight: graph.call_function(operator.getitem, (copies, at))
            for at, weight in enumerate(weights)
        }


def _rewrite_layers(graph: Graph) -> None:
    layers = {node: given for node in graph.nodes if (given := _narrow_linear(node))}
    activations = {node: _activation_between(node, layers) for node in layers}
    rounded = _round_together(graph, layers)
    slopes: dict[Node, Node] = {}
    for node, between in activations.items():
        given = _arguments(node, "input weight bias", bias=None)  # an earlier layer may be gone
        x, weight = given["input"], given["weight"]
        with graph.inserting_before(node):
            copy = rounded.get(weight) or graph.call_method(
                "to", (graph.call_method("detach", (weight,)), products.ROUNDED)
            )
            inputs = graph.call_method("to", (x, products.ROUNDED)), slopes.get(x)
            name = _activation_name(between) if between else ""
            results = graph.call_function(
                _OPERATORS.linear.default, (*inputs, weight, copy, given["bias"], name)
            )
            values = graph.call_function(operator.getitem, (results, 0))
            if between:
                slopes[values] = graph.call_function(operator.getitem, (results, 1))
                _replace(between, values)
        _replace(node, values)


def _rewrite_attention(graph: Graph, node: Node) -> None:
    given = _arguments(
        node, "query key value attn_mask dropout_p is_causal", dropout_p=0.0, is_causal=False
    )
    inputs, mask = [given[name] for name in ("query", "key", "value")], given.get("attn_mask")
    dropout, is_causal, scale = given["dropout_p"], given["is_causal"], given.get("scale")
    if not all(map(_is_plain, [node, *inputs, *filter(None, [mask])])):
        return
    output, q, k, v = map(_example, (node, *inputs))
    if (
        output.dtype != products.ROUNDED
        or any(isinstance(each, Node) for each in (dropout, is_causal, scale))
        or q.dim() != 4
        or not k.shape == v.shape == (*q.shape[:2], k.shape[-2], q.shape[3])
        or max(q.shape[2], k.shape[2]) > attention.MOST_POSITIONS
        or q.shape[3] > attention.WIDEST_HEAD
        or q.shape[0] * q.shape[1] >= 1 << 16
        or dropout >= 1
        or (mask and _example(mask).requires_grad)
    ):
        return
    with graph.inserting_before(node):
        inputs = [graph.call_method("to", (each, products.ROUNDED)) for each in inputs]
        if mask and _example(mask).is_floating_point():
            mask = graph.call_method("to", (mask, products.ROUNDED))
        seed = None
        if dropout > 0:
            seed = graph.call_function(torch.randint, (1 << 62, (1,)), {"device": q.device})
        scale = q.shape[3] ** -0.5 if scale is None else scale
        numbers = float(dropout), float(scale), is_causal, list(output.stride())
        attended = graph.call_function(_OPERATORS.attend.default, (*inputs, mask, seed, *numbers))
    _replace(node, attended)


def rewrite(module: GraphModule) -> None:
    graph = module.graph
    _drop_idle_dropout(graph)
    _rewrite_layers(graph)
    for node in list(graph.nodes):
        if node.target is functional.scaled_dot_product_attention:
            _rewrite_attention(graph, node)
    module.recompile()
