"""The kernels that treat each row apart: the embedding, the residual with its norm, and the activation."""

import torch
import triton
import triton.language as tl

from workup_worker.engine.models.spec import Activation

from .sums import EXACT, Sums, add_parts

_TILE_ELEMENTS = 2048


def tiling(rows: int, width: int, most_columns: int = 512) -> tuple[tuple[int, int], int, int]:
    """A grid, and a program's rows and columns. Only the width decides those two."""
    columns = min(triton.next_power_of_2(width), most_columns)
    each = max(1, _TILE_ELEMENTS // columns)
    return (triton.cdiv(rows, each), triton.cdiv(width, columns)), each, columns


@triton.jit
def tile(rows: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """This program's rows [ROWS, 1] and columns [1, COLUMNS], and which of their places exist."""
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
    sums: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    normed: tl.tensor,
    branch_weight: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    sums_width: tl.tensor,
    parts: tl.tensor,
    multiplier: tl.tensor,
    epsilon: tl.tensor,
    BRANCH_EPSILON: tl.constexpr,
    MOST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column, live = tile(rows, width, ROWS, COLUMNS)
    added = add_parts(sums + row * sums_width + column, live, rows * sums_width, parts, MOST)
    if BRANCH_EPSILON is not None:
        added *= tl.rsqrt(tl.sum(added * added, 1) / width + BRANCH_EPSILON)[:, None]
        added *= tl.load(branch_weight + column, column < width, 0.0)
    values = tl.load(residual + row * width + column, live, 0.0) + added * multiplier
    scale = tl.rsqrt(tl.sum(values * values, 1) / width + epsilon)[:, None]
    # Threads that hold copies of one place must all have read it before any writes it.
    tl.debug_barrier()
    tl.store(residual + row * width + column, values, live)
    values = values * scale * tl.load(weight + column, column < width, 0.0)
    tl.store(normed + row * width + column, values.to(tl.bfloat16), live)


@triton.jit(do_not_specialize=["rows", "parts"])
def _activate(
    sums: tl.tensor,
    gated: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    sums_width: tl.tensor,
    parts: tl.tensor,
    linear: tl.tensor,
    cubic: tl.tensor,
    MOST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column, live = tile(rows, width, ROWS, COLUMNS)
    first = sums + row * sums_width + column
    gate = add_parts(first, live, rows * sums_width, parts, MOST)
    up = add_parts(first + tl.multiple_of(sums_width // 2, 16), live, rows * sums_width, parts, MOST)
    values = gate / (1 + tl.exp(-gate * (linear + cubic * gate * gate))) * up
    tl.store(gated + row * width + column, values.to(tl.bfloat16), live)


def embed(tokens: torch.Tensor, table: torch.Tensor, residual: torch.Tensor, multiplier: float) -> None:
    grid, *shape = tiling(*residual.shape)
    _embed[grid](tokens, table, residual, *residual.shape, float(multiplier), *shape, **EXACT)


def add_norm(
    sums: Sums,
    multiplier: float,
    residual: torch.Tensor,
    weight: torch.Tensor,
    epsilon: float,
    normed: torch.Tensor,
    branch: tuple[torch.Tensor, float] | None = None,
) -> None:
    """Adds the sums, which may have no parts, to the float32 residual, and writes its RMS norm in bfloat16.

    `branch` is the weight and epsilon of a norm that the sums get first.
    """
    (rows, width), (parts, _, sums_width) = residual.shape, sums.parts.shape
    grid, each, columns = tiling(rows, width, triton.next_power_of_2(width))
    # An empty view has no address.
    tensors = sums.parts if parts else residual, residual, weight, normed, branch[0] if branch else weight
    numbers = rows, width, sums_width, parts, float(multiplier), float(epsilon), branch and branch[1]
    _add_norm[grid](*tensors, *numbers, sums.most, each, columns, num_warps=16 if columns > 2048 else 8, **EXACT)


def activate(sums: Sums, activation: Activation, gated: torch.Tensor) -> None:
    """The sums' first half is the gate."""
    (parts, _, sums_width), (grid, *shape) = sums.parts.shape, tiling(*gated.shape)
    numbers = *gated.shape, sums_width, parts, float(activation.linear), float(activation.cubic)
    _activate[grid](sums.parts, gated, *numbers, sums.most, *shape, **EXACT)
