"""The two halves of LoRA, for rows that each have their own adapter. Both run inside other kernels.

The kernel that writes a matmul's inputs also shrinks them to the adapter's rank. The matmul then expands that.
"""

from typing import Any

import triton
import triton.language as tl

from . import adapters as layout
from .adapters import MatmulInputs, span_of
from .sums import NO_FP_FUSION

_DOWN, _UP, _RANK, _ALL_RANKS = map(tl.constexpr, layout.ENTRY)
_ENTRY, _RANK_STEP = tl.constexpr(len(layout.ENTRY)), tl.constexpr(layout.RANK_STEP)
_NO_ADAPTER = tl.constexpr(1 << 30)
_TILE_ROWS = tl.constexpr(16)
# With more rows than this, a tile seldom has two adapters, and the other lanes' programs would only start and end.
_FEW_ROWS = 128


@triton.jit
def _adapter_after(own: tl.tensor, adapter: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(own > adapter, own, _NO_ADAPTER))


@triton.jit
def _weights(entry: tl.tensor) -> tl.tensor:
    return tl.multiple_of(tl.load(entry).to(tl.pointer_type(tl.bfloat16)), 16)


@triton.jit
def input_tile(adapters: tl.tensor, rows: tl.tensor, width: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    """Returns this program's rows [16, 1] and columns [1, SPAN], each row's adapter, and a mask of what it writes.

    The grid's last axis is the adapter's lane. A row that belongs to another lane has the adapter -1.
    """
    row = tl.program_id(0) * _TILE_ROWS + tl.arange(0, _TILE_ROWS)[:, None]
    column = tl.program_id(1) * SPAN + tl.arange(0, SPAN)[None, :]
    own = tl.load(adapters + row, row < rows, -1)
    own = tl.where(own % tl.num_programs(2) == tl.program_id(2), own, -1)
    return row, column, own, (own >= 0) & (column < width)


@triton.jit
def _shrink_tile(
    values: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    own: tl.tensor,
    table: tl.tensor,
    shrunk: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ranks: tl.tensor,
) -> None:
    step = tl.arange(0, _RANK_STEP)
    target = shrunk + (tl.program_id(1) * rows + row) * ranks + step[None, :]
    adapter = _adapter_after(own, 0)
    while adapter < _NO_ADAPTER:
        entry = table + adapter * _ENTRY
        down = _weights(entry + _DOWN) + step[:, None] * width + column
        for rank in tl.range(0, tl.load(entry + _ALL_RANKS).to(tl.int32), _RANK_STEP, num_stages=2):
            weights = tl.load(down + rank * width, column < width, 0.0)
            tl.store(target + rank, tl.dot(values, tl.trans(weights)), own == adapter)
        adapter = _adapter_after(own, adapter)


@triton.jit
def store_inputs(
    values: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    own: tl.tensor,
    live: tl.tensor,
    inputs: tl.tensor,
    table: tl.tensor,
    shrunk: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ranks: tl.tensor,
) -> None:
    """Rounds and stores an `input_tile`. With a table, it also multiplies the tile by the adapters' first matrices."""
    values = tl.where(live, values, 0.0).to(tl.bfloat16)
    tl.store(inputs + row * width + column, values, live)
    if table is not None:
        _shrink_tile(values, row, column, own, table, shrunk, rows, width, ranks)


@triton.jit(do_not_specialize=["rows"])
def _shrink(
    inputs: tl.tensor,
    adapters: tl.tensor,
    table: tl.tensor,
    shrunk: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ranks: tl.tensor,
    SPAN: tl.constexpr,
) -> None:
    row, column, own, live = input_tile(adapters, rows, width, SPAN)
    _shrink_tile(tl.load(inputs + row * width + column, live, 0.0), row, column, own, table, shrunk, rows, width, ranks)


@triton.jit
def expand(
    own: tl.tensor,
    shrunk: tl.tensor,
    table: tl.tensor,
    linear: tl.tensor,
    column: tl.tensor,
    span_stride: tl.tensor,
    spans: tl.tensor,
) -> tl.tensor:
    """[columns, rows]: what each row's adapter adds to one of the stacked layers. `shrunk` points to each row's."""
    added = tl.zeros((column.shape[0], own.shape[0]), tl.float32)
    step, own_rank = tl.arange(0, _RANK_STEP), tl.load(table + own * _ENTRY + _RANK).to(tl.int32)
    source = (shrunk + tl.multiple_of(linear * own_rank, _RANK_STEP))[None, :] + step[:, None]
    for rank in tl.range(0, tl.max(own_rank), _RANK_STEP, num_stages=1):
        # The spans are added up once for all adapters.
        low = tl.zeros((_RANK_STEP, own.shape[0]), tl.float32)
        for span in tl.range(0, spans, loop_unroll_factor=4, num_stages=1):
            low += tl.load(source + (span * span_stride + rank), (rank < own_rank)[None, :], 0.0)
        going_on = tl.where(rank < own_rank, own, 0)
        adapter = _adapter_after(going_on, 0)
        while adapter < _NO_ADAPTER:
            entry = table + adapter * _ENTRY
            count = tl.multiple_of(tl.load(entry + _RANK).to(tl.int32), _RANK_STEP)
            up = tl.load(_weights(entry + _UP) + column[:, None] * count + rank + step[None, :])
            added = tl.where((own == adapter)[None, :], added + tl.dot(up, low.to(tl.bfloat16)), added)
            adapter = _adapter_after(going_on, adapter)
    return added


def write_inputs(kernel: Any, inputs: MatmulInputs, *arguments: Any) -> None:
    """Launches a kernel whose parameters begin as `_shrink`'s do, and which ends with `store_inputs`."""
    if inputs.schedule.fused:
        _launch(kernel, inputs, inputs.table, *arguments)
    else:
        _launch(kernel, inputs, None, *arguments)
        shrink(inputs)


def shrink(inputs: MatmulInputs) -> None:
    """Shrinks inputs that are already stored."""
    _launch(_shrink, inputs, inputs.table)


def _launch(kernel: Any, inputs: MatmulInputs, table: Any, *arguments: Any) -> None:
    (spans, rows, ranks), width = inputs.shrunk.shape, inputs.values.shape[1]
    lanes = min(rows, inputs.schedule.lanes) if table is not None and rows <= _FEW_ROWS else 1
    common = inputs.values, inputs.adapters, table, inputs.shrunk, rows, width, ranks, span_of(width)
    kernel[triton.cdiv(rows, _TILE_ROWS.value), spans, lanes](*common, *arguments, num_warps=8, **NO_FP_FUSION)
