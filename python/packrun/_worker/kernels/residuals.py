"""The way from one branch of a pre-norm block into the next: linear, sum, layer norm and linear.

A block holds whole rows, so the sum and the norm take no kernel of their own in either pass.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from packrun._worker.kernels import products
from packrun._worker.kernels.products import multiply_tile
from packrun._worker.kernels.stacking import for_this_job

WIDEST = 128  # a block of wider rows has a multiprocessor to itself, and is slower than two kernels
_ROWS = 64


@triton.jit
def stackable_sum_and_norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    scales: tl.tensor,
    shifts: tl.tensor,
    sums: tl.tensor,
    normed: tl.tensor,
    statistics: tl.tensor,
    epsilon: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_depth: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None]
    column = tl.arange(0, tile_columns)[None, :]
    place, exists = row * width + column, (row < rows) & (column < width)
    total = tl.zeros((tile_rows, tile_columns), tl.float32)
    total = multiply_tile(total, x, weight, row, column, rows, width, depth, True, tile_depth)
    statistics = for_this_job(statistics)
    if bias is not None:
        total += tl.load(for_this_job(bias) + column, column < width, 0)
    total = (total + tl.load(for_this_job(residual) + place, exists, 0)).to(sums.dtype.element_ty)
    tl.store(for_this_job(sums) + place, total, exists)
    mean = tl.sum(total.to(tl.float32), 1, keep_dims=True) / width
    total = tl.where(column < width, total - mean, 0)
    scale = tl.rsqrt(tl.sum(total * total, 1, keep_dims=True) / width + epsilon)
    tl.store(statistics + row, mean, row < rows)
    tl.store(statistics + rows + row, scale, row < rows)
    total *= scale
    if scales is not None:
        total *= tl.load(for_this_job(scales) + column, column < width)
    if shifts is not None:
        total += tl.load(for_this_job(shifts) + column, column < width)
    tl.store(for_this_job(normed) + place, total, exists)


@triton.jit
def stackable_sum_gradient(
    gradient: tl.tensor,
    weight: tl.tensor,
    of_sums: tl.tensor,
    sums: tl.tensor,
    statistics: tl.tensor,
    scales: tl.tensor,
    of_residual: tl.tensor,
    of_branch: tl.tensor,
    pieces: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_depth: tl.constexpr,
) -> None:
    """A piece is the gradient of the norm's scales and then of its shifts, over a block's rows."""
    row = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None]
    column = tl.arange(0, tile_columns)[None, :]
    place, exists = row * width + column, (row < rows) & (column < width)
    total = tl.zeros((tile_rows, tile_columns), tl.float32)
    total = multiply_tile(
        total, gradient, weight, row, column, rows, width, depth, False, tile_depth
    )
    statistics, sums = for_this_job(statistics), for_this_job(sums)
    scale = tl.load(statistics + rows + row, row < rows, 0)
    unit = (tl.load(sums + place, exists, 0) - tl.load(statistics + row, row < rows, 0)) * scale
    piece = for_this_job(pieces) + tl.program_id(0) * 2 * width + column
    tl.store(piece, tl.sum(total * unit, 0, keep_dims=True), column < width)
    tl.store(piece + width, tl.sum(total, 0, keep_dims=True), column < width)
    if scales is not None:
        total *= tl.load(for_this_job(scales) + column, column < width, 0)
    along = tl.sum(total * unit, 1, keep_dims=True)
    total -= (tl.sum(total, 1, keep_dims=True) + unit * along) / width
    total = total * scale + tl.load(for_this_job(of_sums) + place, exists)
    tl.store(for_this_job(of_residual) + place, total, exists)
    tl.store(for_this_job(of_branch) + place, total, exists)


def _launch(kernel: Any, x: Tensor, weight: Tensor, width: int, *others: Any) -> None:
    depth = x.shape[-1]
    rows = x.numel() // depth
    given = x, products.as_rounded(weight, x), *others
    kernel[(triton.cdiv(rows, _ROWS),)](
        *(each.contiguous() if torch.is_tensor(each) else each for each in given),
        *(rows, width, depth, _ROWS, max(16, triton.next_power_of_2(width))),
        products.tile_for(depth, products.TILE_DEPTH),
        num_warps=8,
        num_stages=products.STAGES,
    )


Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def _empty_results(x: Tensor, residual: Tensor, next_weight: Tensor, activation: str) -> Results:
    shape = residual.shape
    results = products.empty_results(x, len(next_weight), activation)
    statistics = x.new_empty(2, residual.numel() // shape[-1], dtype=torch.float32)
    return *results, residual.new_empty(shape), x.new_empty(shape), statistics


@torch.library.custom_op("packrun::across_norm", mutates_args=())
def across_norm(
    x: Tensor,
    x_slopes: Tensor | None,
    weight: Tensor,
    rounded_weight: Tensor,
    bias: Tensor | None,
    residual: Tensor,
    scales: Tensor | None,
    shifts: Tensor | None,
    epsilon: float,
    next_weight: Tensor,
    next_rounded_weight: Tensor,
    next_bias: Tensor | None,
    activation: str,
) -> Results:
    """Returns what products.linear does for the second layer, then the sums, and then what only its
    backward pass needs."""
    results = _empty_results(x, residual, next_weight, activation)
    values, slopes, sums, normed, statistics = results
    _launch(
        *(stackable_sum_and_norm, x, rounded_weight, len(weight), bias, residual, scales, shifts),
        *(sums, normed, statistics, epsilon),
    )
    products.forward(normed, next_rounded_weight, next_bias, activation, values, slopes)
    return results


def _empty_gradients(
    gradient: Tensor,
    weight: Tensor,
    of_sums: Tensor,
    sums: Tensor,
    statistics: Tensor,
    scales: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    pieces = statistics.new_empty(triton.cdiv(statistics.shape[1], _ROWS), 2, sums.shape[-1])
    return sums.new_empty(sums.shape), gradient.new_empty(sums.shape), pieces


@torch.library.custom_op("packrun::sum_gradient", mutates_args=())
def _sum_gradient(
    gradient: Tensor,
    weight: Tensor,
    of_sums: Tensor,
    sums: Tensor,
    statistics: Tensor,
    scales: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns it in the sums' type and in the layers', and the pieces of the norm's own."""
    given = of_sums, sums, statistics, scales
    results = _empty_gradients(gradient, weight, *given)
    _launch(stackable_sum_gradient, gradient, weight, sums.shape[-1], *given, *results)
    return results


def _keep(ctx: Any, inputs: Any, output: Any) -> None:
    scales, *_, next_rounded_weight, _, activation = inputs[6:]
    values, slopes, sums, normed, statistics = output
    ctx.has_activation = bool(activation)
    ctx.save_for_backward(
        *products.to_keep(ctx, inputs), scales, next_rounded_weight, sums, normed, statistics
    )
    ctx.mark_non_differentiable(values if activation else slopes, normed, statistics)


def _backward(
    ctx: Any, of_values: Tensor, of_slopes: Tensor, of_sums: Tensor, *_: Tensor
) -> tuple[Tensor | None, ...]:
    x, x_slopes, weight, scales, next_weight, sums, normed, statistics = ctx.saved_tensors
    gradient = of_slopes if ctx.has_activation else of_values
    of_residual, of_branch, pieces = _sum_gradient(
        gradient, next_weight, of_sums, sums, statistics, scales
    )
    of_weight, of_bias = products.parameter_gradients(gradient, normed)
    found = (
        *products.gradients(of_branch, x, x_slopes, weight),
        *(of_residual, pieces[:, 0].sum(0), pieces[:, 1].sum(0), None),
        *(of_weight, None, of_bias, None),
    )
    return products.only_needed(ctx, found)


across_norm.register_fake(lambda *given: _empty_results(given[0], given[5], given[9], given[12]))
across_norm.register_autograd(_backward, setup_context=_keep)
_sum_gradient.register_fake(_empty_gradients)
