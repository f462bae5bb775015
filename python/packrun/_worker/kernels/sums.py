"""Products that are only added up share one kernel.

Forward, those are a layer and its low-rank adapter. Backward, they are the layers that had one
input, such as a query, a key and a value.
"""

import collections
import operator
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

from packrun._worker.kernels import products

_OPERATORS = torch.ops.packrun
_CAST = torch.ops.prims.convert_element_type.default
_MOST_PRODUCTS = 8  # each is a loop of its own in the kernel's code


class _Product(NamedTuple):
    node: Node
    left: Node
    right: Node
    bias: Node | None


def _empty_sum(lefts: list[Tensor], rights: list[Tensor], _: object, transposes: bool) -> Tensor:
    return lefts[0].new_empty(*lefts[0].shape[:-1], rights[0].shape[0 if transposes else 1])


@torch.library.custom_op("packrun::sum_of_products", mutates_args=())
def _sum_of_products(
    lefts: list[Tensor], rights: list[Tensor], bias: Tensor | None, transposes: bool
) -> Tensor:
    result = _empty_sum(lefts, rights, bias, transposes)
    products.multiply(lefts, rights, (result, None), transposes_right=transposes, bias=bias)
    return result


_sum_of_products.register_fake(_empty_sum)


def _as_product(node: Node) -> _Product | None:
    if node.target is _OPERATORS.input_gradient.default:
        gradient, weight, slopes = cast(list[Node], node.args)
        return None if slopes else _Product(node, gradient, weight, None)
    if node.target is operator.getitem and node.args[1] == 0:
        layer = cast(Node, node.args[0])
        if layer.target is _OPERATORS.linear.default and len(layer.users) == 1:
            x, _, _, weight, bias, activation = cast(list[Node], layer.args)
            return None if activation else _Product(node, x, weight, bias)
    return None


def _is_alike(one: object, other: Node) -> bool:
    found, wanted = one.meta.get("val") if isinstance(one, Node) else None, other.meta["val"]
    return isinstance(found, Tensor) and (found.shape, found.dtype) == (wanted.shape, wanted.dtype)


def _way_up(node: Node) -> list[Node]:
    """It, and the casts to float32 and the sums that are all that becomes of it."""
    user = next(iter(node.users)) if len(node.users) == 1 else None
    if user is None or user.kwargs:
        return [node]
    is_sum = user.target is torch.ops.aten.add.Tensor and len(user.all_input_nodes) == 2
    is_sum = is_sum and all(_is_alike(each, user) for each in user.args)
    widens = user.target is _CAST and user.args[1] == torch.float32
    return [node, *_way_up(user)] if is_sum or widens else [node]


def _leave_out(product: _Product) -> None:
    way = _way_up(product.node)
    at = next(at for at, each in enumerate(way) if each.target is torch.ops.aten.add.Tensor)
    (other,) = set(way[at].all_input_nodes) - {way[at - 1]}
    way[at].replace_all_uses_with(other)
    for each in way[at::-1]:
        each.graph.erase_node(each)


def merge(graph: Graph) -> None:
    """In a graph of ATen's operators, which changes no tensor, so that a product may come later."""
    groups = collections.defaultdict(list)
    for product in filter(None, map(_as_product, graph.nodes)):
        node = product.node
        groups[_way_up(node)[-1], node.meta["val"].dtype, node.target].append(node)
    for (*_, target), nodes in groups.items():
        group = list(filter(None, map(_as_product, nodes)))  # anew, since an input may be merged
        biased = [each for each in group if each.bias]
        merged = [each for each in group if each not in biased[1:]][:_MOST_PRODUCTS]
        if len(merged) < 2:
            continue
        *others, last = merged
        _, lefts, rights, biases = map(list, zip(*merged, strict=True))
        arguments = lefts, rights, next(filter(None, biases), None), target is operator.getitem
        with graph.inserting_after(last.node):
            total = graph.call_function(_OPERATORS.sum_of_products.default, arguments)
        total.meta["val"] = last.node.meta["val"]
        last.node.replace_all_uses_with(total)
        for product in others:
            _leave_out(product)
    graph.eliminate_dead_code()


class Merging(CustomGraphPass):
    def __call__(self, graph: Graph) -> None:
        merge(graph)

    def uuid(self) -> str:
        return __name__  # the cache's key has this package's code already
