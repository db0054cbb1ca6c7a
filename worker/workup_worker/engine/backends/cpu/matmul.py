"""The one inner loop under every matrix product: sums[rows, 64] += inputs[rows, depth <= 64] @ block[depth, 64].

Output columns lie across the SIMD lanes, so each output is summed by itself and in order of depth, whatever the number
of rows or threads. That makes the runner batch-invariant. With only AVX2, NF4 products are in int16_matmul.py.

    sums     float32, 256 bytes a row
    inputs   bfloat16, 128 bytes a row
    dense    bfloat16 [depth / 2][64 columns][2]
    narrow   bfloat16 [depth / 2][16 columns][2]
    nf4      uint16 [32][16 columns][2], where nibble n is the code of column 16 n + c; then 64 float32 scales
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from .vectors import (
    F32,
    I8,
    I16,
    I32,
    I64,
    broadcast,
    call,
    constant,
    fused_multiply_add,
    llvm_intrinsic,
    pointer,
    read,
    shuffle,
    write,
)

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
    """Names the instruction set that Numba compiles for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can restrict it."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    known = (name for name in ("avx512bf16", "avx512bw", "avx2") if f"+{name}" in features.split(","))
    return next(known, f"generic-{triple.split('-')[0]}")


def _look_up_bytes(builder: Any, table: list[int], codes: Any) -> Any:
    sixteen = ir.VectorType(I8, 16)
    parts = [shuffle(builder, codes, codes, range(start, start + 16)) for start in (0, 16)]
    found = []
    for part in parts:
        # LLVM recognises this pattern, and compiles it to one table-lookup instruction.
        values = ir.Constant(sixteen, None)
        for lane in map(I32, range(16)):
            value = builder.extract_element(ir.Constant(sixteen, table), builder.extract_element(part, lane))
            values = builder.insert_element(values, value, lane)
        found.append(values)
    return shuffle(builder, found[0], found[1], range(32))


def _decode(builder: Any, words: Any, nibble: int) -> Any:
    """One nibble of each of 32 words, as the bfloat16 value that it stands for."""
    if kernel_path().startswith("avx512"):
        codes = builder.lshr(words, constant(_HALVES, 4 * nibble))
        # The instruction reads five bits. The table is repeated, so the fifth bit needs no mask.
        return call(builder, "llvm.x86.avx512.permvar.hi.512", _HALVES, ir.Constant(_HALVES, _TABLE * 2), codes)
    # A table instruction takes sixteen bytes. Nibbles 0 and 2 share their look-ups, as do 1 and 3.
    packed, parts = builder.bitcast(words, ir.VectorType(I8, 64)), []
    woven = [group + 8 * (nibble // 2) + i // 2 + 32 * (i % 2) for group in (0, 16) for i in range(16)]
    for start in (0, 32):
        parted = shuffle(builder, packed, packed, [start + (i & 16) + 2 * (i % 8) + i // 8 % 2 for i in range(32)])
        codes = builder.and_(builder.lshr(parted, constant(parted.type, 4 * (nibble % 2))), constant(parted.type, 15))
        low = _look_up_bytes(builder, [value & 255 for value in _TABLE], codes)
        high = _look_up_bytes(builder, [value >> 8 for value in _TABLE], codes)
        parts.append(shuffle(builder, low, high, woven))
    return builder.bitcast(shuffle(builder, parts[0], parts[1], range(64)), _HALVES)


def _widen(builder: Any, pairs: Any) -> list[Any]:
    """Sixteen pairs of bfloat16 as two float32 vectors: the first of each pair, and the second."""
    words = builder.bitcast(pairs, _PAIRS)
    halves = builder.shl(words, constant(_PAIRS, 16)), builder.and_(words, constant(_PAIRS, -65536))
    return [builder.bitcast(half, _SUMS) for half in halves]


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    if left.type == _SUMS:
        return fused_multiply_add(builder, left, right, addend)
    operands = (builder.bitcast(each, _BFLOATS) for each in (left, right))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _SUMS, addend, *operands)


def prefetch(builder: Any, address: Any, offset: int) -> None:
    """Prefetches into the L2 cache, which can wait for more lines at once than the L1 cache."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, I8, address, offset), I32(0), I32(2), I32(1))


class _ProductEmitter:
    """Emits the inner loop. Without AVX512-BF16, the operands must first be widened to float32.

    With few rows, they are widened as they are used. With more rows, the block is widened once for all of them. Both
    ways compute the same sums in the same order.
    """

    def __init__(self, function: Any, form: str) -> None:
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        self._sums, self._inputs, self._block, self._ahead, self._rows, self._pairs = function.args
        self._form, self._vectors = form, 1 if form == "narrow" else 4
        self._pair_bytes = 256 if form == "dense" else 64
        if kernel_path() == "avx512bf16":
            self._emit_groups(_ROWS, staged=False)
        else:
            self._wide_block, self._wide_inputs = self._buffer(64 * SUM_ROW), self._buffer(_ROWS * SUM_ROW)
            few = 4 if kernel_path().startswith("avx") else 2
            with builder.if_else(builder.icmp_signed("<=", self._rows, I64(few))) as (direct, staged):
                with direct:
                    self._emit_groups(few, staged=False)
                with staged:
                    self._widen_block()
                    self._emit_groups(_ROWS, staged=True)
        builder.ret_void()

    def _buffer(self, size: int) -> Any:
        return self._builder.ptrtoint(cgutils.alloca_once(self._builder, _SUMS, size // 64), I64)

    def _offset(self, address: Any, index: Any, size: int) -> Any:
        return self._builder.add(address, self._builder.mul(index, I64(size)))

    def _prefetch(self, pair: Any, columns: range) -> None:
        """Prefetches between the products. If it were done while a block is widened, it would not overlap with them."""
        for column in range(1) if self._form == "nf4" else columns:
            prefetch(self._builder, self._offset(self._ahead, pair, self._pair_bytes), 64 * column)

    def _weights(self, pair: Any, columns: range) -> list[Any]:
        builder, at = self._builder, self._offset(self._block, pair, self._pair_bytes)
        if self._form == "nf4":
            words = read(builder, _HALVES, at)
            return [_decode(builder, words, column) for column in columns]
        return [read(builder, _HALVES, at, 64 * column) for column in columns]

    def _widen_block(self) -> None:
        with cgutils.for_range(self._builder, self._pairs) as loop:
            target = self._offset(self._wide_block, loop.index, 2 * SUM_ROW)
            for column, weights in enumerate(self._weights(loop.index, range(self._vectors))):
                for half, values in enumerate(_widen(self._builder, weights)):
                    write(self._builder, values, target, SUM_ROW * half + 64 * column)

    def _widen_inputs(self, inputs: Any, rows: int) -> None:
        """Each row becomes the first of its 32 pairs, then the second."""
        for row, part in itertools.product(range(rows), (0, 64)):
            pairs = read(self._builder, _PAIRS, inputs, INPUT_ROW * row + part)
            for half, values in enumerate(_widen(self._builder, pairs)):
                write(self._builder, values, self._wide_inputs, SUM_ROW * row + 128 * half + part)

    def _terms(self, inputs: Any, pair: Any, rows: int, columns: range, staged: bool) -> Iterator[tuple[Any, Any]]:
        """Yields the terms for one pair of the depth, in order: an operand for each row and for each column vector."""
        builder = self._builder
        if staged:
            left, right = self._offset(self._wide_inputs, pair, 4), self._offset(self._wide_block, pair, 2 * SUM_ROW)
            for half in (0, 1):
                yield (
                    [broadcast(builder, read(builder, F32, left, SUM_ROW * r + 128 * half), 16) for r in range(rows)],
                    [read(builder, _SUMS, right, SUM_ROW * half + 64 * column) for column in columns],
                )
            return
        weights, depth = self._weights(pair, columns), self._offset(inputs, pair, 4)
        values = [broadcast(builder, read(builder, I32, depth, INPUT_ROW * row), 16) for row in range(rows)]
        if kernel_path() == "avx512bf16":
            yield values, weights
            return
        for half in (0, 1):
            yield [_widen(builder, each)[half] for each in values], [_widen(builder, each)[half] for each in weights]

    def _emit_groups(self, most: int, staged: bool) -> None:
        builder = self._builder
        with cgutils.for_range_slice(builder, I64(0), self._rows, I64(most)) as (first, _):
            sums, inputs = self._offset(self._sums, first, SUM_ROW), self._offset(self._inputs, first, INPUT_ROW)
            cases = {count: builder.append_basic_block() for count in range(1, most + 1)}
            end = builder.append_basic_block()
            switch = builder.switch(builder.sub(self._rows, first), cases[most])
            for rows, case in cases.items():
                switch.add_case(I64(rows), case)
                builder.position_at_end(case)
                if staged:
                    self._widen_inputs(inputs, rows)
                # With narrower registers the columns are taken in several passes, so that the sums stay in them.
                passes = 1 if kernel_path().startswith("avx512") or rows == 1 else self._vectors
                for start in range(passes):
                    self._emit_rows(sums, inputs, rows, range(start, self._vectors, passes), staged)
                builder.branch(end)
            builder.position_at_end(end)

    def _emit_rows(self, sums: Any, inputs: Any, rows: int, columns: range, staged: bool) -> None:
        builder = self._builder
        partial = [[cgutils.alloca_once(builder, _SUMS) for _ in columns] for _ in range(rows)]
        for slot in itertools.chain(*partial):
            builder.store(constant(_SUMS, 0.0), slot)
        with cgutils.for_range(builder, self._pairs) as loop:
            self._prefetch(loop.index, columns)
            for lefts, rights in self._terms(inputs, loop.index, rows, columns, staged):
                for slots, left in zip(partial, lefts, strict=True):
                    for slot, right in zip(slots, rights, strict=True):
                        builder.store(_multiply_add(builder, left, right, builder.load(slot)), slot)
        for index, column in enumerate(columns):
            scale = None
            if self._form == "nf4":
                prefetch(builder, self._ahead, NF4_CODES + 64 * column)
                scale = read(builder, _SUMS, self._block, NF4_CODES + 64 * column)
            for row in range(rows):
                offset = SUM_ROW * row + 64 * column
                before, value = read(builder, _SUMS, sums, offset), builder.load(partial[row][index])
                after = (
                    builder.fadd(value, before) if scale is None else fused_multiply_add(builder, value, scale, before)
                )
                write(builder, after, sums, offset)


def outlined_function(name: str, arguments: int, emit_body: Callable[[Any], object]) -> Any:
    """Emits a separate function with integer arguments, so that it is compiled once however many kernels call it."""

    def emit(builder: Any, *values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I64] * arguments)
        function = cgutils.get_or_insert_function(builder.module, kind, f"workup_{name}")
        if function.is_declaration:
            function.linkage = "linkonce_odr"
            function.attributes.add("noinline")
            emit_body(function)
        builder.call(function, values)

    return llvm_intrinsic(types.void(*[types.int64] * arguments))(emit)


# `add_FORM(sums, inputs, block, ahead, rows, pairs)`. The depth is twice `pairs`, and block `ahead` is prefetched.
add_dense, add_narrow, add_nf4 = (
    outlined_function(form, 6, functools.partial(_ProductEmitter, form=form)) for form in ("dense", "narrow", "nf4")
)
