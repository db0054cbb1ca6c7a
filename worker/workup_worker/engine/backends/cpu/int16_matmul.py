"""The NF4 product for AVX2, in 16-bit integers: sums[rows, 64] += inputs[rows, 64] @ block[64, 64].

A block's sums are exact, so every order of summing gives the same bytes. With few rows, the weights are multiplied as
they are decoded. With more rows, the block is decoded once, and Winograd's identity halves the multiplications:

    a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1

That trades the multiplier, of which many AVX2 cores have one, for adders, of which they have three.

    inputs   int16 [64], their float32 scale, and minus their sum of a0 a1 as an int32; 160 bytes a row
    block    as NF4 in matmul.py, but each sixteen bytes of codes have their eight even ones first
"""

import functools
import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .matmul import NF4_BLOCK, NF4_CODES, NF4_VALUES, SUM_ROW, kernel_path, outlined_function, prefetch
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
    read,
    reduce_lanes,
    shuffle,
    write,
)

USE_INT16 = kernel_path() == "avx2"
ROUNDED_ROW = 160
_SCALE, _OWN_SUM = 128, 132
# With these limits, 64 products of an input and a weight fit in 31 bits, and an input plus a weight fits in 15.
_MAX_INPUT, _MAX_WEIGHT = 16_383, 2_047
_TABLE = [int(value) & 0xFFFF for value in np.rint(NF4_VALUES.astype(np.float64) * _MAX_WEIGHT)]
_BYTES, _SHORTS, _INTS, _FLOATS = (ir.VectorType(*each) for each in ((I8, 32), (I16, 16), (I32, 8), (F32, 8)))
# A block's columns are eight vectors, numbered as `_decode` gives them: half 0's four nibbles, then half 1's.
_OFFSETS = [64 * nibble + 32 * half for half in (0, 1) for nibble in range(4)]
# The decoded block is [16][8 vectors][pair p, pair p + 16], and then minus each vector's sum of w0 w1.
_STAGED_STEP, _STAGED_SUMS = 512, 8192
_UNROLL, _LINES = 2, NF4_BLOCK // 64


def _pair_sums(builder: Any, left: Any, right: Any) -> Any:
    return call(builder, "llvm.x86.avx2.pmadd.wd", _INTS, left, right)


@llvm_intrinsic(types.void(types.int64, types.int64))
def round_row(builder: Any, target: Any, source: Any) -> None:
    """Quantises 64 bfloat16 values to int16. If one of them is not finite, the scale is not finite either."""
    parts = [builder.zext(read(builder, ir.VectorType(I16, 8), source, 16 * at), _INTS) for at in range(8)]
    parts = [builder.shl(part, constant(_INTS, 16)) for part in parts]
    sizes = [builder.and_(part, constant(_INTS, 0x7FFFFFFF)) for part in parts]

    def larger(left: Any, right: Any) -> Any:
        return builder.select(builder.icmp_signed(">", left, right), left, right)

    peak = builder.bitcast(reduce_lanes(builder, functools.reduce(larger, sizes), larger), F32)
    factor = broadcast(builder, builder.fdiv(F32(_MAX_INPUT), peak), 8)
    for at, part in enumerate(parts):
        rounded = call(
            builder, "llvm.x86.avx.cvt.ps2dq.256", _INTS, builder.fmul(builder.bitcast(part, _FLOATS), factor)
        )
        write(builder, builder.trunc(rounded, ir.VectorType(I16, 8)), target, 16 * at)
    write(builder, builder.fmul(peak, F32(1 / (_MAX_INPUT * _MAX_WEIGHT))), target, _SCALE)
    # Pair p goes with pair p + 16.
    own = [_pair_sums(builder, *(read(builder, _SHORTS, target, at + far) for far in (0, 64))) for at in (0, 32)]
    write(builder, builder.neg(reduce_lanes(builder, builder.add(*own), builder.add)), target, _OWN_SUM)


class _ProductEmitter:
    def __init__(self, function: Any) -> None:
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        self._sums, self._inputs, self._block, self._ahead, rows = function.args
        many, end = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(rows, many)
        for count in (1, 2):
            switch.add_case(I64(count), case := builder.append_basic_block())
            builder.position_at_end(case)
            for halves in [(0, 1)] if count == 1 else [(0,), (1,)]:
                self._multiply_directly(count, halves)
            builder.branch(end)
        builder.position_at_end(many)
        self._stage()
        each = builder.udiv(builder.add(rows, I64(_LINES - 1)), rows)
        with cgutils.for_range(builder, rows) as loop:
            with cgutils.for_range(builder, each) as lines:
                line = builder.add(builder.mul(loop.index, each), lines.index)
                self._prefetch(builder.select(builder.icmp_signed("<", line, I64(_LINES)), line, I64(0)))
            self._multiply_staged(loop.index)
        builder.branch(end)
        builder.position_at_end(end)
        builder.ret_void()

    def _offset(self, address: Any, index: Any, size: int) -> Any:
        return self._builder.add(address, self._builder.mul(index, I64(size)))

    def _prefetch(self, line: Any) -> None:
        """Cache lines are prefetched between the products. Prefetching a whole block at once would stall the core."""
        prefetch(self._builder, self._offset(self._ahead, line, 64), 0)

    def _accumulator(self, value: Any) -> Any:
        self._builder.store(value, slot := cgutils.alloca_once(self._builder, _INTS))
        return slot

    def _add(self, slot: Any, left: Any, right: Any) -> None:
        builder = self._builder
        builder.store(builder.add(builder.load(slot), _pair_sums(builder, left, right)), slot)

    def _input(self, address: Any, offset: int) -> Any:
        """Broadcasts one pair of inputs to every column."""
        return self._builder.bitcast(broadcast(self._builder, read(self._builder, I32, address, offset), 8), _SHORTS)

    def _decode(self, pair: Any, half: int) -> list[Any]:
        """Returns four vectors, each with a pair of weights for eight columns.

        A weight's two bytes are looked up separately.
        """
        builder = self._builder
        parted = read(builder, _BYTES, self._offset(self._block, pair, 64), 32 * half)
        looked_up = []
        for shift in (0, 4):
            codes = builder.and_(builder.lshr(parted, constant(_BYTES, shift)), constant(_BYTES, 15))
            tables = (ir.Constant(_BYTES, [value >> low & 255 for value in _TABLE] * 2) for low in (0, 8))
            looked_up.append([call(builder, "llvm.x86.avx2.pshuf.b", _BYTES, table, codes) for table in tables])
        woven = [[group + start + i // 2 + 32 * (i % 2) for group in (0, 16) for i in range(16)] for start in (0, 8)]
        return [
            builder.bitcast(shuffle(builder, low, high, lanes), _SHORTS) for lanes in woven for low, high in looked_up
        ]

    def _multiply_directly(self, rows: int, halves: tuple[int, ...]) -> None:
        places = [(row, 4 * half + nibble) for row in range(rows) for half in halves for nibble in range(4)]
        slots = {place: self._accumulator(constant(_INTS, 0)) for place in places}
        if halves[0] == 0:
            for line in range(32, _LINES):
                self._prefetch(I64(line))
        with cgutils.for_range(self._builder, I64(32)) as loop:
            if halves[0] == 0:
                self._prefetch(loop.index)
            inputs = [self._input(self._offset(self._inputs, loop.index, 4), ROUNDED_ROW * row) for row in range(rows)]
            for half in halves:
                for (nibble, weights), row in itertools.product(enumerate(self._decode(loop.index, half)), range(rows)):
                    self._add(slots[row, 4 * half + nibble], inputs[row], weights)
        self._finish(I64(0), slots)

    def _stage(self) -> None:
        builder = self._builder
        self._staged = builder.ptrtoint(cgutils.alloca_once(builder, _INTS, _STAGED_SUMS // 32 + 8), I64)
        for half in (0, 1):
            slots = {4 * half + nibble: self._accumulator(constant(_INTS, 0)) for nibble in range(4)}
            with cgutils.for_range(builder, I64(16)) as loop:
                target = self._offset(self._staged, loop.index, _STAGED_STEP)
                decoded = (self._decode(builder.add(loop.index, I64(more)), half) for more in (0, 16))
                for (vector, slot), near, far in zip(slots.items(), *decoded, strict=True):
                    self._add(slot, near, far)
                    write(builder, near, target, 64 * vector)
                    write(builder, far, target, 64 * vector + 32)
            for vector, slot in slots.items():
                write(builder, builder.neg(builder.load(slot)), self._staged, _STAGED_SUMS + 32 * vector)

    def _multiply_staged(self, row: Any) -> None:
        """One row at a time: the weights are then read by the additions themselves, which saves instructions."""
        builder, inputs = self._builder, self._offset(self._inputs, row, ROUNDED_ROW)
        own = broadcast(builder, read(builder, I32, inputs, _OWN_SUM), 8)
        starts = (read(builder, _INTS, self._staged, _STAGED_SUMS + 32 * vector) for vector in range(8))
        slots = {(0, vector): self._accumulator(builder.add(own, start)) for vector, start in enumerate(starts)}
        with cgutils.for_range(builder, I64(16 // _UNROLL)) as loop:
            left = self._offset(inputs, loop.index, 4 * _UNROLL)
            right = self._offset(self._staged, loop.index, _STAGED_STEP * _UNROLL)
            for pair in range(_UNROLL):
                first, second = (self._input(left, 4 * pair + far) for far in (0, 64))
                for (_, vector), slot in slots.items():
                    near, far = (
                        read(builder, _SHORTS, right, _STAGED_STEP * pair + 64 * vector + at) for at in (0, 32)
                    )
                    self._add(slot, builder.add(first, far), builder.add(second, near))
        self._finish(row, slots)

    def _finish(self, first: Any, slots: dict[tuple[int, int], Any]) -> None:
        builder = self._builder
        sums, inputs = self._offset(self._sums, first, SUM_ROW), self._offset(self._inputs, first, ROUNDED_ROW)
        rows = range(1 + max(slots)[0])
        of_rows = [broadcast(builder, read(builder, F32, inputs, ROUNDED_ROW * row + _SCALE), 8) for row in rows]
        for (row, vector), slot in slots.items():
            of_columns = read(builder, _FLOATS, self._block, NF4_CODES + _OFFSETS[vector])
            value, place = (
                builder.fmul(builder.sitofp(builder.load(slot), _FLOATS), of_columns),
                SUM_ROW * row + _OFFSETS[vector],
            )
            write(
                builder,
                fused_multiply_add(builder, value, of_rows[row], read(builder, _FLOATS, sums, place)),
                sums,
                place,
            )


# `add_rounded(sums, inputs, block, ahead, rows)`. Block `ahead` is prefetched.
add_rounded = outlined_function("rounded", 5, _ProductEmitter)
