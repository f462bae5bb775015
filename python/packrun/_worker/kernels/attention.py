"""Attention over a sequence so short that one block holds all of a head's scores.

Flash attention pads such a sequence to its tiles, and takes three kernels backward. This takes one.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from packrun._worker.kernels.dropout import draw, threshold_for
from packrun._worker.kernels.stacking import for_this_job

MOST_POSITIONS = 128
WIDEST_HEAD = 64

_draw = triton.jit(draw)


@triton.jit
def _head_of(tensor: tl.tensor, strides: tl.tensor, down: tl.tensor, along: tl.tensor) -> tl.tensor:
    start = tl.program_id(0).to(tl.int64) * strides[0] + tl.program_id(1).to(tl.int64) * strides[1]
    return for_this_job(tensor) + start + (down[:, None] * strides[2] + along[None, :] * strides[3])


@triton.jit
def _load(
    tensor: tl.tensor,
    strides: tl.tensor,
    down: tl.tensor,
    along: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:
    exists = (down < height)[:, None] & (along < width)[None, :]
    return tl.load(_head_of(tensor, strides, down, along), exists, 0)


@triton.jit
def _store(
    tensor: tl.tensor,
    strides: tl.tensor,
    down: tl.tensor,
    along: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    values: tl.tensor,
) -> None:
    exists = (down < height)[:, None] & (along < width)[None, :]
    tl.store(_head_of(tensor, strides, down, along), values, exists)


@triton.jit
def stackable_attention(
    inputs: tl.tensor,
    input_strides: tl.tensor,
    results: tl.tensor,
    result_strides: tl.tensor,
    mask: tl.tensor,
    mask_strides: tl.tensor,
    seed: tl.tensor,
    dropout: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    width: tl.tensor,
    is_causal: tl.constexpr,
    is_backward: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_keys: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    """Backward, the inputs end with the output's gradient, and the results are their gradients."""
    query, key, part = tl.arange(0, tile_queries), tl.arange(0, tile_keys), tl.arange(0, tile_width)
    q = _load(inputs[0], input_strides[0], query, part, queries, width)
    k = _load(inputs[1], input_strides[1], key, part, keys, width)
    v = _load(inputs[2], input_strides[2], key, part, keys, width)
    scores = tl.dot(q, tl.trans(k)) * scale
    if mask is not None:
        given = _load(mask, mask_strides, query, key, queries, keys)
        if mask.dtype.element_ty == tl.int1:
            scores = tl.where(given != 0, scores, -float("inf"))
        else:
            scores += given
    scores = tl.where(key[None, :] < keys, scores, -float("inf"))
    if is_causal:
        scores = tl.where(key[None, :] <= query[:, None], scores, -float("inf"))
    # As in PyTorch, a query that may see no key gives zeros.
    most = tl.max(scores, 1)
    weights = tl.exp(scores - tl.where(most == -float("inf"), 0, most)[:, None])
    total = tl.sum(weights, 1)
    weights *= tl.where(total == 0, 0, 1 / total)[:, None]
    kept = weights
    if seed is not None:
        head = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        place = (head * tile_queries + query[:, None]) * tile_keys + key[None, :]
        own_seed = for_this_job(seed)
        drawn = _draw(place, tl.load(own_seed), tl.load(own_seed + 1))
        kept = tl.where(drawn >= threshold, weights * (1 / (1 - dropout)), 0)
    if is_backward:
        gradient = _load(inputs[3], input_strides[3], query, part, queries, width)
        of_v = tl.dot(tl.trans(kept.to(q.dtype)), gradient)
        _store(results[2], result_strides[2], key, part, keys, width, of_v)
        weighted = tl.dot(gradient, tl.trans(v)) * kept
        of_scores = ((weighted - weights * tl.sum(weighted, 1)[:, None]) * scale).to(q.dtype)
        _store(results[0], result_strides[0], query, part, queries, width, tl.dot(of_scores, k))
        of_k = tl.dot(tl.trans(of_scores), q)
        _store(results[1], result_strides[1], key, part, keys, width, of_k)
    else:
        output = tl.dot(kept.to(q.dtype), v)
        _store(results[0], result_strides[0], query, part, queries, width, output)


def _launch(
    inputs: list[Tensor],
    results: list[Tensor],
    mask: Tensor | None,
    seed: Tensor | None,
    dropout: float,
    scale: float,
    is_causal: bool,
) -> None:
    batch, heads, queries, width = inputs[0].shape
    sizes = queries, inputs[1].shape[2], width
    tiles = [max(16, triton.next_power_of_2(size)) for size in sizes]
    stackable_attention[(batch, heads)](
        *(tuple(inputs), tuple(each.stride() for each in inputs)),
        *(tuple(results), tuple(each.stride() for each in results)),
        *(mask, None if mask is None else mask.expand(batch, heads, *sizes[:2]).stride()),
        *(
            seed,
            dropout,
            threshold_for(dropout),
            scale,
            *sizes,
            is_causal,
            len(results) > 1,
            *tiles,
        ),
        num_warps=8 if tiles[0] > 64 else 4,
    )


def _empty_output(q: Tensor, *arguments: Any) -> Tensor:
    return q.new_empty_strided(q.shape, arguments[-1])


@torch.library.custom_op("packrun::attend", mutates_args=())
def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    dropout: float,
    scale: float,
    is_causal: bool,
    strides: list[int],
) -> Tensor:
    """As scaled_dot_product_attention(). `strides` are the output's. `seed` has dropout's keys."""
    output = _empty_output(q, strides)
    _launch([q, k, v], [output], mask, seed, dropout, scale, is_causal)
    return output


def _empty_gradients(inputs: list[Tensor], *_: Any) -> list[Tensor]:
    return [torch.empty_like(each) for each in inputs[:3]]


@torch.library.custom_op("packrun::attention_gradients", mutates_args=())
def _gradients(
    inputs: list[Tensor],
    mask: Tensor | None,
    seed: Tensor | None,
    dropout: float,
    scale: float,
    is_causal: bool,
) -> list[Tensor]:
    results = _empty_gradients(inputs)
    _launch(inputs, results, mask, seed, dropout, scale, is_causal)
    return results


def _keep(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.numbers = inputs[5:8]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    q, k, v, mask, seed = ctx.saved_tensors
    return *_gradients([q, k, v, gradient], mask, seed, *ctx.numbers), *[None] * 6


attend.register_fake(_empty_output)
attend.register_autograd(_backward, setup_context=_keep)
_gradients.register_fake(_empty_gradients)
