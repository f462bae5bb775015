"""A linear layer as one kernel forward, with its bias and activation, and three backward.

cuBLAS gives each block a whole multiprocessor, so the short products of packed jobs cannot hide
each other's waits. These blocks share one. No sum's order depends on timing. A product in float32
is three on tensor cores, of the numbers' leading parts and their remainders.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from packrun._worker.kernels.stacking import for_this_job

ROUNDED = torch.bfloat16
_TILE = 128  # at most, along each side of a result
# A product on so few rows ends sooner in more tiles.
_FEW_ROWS = 512
_LEAST_BLOCKS = 16
_LEAST_TILE = 32
TILE_DEPTH = 64
STAGES = 3
# A weight's gradient has few tiles, so its sums are cut into pieces of rows for more blocks.
_TILES_IN_PIECE = 16
_MOST_PIECES = 64
_VECTOR = 8  # numbers in one load


class _Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int = STAGES


@triton.jit
def _reciprocal(x: tl.tensor) -> tl.tensor:
    """Of a number of at least 1. Division and tl.exp spend most of their time on other ranges."""
    return tl.rsqrt(x * x)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return _reciprocal(1 + tl.exp2(-1.4426950409 * x))


@triton.jit
def _activate(x: tl.tensor, name: tl.constexpr) -> tl.tensor:
    """Its value and its slope."""
    if name == "relu":
        value, slope = tl.where(x < 0, 0.0, x), tl.where(x <= 0, 0.0, 1.0)
    elif name == "silu":
        gate = _sigmoid(x)
        value, slope = x * gate, gate * (1 + x * (1 - gate))
    elif name == "gelu_tanh":
        gate = _sigmoid(x * (1.5957691216 + 0.0713548163 * x * x))
        value = x * gate
        slope = gate + value * (1 - gate) * (1.5957691216 + 0.2140644489 * x * x)
    else:
        # Abramowitz and Stegun's 7.1.26, within 1.5e-7. The slope shares its exponential.
        bell = tl.exp2(-0.7213475204 * x * x)
        t = _reciprocal(1 + 0.2316418883 * tl.abs(x))
        series = 0.7107068705 + t * (-0.7265760135 + t * 0.5307027145)
        tail = bell * t * (0.127414796 + t * (-0.142248368 + t * series))
        below = tl.where(x > 0, 1 - tail, tail)
        value, slope = x * below, below + 0.3989422804 * x * bell
    return value, slope


@triton.jit
def _in_vectors(size: tl.tensor, vector: tl.constexpr) -> tl.tensor:
    """The same. Triton knows only of multiples of 16, and loads other rows one number at a time."""
    return size // vector * vector


@triton.jit
def multiply_tile(
    total: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    transposes_right: tl.constexpr,
    tile_depth: tl.constexpr,
) -> tl.tensor:
    """Returns `total` plus the product, which is zero beyond its edges."""
    left, right = for_this_job(left), for_this_job(right)
    for start in range(0, depth, tile_depth):
        term = start + tl.arange(0, tile_depth)
        along, down = term[None, :], term[:, None]
        at = column * depth + down if transposes_right else down * columns + column
        total = tl.dot(
            tl.load(left + row * depth + along, (row < rows) & (along < depth), 0),
            tl.load(right + at, (column < columns) & (down < depth), 0),
            total,
            "tf32x3",
        )
    return total


@triton.jit
def stackable_product(
    lefts: tl.tensor,
    rights: tl.tensor,
    bias: tl.tensor,
    factors: tl.tensor,
    values: tl.tensor,
    slopes: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depths: tl.tensor,
    transposes_right: tl.constexpr,
    activation: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_depth: tl.constexpr,
    vector: tl.constexpr,
) -> None:
    columns = _in_vectors(columns, vector)
    across = tl.cdiv(columns, tile_columns)
    row = (tl.program_id(0) // across * tile_rows + tl.arange(0, tile_rows))[:, None]
    column = (tl.program_id(0) % across * tile_columns + tl.arange(0, tile_columns))[None, :]
    total = tl.zeros((tile_rows, tile_columns), tl.float32)
    for at in tl.static_range(len(lefts)):
        left, right, depth = lefts[at], rights[at], _in_vectors(depths[at], vector)
        total = multiply_tile(
            total, left, right, row, column, rows, columns, depth, transposes_right, tile_depth
        )
    place, exists = row * columns + column, (row < rows) & (column < columns)
    if bias is not None:
        total += tl.load(for_this_job(bias) + column, column < columns)
    if factors is not None:
        total *= tl.load(for_this_job(factors) + place, exists)
    if activation != "":
        total, slope = _activate(total, activation)
        tl.store(for_this_job(slopes) + place, slope, exists)
    tl.store(for_this_job(values) + place, total, exists)


@triton.jit
def stackable_weight_gradient(
    gradient: tl.tensor,
    x: tl.tensor,
    of_weight: tl.tensor,
    of_bias: tl.tensor,
    rows: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    piece_rows: tl.tensor,
    tile_outputs: tl.constexpr,
    tile_inputs: tl.constexpr,
    tile_rows: tl.constexpr,
    vector: tl.constexpr,
) -> None:
    """A piece is the weight's and then the bias's gradient, over some of the rows."""
    outputs, inputs = _in_vectors(outputs, vector), _in_vectors(inputs, vector)
    gradient, x = for_this_job(gradient), for_this_job(x)
    across = tl.cdiv(inputs, tile_inputs)
    output = (tl.program_id(0) // across * tile_outputs + tl.arange(0, tile_outputs))[:, None]
    column = (tl.program_id(0) % across * tile_inputs + tl.arange(0, tile_inputs))[None, :]
    total = tl.zeros((tile_outputs, tile_inputs), tl.float32)
    # A product with ones is the cheapest sum, since the tile never passes through registers.
    ones = tl.full((tile_rows, 16), 1, tl.float32).to(x.dtype.element_ty)
    sums = tl.zeros((tile_outputs, 16), tl.float32)
    first = tl.program_id(1) * piece_rows
    for start in range(first, tl.minimum(first + piece_rows, rows), tile_rows):
        row = start + tl.arange(0, tile_rows)
        along, down = row[None, :], row[:, None]
        tile = tl.load(gradient + along * outputs + output, (along < rows) & (output < outputs), 0)
        other = tl.load(x + down * inputs + column, (down < rows) & (column < inputs), 0)
        total = tl.dot(tile, other, total, "tf32x3")
        sums = tl.dot(tile, ones, sums, "tf32x3")
    piece = tl.program_id(1) * outputs * (inputs + 1)
    place, exists = piece + output * inputs + column, (output < outputs) & (column < inputs)
    tl.store(for_this_job(of_weight) + place, total, exists)
    if tl.program_id(0) % across == 0:
        lane = tl.arange(0, 16)[None, :]
        is_first = (output < outputs) & (lane == 0)
        tl.store(for_this_job(of_bias) + piece + output + lane, sums, is_first)


@triton.jit
def stackable_sum_of_pieces(
    pieces: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    count: tl.tensor,
    cut: tl.tensor,
    size: tl.tensor,
    tile: tl.constexpr,
) -> None:
    at = tl.program_id(0) * tile + tl.arange(0, tile)
    pieces, first, second = for_this_job(pieces), for_this_job(first), for_this_job(second)
    total = tl.zeros((tile,), tl.float32)
    for piece in tl.range(count, loop_unroll_factor=4):
        total += tl.load(pieces + piece * size + at, at < size)
    tl.store(first + at, total, at < cut)
    tl.store(second + at - cut, total, (at >= cut) & (at < size))


def tile_for(size: int, most: int) -> int:
    """The largest of those that waste the least, but none that is narrow without need."""
    fitting = max(16, min(most, triton.next_power_of_2(size)))
    return int(min((fitting, min(fitting, 64)), key=lambda tile: triton.cdiv(size, tile) * tile))


def _largest_tile(x: Tensor, result: Tensor) -> _Tile:
    """Numbers of float32 take twice the room, and are split in two."""
    side = _TILE if x.dtype == ROUNDED else _TILE // 2
    if x.numel() // x.shape[-1] <= _FEW_ROWS:
        while side > _LEAST_TILE and result.numel() < _LEAST_BLOCKS * side**2:
            side //= 2
    if x.dtype == ROUNDED:
        return _Tile(side, side, TILE_DEPTH)
    if side > _LEAST_TILE:
        return _Tile(side, side, TILE_DEPTH // 2)
    # As large as a square, in a third of the registers, which is what a stack runs out of.
    return _Tile(2 * side, side // 2, TILE_DEPTH // 2, STAGES + 1)


def as_rounded(weight: Tensor, x: Tensor) -> Tensor:
    """A frozen one comes as it is, since the worker may hold one rounded copy for all its jobs."""
    return weight if weight.dtype == x.dtype else torch.ops.packrun.rounded_frozen(weight)


def multiply(
    lefts: list[Tensor],
    rights: list[Tensor],
    results: tuple[Tensor, Tensor | None],
    *,
    transposes_right: bool,
    bias: Tensor | None = None,
    factors: Tensor | None = None,
    activation: str = "",
) -> None:
    """The sum of each left side's product with its right side."""
    depths, columns = tuple(each.shape[-1] for each in lefts), results[0].shape[-1]
    rows = results[0].numel() // columns
    most = _largest_tile(lefts[0], results[0])
    # With its slopes, a wide tile would take the registers of two blocks.
    tile_columns = tile_for(columns, min(most.columns, _TILE // 2) if activation else most.columns)
    tile_rows = most.rows if rows > _FEW_ROWS else tile_for(rows, most.rows)
    stackable_product[(triton.cdiv(rows, tile_rows) * triton.cdiv(columns, tile_columns),)](
        tuple(each.contiguous() for each in lefts),
        tuple(as_rounded(each, lefts[0]).contiguous() for each in rights),
        *(each if each is None else each.contiguous() for each in (bias, factors)),
        *results,
        *(rows, columns, depths, transposes_right, activation, tile_rows, tile_columns),
        *(tile_for(max(depths), most.depth), math.gcd(columns, *depths, _VECTOR)),
        num_warps=8 if tile_rows == _TILE and (activation or tile_columns > 64) else 4,
        num_stages=most.stages,
    )


@torch.library.custom_op("packrun::rounded", mutates_args=())
def rounded(weights: list[Tensor]) -> list[Tensor]:
    """All in bfloat16, from one kernel."""
    copies = _empty_copies(weights)
    torch._foreach_copy_(copies, weights)
    return copies


def _empty_copies(weights: list[Tensor]) -> list[Tensor]:
    return [each.new_empty(each.shape, dtype=ROUNDED) for each in weights]


def empty_results(x: Tensor, width: int, activation: str) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:-1], width)
    return x.new_empty(shape), x.new_empty(shape if activation else 0)


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str, values: Tensor, slopes: Tensor
) -> None:
    results = values, slopes if activation else None
    multiply([x], [weight], results, transposes_right=True, bias=bias, activation=activation)


@torch.library.custom_op("packrun::linear", mutates_args=())
def linear(
    x: Tensor,
    x_slopes: Tensor | None,
    weight: Tensor,
    rounded_weight: Tensor,
    bias: Tensor | None,
    activation: str,
) -> tuple[Tensor, Tensor]:
    """Returns the values, and the activation's slopes. Both must then go to another such layer.

    That one applies the slopes in its backward pass, so their gradient stands for the gradient
    before the activation, and the values have none.
    """
    results = empty_results(x, len(weight), activation)
    forward(x, rounded_weight, bias, activation, *results)
    return results


def _empty_input_gradient(gradient: Tensor, weight: Tensor, slopes: Tensor | None) -> Tensor:
    return gradient.new_empty(*gradient.shape[:-1], weight.shape[1])


@torch.library.custom_op("packrun::input_gradient", mutates_args=())
def _input_gradient(gradient: Tensor, weight: Tensor, slopes: Tensor | None) -> Tensor:
    result = _empty_input_gradient(gradient, weight, slopes)
    multiply([gradient], [weight], (result, None), transposes_right=False, factors=slopes)
    return result


def _empty_gradients(gradient: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    weight = x.new_empty(gradient.shape[-1], x.shape[-1], dtype=torch.float32)
    return weight, weight.new_empty(len(weight))


@torch.library.custom_op("packrun::parameter_gradients", mutates_args=())
def parameter_gradients(gradient: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    weight, bias = _empty_gradients(gradient, x)
    outputs, inputs = weight.shape
    rows, size = x.numel() // inputs, outputs * (inputs + 1)
    most_outputs, most_inputs, depth, stages = _largest_tile(x, weight)
    piece_rows = _TILES_IN_PIECE * depth * triton.cdiv(rows, _TILES_IN_PIECE * depth * _MOST_PIECES)
    count = triton.cdiv(rows, piece_rows)
    pieces = weight.new_empty(count * size).tensor_split([weight.numel()]) if count > 1 else None
    tiles = tile_for(outputs, most_outputs), tile_for(inputs, most_inputs)
    blocks = triton.cdiv(outputs, tiles[0]) * triton.cdiv(inputs, tiles[1])
    stackable_weight_gradient[(blocks, count)](
        *(gradient.contiguous(), x.contiguous(), *(pieces or (weight, bias))),
        *(rows, outputs, inputs, piece_rows, *tiles, depth, math.gcd(outputs, inputs, _VECTOR)),
        num_warps=8 if tiles[0] * tiles[1] > 8192 else 4,
        num_stages=stages,
    )
    if pieces:
        stackable_sum_of_pieces[(triton.cdiv(size, 1024),)](
            pieces[0], weight, bias, count, weight.numel(), size, 1024
        )
    return weight, bias


def to_keep(ctx: Any, inputs: Any) -> tuple[Tensor | None, ...]:
    """For gradients(). As in PyTorch, a tensor that none of them needs may then be overwritten."""
    x, x_slopes, _, rounded_weight = inputs[:4]
    of_x, of_slopes, of_weight = ctx.needs_input_grad[:3]
    return x if of_weight else None, x_slopes, rounded_weight if of_x or of_slopes else None


def gradients(
    gradient: Tensor, x: Tensor | None, x_slopes: Tensor | None, rounded_weight: Tensor | None
) -> tuple[Tensor | None, ...]:
    """Of the tensors that `linear` takes."""
    passed = None if rounded_weight is None else _input_gradient(gradient, rounded_weight, x_slopes)
    if x is None:
        weight, bias = None, gradient.reshape(-1, gradient.shape[-1]).sum(0, dtype=torch.float32)
    else:
        weight, bias = parameter_gradients(gradient, x)
    return *((passed, None) if x_slopes is None else (None, passed)), weight, None, bias


def only_needed(ctx: Any, found: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    """The compiler then drops the kernels of the others, and what was saved for them."""
    pairs = zip(found, ctx.needs_input_grad, strict=True)
    return tuple(each if is_needed else None for each, is_needed in pairs)


def _keep(ctx: Any, inputs: Any, output: Any) -> None:
    activation = inputs[-1]
    ctx.has_activation = bool(activation)
    ctx.save_for_backward(*to_keep(ctx, inputs))
    ctx.mark_non_differentiable(output[0 if activation else 1])


def _backward(ctx: Any, of_values: Tensor, of_slopes: Tensor) -> tuple[Tensor | None, ...]:
    gradient = of_slopes if ctx.has_activation else of_values
    return only_needed(ctx, (*gradients(gradient, *ctx.saved_tensors), None))


rounded.register_fake(_empty_copies)
linear.register_fake(lambda x, _, weight, *rest: empty_results(x, len(weight), rest[-1]))
linear.register_autograd(_backward, setup_context=_keep)
_input_gradient.register_fake(_empty_input_gradient)
parameter_gradients.register_fake(_empty_gradients)
