"""Paged attention, with one kernel for prompts and for decoding.

A layer's cache is bfloat16 [page, keys or values, kv_head, 64, head_size]. Page `p` of a sequence belongs to lane
`p % LANES`. Each lane takes its pages in order, and the lanes are then merged in order. A page that a token cannot see
changes none of its bits, so it does not matter which tokens share its tile.
"""

import math

import torch
import triton
import triton.language as tl

from workup_worker.engine.backends.interface import PAGE_TOKENS, BatchTables
from workup_worker.engine.models import Attention, ModelSpec

from .adapters import MatmulInputs
from .lora import input_tile, store_inputs, write_inputs
from .rowwise import tile, tiling
from .sums import NO_FP_FUSION, PartialSums, norm_scale, read_sums

# A program's queries: some neighbouring tokens, each with all the heads that share one kv head.
QUERIES = 64
LANES = 4
_PAGE, _QUERIES, _LANES = tl.constexpr(PAGE_TOKENS), tl.constexpr(QUERIES), tl.constexpr(LANES)
# This is below any score, but finite, so that subtracting it never gives NaN.
_LOWEST = tl.constexpr(-1e30)
_NO_WINDOW = 1 << 30


@triton.jit(do_not_specialize=["rows", "parts"])
def _rotate(
    sums: tl.tensor,
    bias: tl.tensor,
    squares: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    rope_table: tl.tensor,
    queries: tl.tensor,
    cache: tl.tensor,
    norms: tl.tensor,
    rows: tl.tensor,
    sums_width: tl.tensor,
    key_column: tl.tensor,
    value_column: tl.tensor,
    parts: tl.tensor,
    ROTARY: tl.constexpr,
    EPSILON: tl.constexpr,
    SPAN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    MOST: tl.constexpr,
    SQUARES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A column is a pair of elements that rotate together, in a query, key or value head. A head has SPAN columns."""
    row, pair, live = tile(rows, (HEADS + 2 * KV_HEADS) * SPAN, ROWS, COLUMNS)
    head, place = pair // SPAN, pair % SPAN
    live &= place < HALF
    is_query, is_value = head < HEADS, head >= HEADS + KV_HEADS
    padding = tl.where(is_value, value_column - (HEADS + KV_HEADS) * 2 * HALF, key_column - HEADS * 2 * HALF)
    column = head * 2 * HALF + place
    source, normed = column + tl.where(is_query, 0, padding), norm_scale(squares, row, row < rows, SQUARES)
    first = read_sums(sums, bias, row, source, live, normed, rows, sums_width, parts, MOST)
    second = read_sums(sums, bias, row, source + HALF, live, normed, rows, sums_width, parts, MOST)
    turned = ~is_value & (place < HALF)
    if EPSILON is not None:
        scale = tl.rsqrt(tl.sum(first * first + second * second, 1) / (2 * HALF) + EPSILON)[:, None]
        scale, weight = tl.where(is_value, 1.0, scale), norms + tl.where(is_query, 0, 2 * HALF) + place
        first, second = (
            first * scale * tl.load(weight, turned, 1.0),
            second * scale * tl.load(weight + HALF, turned, 1.0),
        )
    if ROTARY:
        angles = rope_table + tl.load(positions + row, row < rows, 0) * 2 * HALF + place
        cosine, sine = tl.load(angles, turned, 1.0), tl.load(angles + HALF, turned, 0.0)
        first, second = first * cosine - second * sine, second * cosine + first * sine
    first, second = first.to(tl.bfloat16), second.to(tl.bfloat16)
    target = queries + row * (HEADS * 2 * HALF) + column
    tl.store(target, first, live & is_query)
    tl.store(target + HALF, second, live & is_query)
    slot = tl.load(slots + row, row < rows, -1).to(tl.int64)
    kept = live & ~is_query & (slot >= 0)
    target = cache + ((slot // _PAGE * 2 * KV_HEADS + head - HEADS) * _PAGE + slot % _PAGE) * 2 * HALF + place
    tl.store(target, first, kept)
    tl.store(target + HALF, second, kept)


@triton.jit(do_not_specialize=["rows", "window"])
def _attend(
    queries: tl.tensor,
    cache: tl.tensor,
    runs: tl.tensor,
    positions: tl.tensor,
    page_lists: tl.tensor,
    pages: tl.tensor,
    lanes: tl.tensor,
    weights: tl.tensor,
    rows: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    CAP: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """One run, kv head and lane. Writes lanes [lane, row, head, SIZE] and weights [lane, row, head, (top, total)]."""
    run, kv_head, lane = runs + 3 * tl.program_id(0), tl.program_id(1), tl.program_id(2)
    count = tl.load(run + 1)
    if count > 0:
        first_row = tl.load(run)
        start, page_list = tl.load(positions + first_row), pages + tl.load(page_lists + first_row)
        token, member = tl.arange(0, _QUERIES) // (HEADS // KV_HEADS), tl.arange(0, _QUERIES) % (HEADS // KV_HEADS)
        head = (first_row + token) * HEADS + kv_head * (HEADS // KV_HEADS) + member
        place, offset = tl.arange(0, PADDED)[None, :], tl.arange(0, _PAGE)
        live = (token < count)[:, None] & (place < SIZE)
        query = tl.load(queries + head[:, None] * SIZE + place, live, 0.0)
        position, end = (start + token)[:, None], start + count

        top, total = tl.full((_QUERIES,), _LOWEST, tl.float32), tl.zeros((_QUERIES,), tl.float32)
        mixed = tl.zeros((_QUERIES, PADDED), tl.float32)
        oldest = tl.maximum(start - window + 1, 0) // _PAGE
        for index in range(oldest + (lane + _LANES - oldest % _LANES) % _LANES, tl.cdiv(end, _PAGE), _LANES):
            page = tl.load(page_list + index).to(tl.int64)
            source = cache + (page * 2 * KV_HEADS + kv_head) * (_PAGE * SIZE) + (offset[:, None] * SIZE + place)
            # The rest of the page holds whatever its last owner left there, which may be NaN.
            written = (offset + index * _PAGE < end)[:, None] & (place < SIZE)
            distance = position - (offset + index * _PAGE)[None, :]
            seen = (distance >= 0) & (distance < window)
            scores = tl.dot(query, tl.trans(tl.load(source, written, 0.0))) * scale
            if CAP is not None:
                scores = CAP - 2 * CAP / (1 + tl.exp(tl.minimum(scores * (2 / CAP), 80.0)))
            scores = tl.where(seen, scores, _LOWEST)
            higher = tl.maximum(top, tl.max(scores, 1))
            shares, kept = tl.where(seen, tl.exp2(scores - higher[:, None]), 0.0), tl.exp2(top - higher)
            values = tl.load(source + KV_HEADS * _PAGE * SIZE, written, 0.0)
            mixed = tl.dot(shares.to(tl.bfloat16), values, mixed * kept[:, None])
            top, total = higher, total * kept + tl.sum(shares, 1)

        head += lane * rows * HEADS
        tl.store(lanes + head[:, None] * SIZE + place, mixed, live)
        tl.store(weights + 2 * head, top, token < count)
        tl.store(weights + 2 * head + 1, total, token < count)


@triton.jit(do_not_specialize=["rows"])
def _merge(
    inputs: tl.tensor,
    adapters: tl.tensor,
    table: tl.tensor,
    shrunk: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ranks: tl.tensor,
    SPAN: tl.constexpr,
    lanes: tl.tensor,
    weights: tl.tensor,
    slots: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """A row that holds no token becomes zeros. Each GROUP of neighbouring columns lies within one head."""
    row, column, own, live = input_tile(adapters, rows, width, SPAN)
    if tl.max(own) >= 0:
        has_token = (own >= 0) & (tl.load(slots + row, row < rows, -1) >= 0)
        head = (tl.program_id(1) * SPAN + tl.arange(0, SPAN // GROUP)[None, :] * GROUP) // SIZE
        weight, used = weights + 2 * (row * HEADS + head), has_token & (head < HEADS)
        top = tl.full(used.shape, _LOWEST, tl.float32)
        for lane in tl.static_range(_LANES):
            top = tl.maximum(top, tl.load(weight + lane * rows * HEADS * 2, used, 0.0))
        total, mixed = tl.zeros(used.shape, tl.float32), tl.zeros((row.shape[0], SPAN // GROUP, GROUP), tl.float32)
        for lane in tl.static_range(_LANES):
            its = weight + lane * rows * HEADS * 2
            kept = tl.exp2(tl.load(its, used, 0.0) - top)
            total += kept * tl.load(its + 1, used, 1.0)
            values = tl.load(lanes + (lane * rows + row) * width + column, live & has_token, 0.0)
            mixed += kept[:, :, None] * values.reshape(mixed.shape)
        merged = (mixed / total[:, :, None]).reshape(live.shape)
        store_inputs(merged, row, column, own, live, inputs, table, shrunk, rows, width, ranks)


def rotate(
    spec: ModelSpec,
    operation: Attention,
    sums: PartialSums,
    squares: torch.Tensor,
    columns: tuple[int, ...],
    tables: BatchTables,
    rope_table: torch.Tensor,
    queries: torch.Tensor,
    cache: torch.Tensor,
    norms: torch.Tensor | None = None,
) -> None:
    """Writes the queries, and puts the keys and values in the layer's cache. `columns` is where each starts.

    `norms` [2, head_size] are the weights of the step's `head_norms`.
    """
    (parts, rows, sums_width), half = sums.parts.shape, spec.head_size // 2
    # A norm needs its whole head, and no other, in one program.
    span, epsilon = (
        (triton.next_power_of_2(half), operation.head_norms[0].epsilon) if operation.head_norms else (half, None)
    )
    grid, *shape = tiling(rows, (spec.heads + 2 * spec.kv_heads) * span, span if operation.head_norms else 512)
    tensors = sums.parts, sums.bias, squares, tables.positions, tables.slots, rope_table, queries, cache, norms
    sizes = operation.rotary, epsilon, span, spec.heads, spec.kv_heads, half, sums.most, squares.shape[1], *shape
    _rotate[grid](*tensors, rows, sums_width, *columns[1:], parts, *sizes, num_warps=8, **NO_FP_FUSION)


def attend(
    spec: ModelSpec,
    operation: Attention,
    queries: torch.Tensor,
    cache: torch.Tensor,
    tables: BatchTables,
    runs: int,
    lanes: torch.Tensor,
    weights: torch.Tensor,
    attended: MatmulInputs,
) -> None:
    """`lanes` and `weights` are float32 buffers, of LANES * rows * heads times head_size and times 2 elements."""
    rows, padded = len(queries), max(16, triton.next_power_of_2(spec.head_size))
    _attend[runs, spec.kv_heads, LANES](
        *(queries, cache, tables.runs, tables.positions, tables.page_lists, tables.pages, lanes, weights),
        *(
            rows,
            operation.window or _NO_WINDOW,
            operation.scale * math.log2(math.e),
            operation.cap and operation.cap * math.log2(math.e),
        ),
        *(spec.heads, spec.kv_heads, spec.head_size, padded),
        num_warps=4 if padded <= 128 else 8,
        num_stages=3 if padded <= 128 else 1,
        **NO_FP_FUSION,
    )
    sizes = spec.heads, spec.head_size, math.gcd(spec.head_size, 8)
    write_inputs(_merge, attended, lanes, weights, tables.slots, *sizes)
