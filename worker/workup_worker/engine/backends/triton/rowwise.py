"""The kernels that treat each row by itself: the embedding, the residual with its norm, and the activation."""

import torch
import triton
import triton.language as tl

from workup_worker.engine.models.spec import Activation

from .adapters import MatmulInputs, span_of
from .lora import input_tile, store_inputs, write_inputs
from .sums import NO_FP_FUSION, PartialSums, norm_scale, read_sums

_TILE_ELEMENTS = 2048


def tiling(rows: int, width: int, most_columns: int = 512) -> tuple[tuple[int, int], int, int]:
    """Returns a grid, and a program's numbers of rows and columns. Only the width decides those two numbers."""
    columns = min(triton.next_power_of_2(width), most_columns)
    each = max(1, _TILE_ELEMENTS // columns)
    return (triton.cdiv(rows, each), triton.cdiv(width, columns)), each, columns


@triton.jit
def tile(rows: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """Returns this program's rows [ROWS, 1] and columns [1, COLUMNS], and a mask of the elements that exist."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return row, column, (row < rows) & (column < width)


@triton.jit(do_not_specialize=["rows"])
def _embed(
    tokens: tl.tensor,
    table: tl.tensor,
    residual: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    multiplier: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column, live = tile(rows, width, ROWS, COLUMNS)
    token = tl.load(tokens + row, row < rows, 0).to(tl.int64)
    values = tl.load(table + token * width + column, live, 0.0).to(tl.float32)
    tl.store(residual + row * width + column, values * multiplier, live)


@triton.jit(do_not_specialize=["rows", "parts"])
def _add_norm(
    inputs: tl.tensor,
    adapters: tl.tensor,
    table: tl.tensor,
    shrunk: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ranks: tl.tensor,
    SPAN: tl.constexpr,
    sums: tl.tensor,
    bias: tl.tensor,
    sums_width: tl.tensor,
    parts: tl.tensor,
    MOST: tl.constexpr,
    multiplier: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    epsilon: tl.tensor,
    squares: tl.tensor,
    SQUARES: tl.constexpr,
    branch_weight: tl.tensor,
    branch_epsilon: tl.tensor,
) -> None:
    row, column, own, live = input_tile(adapters, rows, width, SPAN)
    if tl.max(own) >= 0:
        added = read_sums(sums, bias, row, column, live, None, rows, sums_width, parts, MOST)
        if branch_weight is not None:
            # This norm comes before an addition, so its scale cannot be applied later. Each program reads the whole row
            # to compute it.
            squared = tl.zeros(added.shape, tl.float32)
            for start in tl.range(0, width, SPAN, num_stages=1):
                at = start + tl.arange(0, SPAN)[None, :]
                some = read_sums(sums, bias, row, at, (own >= 0) & (at < width), None, rows, sums_width, parts, MOST)
                squared += some * some
            added *= tl.rsqrt(tl.sum(squared, 1) / width + branch_epsilon)[:, None]
            added *= tl.load(branch_weight + column, live, 0.0)
        values = tl.load(residual + row * width + column, live, 0.0) + added * multiplier
        share = tl.sum(values * values, 1)[:, None] / width + tl.where(tl.program_id(1) == 0, epsilon, 0.0)
        tl.store(squares + row * SQUARES + tl.program_id(1), share, own >= 0)
        # Threads that hold copies of one element must all have read it before any of them writes it.
        tl.debug_barrier()
        tl.store(residual + row * width + column, values, live)
        values *= tl.load(weight + column, live, 0.0)
        store_inputs(values, row, column, own, live, inputs, table, shrunk, rows, width, ranks)


@triton.jit(do_not_specialize=["rows"])
def _gather_normed(
    wanted: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    squares: tl.tensor,
    normed: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    SQUARES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column, live = tile(rows, width, ROWS, COLUMNS)
    source = tl.load(wanted + row, row < rows, 0)
    values = tl.load(residual + source * width + column, live, 0.0) * norm_scale(squares, source, row < rows, SQUARES)
    values *= tl.load(weight + column, live, 0.0)
    tl.store(normed + row * width + column, values.to(tl.bfloat16), live)


@triton.jit(do_not_specialize=["rows", "parts"])
def _activate(
    inputs: tl.tensor,
    adapters: tl.tensor,
    table: tl.tensor,
    shrunk: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ranks: tl.tensor,
    SPAN: tl.constexpr,
    sums: tl.tensor,
    bias: tl.tensor,
    sums_width: tl.tensor,
    parts: tl.tensor,
    MOST: tl.constexpr,
    squares: tl.tensor,
    SQUARES: tl.constexpr,
    linear: tl.tensor,
    cubic: tl.tensor,
) -> None:
    row, column, own, live = input_tile(adapters, rows, width, SPAN)
    if tl.max(own) >= 0:
        scale, half = norm_scale(squares, row, own >= 0, SQUARES), tl.multiple_of(sums_width // 2, 16)
        gate = read_sums(sums, bias, row, column, live, scale, rows, sums_width, parts, MOST)
        up = read_sums(sums, bias, row, half + column, live, scale, rows, sums_width, parts, MOST)
        values = gate / (1 + tl.exp(-gate * (linear + cubic * gate * gate))) * up
        store_inputs(values, row, column, own, live, inputs, table, shrunk, rows, width, ranks)


def embed(tokens: torch.Tensor, table: torch.Tensor, residual: torch.Tensor, multiplier: float) -> None:
    grid, *shape = tiling(*residual.shape)
    _embed[grid](tokens, table, residual, *residual.shape, float(multiplier), *shape, **NO_FP_FUSION)


def squares_width(hidden: int) -> int:
    """`add_norm` writes a number for each span of a row. The rest of this many must be zero."""
    return triton.next_power_of_2(triton.cdiv(hidden, span_of(hidden)))


def add_norm(
    sums: PartialSums,
    multiplier: float,
    residual: torch.Tensor,
    norm: tuple[torch.Tensor, float],
    squares: torch.Tensor,
    inputs: MatmulInputs,
    branch: tuple[torch.Tensor, float] | None = None,
) -> None:
    """Adds the sums, which may have no parts, to the float32 residual, and writes that times the norm's weight.

    The norm's scale is left in `squares`, for the kernel that reads the next matmul. `norm` is a weight and an epsilon,
    and so is `branch`, for a norm that the sums get first.
    """
    parts, _, sums_width = sums.parts.shape
    # An empty view has no address.
    added = sums.parts if parts else residual, sums.bias, sums_width, parts, sums.most, float(multiplier)
    normed = residual, norm[0], float(norm[1]), squares, squares.shape[1]
    write_inputs(_add_norm, inputs, *added, *normed, *(branch or (None, None)))


def gather_normed(
    wanted: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, squares: torch.Tensor
) -> torch.Tensor:
    """Returns the fully normalised values of some rows, in bfloat16. Call it after `add_norm`."""
    normed = residual.new_empty(len(wanted), residual.shape[1], dtype=torch.bfloat16)
    grid, *shape = tiling(*normed.shape)
    _gather_normed[grid](
        wanted, residual, weight, squares, normed, *normed.shape, squares.shape[1], *shape, **NO_FP_FUSION
    )
    return normed


def activate(sums: PartialSums, squares: torch.Tensor, activation: Activation, inputs: MatmulInputs) -> None:
    """The sums' first half is the gate."""
    parts, _, sums_width = sums.parts.shape
    given = sums.parts, sums.bias, sums_width, parts, sums.most, squares, squares.shape[1]
    write_inputs(_activate, inputs, *given, float(activation.linear), float(activation.cubic))
