"""The one inner loop under every matrix product: sums[rows, 64] += inputs[rows, depth <= 64] @ block[depth, 64].

Output columns lie across the lanes, so each output is summed alone and in order of depth, whatever the number of
rows or threads. That is what makes the runner invariant.

    sums     float32, 256 bytes a row
    inputs   bfloat16, 128 bytes a row
    dense    bfloat16 [depth / 2][64 columns][2]
    narrow   bfloat16 [depth / 2][16 columns][2]
    nf4      uint16 [32][16 columns][2], where nibble n is the code of column 16 n + c; then 64 float32 scales
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from .vectors import F32, I8, I16, I32, I64, call, constant, fused, instruction, pick, pointer, read, spread, write

SUM_ROW, INPUT_ROW = 256, 128
DENSE_BLOCK, NARROW_BLOCK, NF4_CODES, NF4_BLOCK = 8192, 2048, 2048, 2304
# Six rows of four vectors fill the 32 registers of AVX-512.
_ROWS = 6

# The sixteen NormalFloat values of the QLoRA paper, as bitsandbytes has them.
NF4_VALUES = np.array(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
        *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
        *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ],
    np.float32,
)
_TABLE = [(int(bits) + 0x8000) >> 16 for bits in NF4_VALUES.view(np.uint32)]
_SUMS, _PAIRS, _HALVES = ir.VectorType(F32, 16), ir.VectorType(I32, 16), ir.VectorType(I16, 32)


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOATS = ir.VectorType(_BFloat(), 32)


@functools.cache
def kernel_path() -> str:
    """The instructions that Numba compiles for: this CPU's, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES say less."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    known = (name for name in ("avx512bf16", "avx512bw", "avx2") if f"+{name}" in features.split(","))
    return next(known, f"generic-{triple.split('-')[0]}")


def _look_up_bytes(builder: Any, table: list[int], codes: Any) -> Any:
    if kernel_path() == "avx2":
        return call(builder, "llvm.x86.avx2.pshuf.b", codes.type, ir.Constant(codes.type, table * 2), codes)
    sixteen = ir.VectorType(I8, 16)
    parts = [pick(builder, codes, codes, range(start, start + 16)) for start in (0, 16)]
    found = []
    for part in parts:
        # LLVM knows this pattern, and makes one table instruction of it.
        values = ir.Constant(sixteen, None)
        for lane in map(I32, range(16)):
            value = builder.extract_element(ir.Constant(sixteen, table), builder.extract_element(part, lane))
            values = builder.insert_element(values, value, lane)
        found.append(values)
    return pick(builder, found[0], found[1], range(32))


def _decode(builder: Any, words: Any, nibble: int) -> Any:
    """One nibble of each of 32 words, as the bfloat16 value that it stands for."""
    codes = builder.lshr(words, constant(_HALVES, 4 * nibble))
    if kernel_path().startswith("avx512"):
        # The instruction reads five bits. With the table twice over, the fifth needs no mask.
        return call(builder, "llvm.x86.avx512.permvar.hi.512", _HALVES, ir.Constant(_HALVES, _TABLE * 2), codes)
    codes = builder.trunc(builder.and_(codes, constant(_HALVES, 15)), ir.VectorType(I8, 32))
    low = _look_up_bytes(builder, [value & 255 for value in _TABLE], codes)
    high = _look_up_bytes(builder, [value >> 8 for value in _TABLE], codes)
    return builder.bitcast(pick(builder, low, high, [i // 2 + 32 * (i % 2) for i in range(64)]), _HALVES)


def _add_products(builder: Any, sums: list[list[Any]], inputs: list[Any], weights: list[Any]) -> None:
    """sums[row][v] += inputs[row] . weights[v], where each lane of an operand is a pair of bfloat16."""
    if kernel_path() == "avx512bf16":
        for row, pair in zip(sums, inputs, strict=True):
            left = builder.bitcast(spread(builder, pair, 16), _BFLOATS)
            for slot, weight in zip(row, weights, strict=True):
                operands = builder.load(slot), left, builder.bitcast(weight, _BFLOATS)
                builder.store(call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _SUMS, *operands), slot)
        return
    for widen, operand in ((builder.shl, 16), (builder.and_, -65536)):
        pairs = [spread(builder, pair, 16) for pair in inputs] + [builder.bitcast(each, _PAIRS) for each in weights]
        values = [builder.bitcast(widen(each, constant(_PAIRS, operand)), _SUMS) for each in pairs]
        for row, left in zip(sums, values, strict=False):
            for slot, right in zip(row, values[len(inputs) :], strict=True):
                builder.store(fused(builder, left, right, builder.load(slot)), slot)


def _prefetch(builder: Any, address: Any, offset: int) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, I8, address, offset), I32(0), I32(3), I32(1))


def _emit_rows(builder: Any, form: str, rows: int, sums: Any, inputs: Any, block: Any, ahead: Any, pairs: Any) -> None:
    vectors = 1 if form == "narrow" else 4
    stride = 256 if form == "dense" else 64
    # With narrower registers the columns are taken in several passes, so that the sums still stay in them.
    width = vectors if kernel_path().startswith("avx512") or rows == 1 else min(vectors, 2 if rows <= 3 else 1)
    for columns in (range(first, first + width) for first in range(0, vectors, width)):
        partial = [[cgutils.alloca_once(builder, _SUMS) for _ in columns] for _ in range(rows)]
        for slot in (slot for row in partial for slot in row):
            builder.store(constant(_SUMS, 0.0), slot)
        with cgutils.for_range(builder, pairs) as loop:
            at, soon = (builder.add(start, builder.mul(loop.index, I64(stride))) for start in (block, ahead))
            if form == "nf4":
                words = read(builder, _HALVES, at)
                weights = [_decode(builder, words, column) for column in columns]
                _prefetch(builder, soon, 0)
            else:
                weights = [read(builder, _HALVES, at, 64 * column) for column in columns]
                for column in columns:
                    _prefetch(builder, soon, 64 * column)
            depth = builder.add(inputs, builder.mul(loop.index, I64(4)))
            _add_products(builder, partial, [read(builder, I32, depth, INPUT_ROW * r) for r in range(rows)], weights)
        for index, column in enumerate(columns):
            if form == "nf4":
                _prefetch(builder, ahead, NF4_CODES + 64 * column)
            scale = read(builder, _SUMS, block, NF4_CODES + 64 * column) if form == "nf4" else None
            for row in range(rows):
                offset = SUM_ROW * row + 64 * column
                before, value = read(builder, _SUMS, sums, offset), builder.load(partial[row][index])
                after = builder.fadd(value, before) if scale is None else fused(builder, value, scale, before)
                write(builder, after, sums, offset)


def _define(module: Any, form: str) -> Any:
    """The product as a function of its own, so that it is compiled once however many kernels call it."""
    function = cgutils.get_or_insert_function(module, ir.FunctionType(ir.VoidType(), [I64] * 6), f"workup_{form}")
    if not function.is_declaration:
        return function
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    sums, inputs, block, ahead, rows, pairs = function.args
    with cgutils.for_range_slice(builder, I64(0), rows, I64(_ROWS)) as (first, _):
        places = [builder.add(at, builder.mul(first, I64(size))) for at, size in ((sums, SUM_ROW), (inputs, INPUT_ROW))]
        cases = {count: function.append_basic_block() for count in range(1, _ROWS + 1)}
        end = function.append_basic_block()
        switch = builder.switch(builder.sub(rows, first), cases[_ROWS])
        for count, case in cases.items():
            switch.add_case(I64(count), case)
            builder.position_at_end(case)
            _emit_rows(builder, form, count, places[0], places[1], block, ahead, pairs)
            builder.branch(end)
        builder.position_at_end(end)
    builder.ret_void()
    return function


def _product(form: str) -> Any:
    """`product(sums, inputs, block, ahead, rows, pairs)`. The depth is twice `pairs`; block `ahead` is prefetched."""

    def emit(builder: Any, *values: Any) -> None:
        builder.call(_define(builder.module, form), values)

    return instruction(types.void(*[types.int64] * 6))(emit)


add_dense, add_narrow, add_nf4 = _product("dense"), _product("narrow"), _product("nf4")
