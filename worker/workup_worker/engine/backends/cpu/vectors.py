"""The kernels' primitives: raw memory access, and vectors of 64 float32 lanes that LLVM fits to any CPU.

Nothing here lets LLVM reorder a sum, so a result depends on the operands alone.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 64
I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, WORDS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

# Kernels allocate nothing and are called only by other kernels. Saying so halves the time to compile them.
kernel = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


class VectorType(types.Type):
    pass


vector = VectorType("vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def llvm_intrinsic(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function of (builder, *values), which emits LLVM code, callable from a kernel."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            result = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value() if result is None else result

        def typer(_: Any, *given: Any) -> Any:
            return signature.return_type(types.StarArgTuple(signature.args)), lower

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


def call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def read(builder: Any, kind: Any, address: Any, offset: int = 0) -> Any:
    return builder.load(pointer(builder, kind, address, offset), align=2)


def write(builder: Any, value: Any, address: Any, offset: int = 0) -> None:
    builder.store(value, pointer(builder, value.type, address, offset), align=2)


def pointer(builder: Any, kind: Any, address: Any, offset: int = 0) -> Any:
    byte = builder.gep(builder.inttoptr(address, I8.as_pointer()), [I64(offset)])
    return builder.bitcast(byte, kind.as_pointer())


def constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return shuffle(builder, one, one, [0] * lanes)


def fused_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{left.type.count}f32", left.type, left, right, addend)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def reduce_lanes(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        value = combine(
            shuffle(builder, value, value, range(half)), shuffle(builder, value, value, range(half, 2 * half))
        )
    return builder.extract_element(value, I32(0))


def _define_operator(function: Any, opcode: str) -> None:
    type_callable(function)(lambda _: lambda left, right: vector if left == right == vector else None)
    lower_builtin(function, vector, vector)(lambda _, builder, __, values: getattr(builder, opcode)(*values))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _array_of(item: Any, kind: Any) -> Any:
    return llvm_intrinsic(types.CPointer(item)(types.int64))(lambda builder, address: pointer(builder, kind, address))


float32_array = _array_of(types.float32, F32)
uint16_array = _array_of(types.uint16, I16)
int64_array = _array_of(types.int64, I64)


def record_reader(dtype: np.dtype[Any]) -> Any:
    """`reader(address, i)` is record i of the table at that address."""

    def locate(builder: Any, address: Any, index: Any) -> Any:
        return pointer(builder, ir.ArrayType(I8, dtype.itemsize), builder.add(address, builder.mul(index, size)))

    size = I64(dtype.itemsize)
    return llvm_intrinsic(numba.from_dtype(dtype)(types.int64, types.int64))(locate)


@llvm_intrinsic(vector(types.int64))
def load(builder: Any, address: Any) -> Any:
    return read(builder, FLOATS, address)


@llvm_intrinsic(types.void(types.int64, vector))
def store(builder: Any, address: Any, value: Any) -> None:
    write(builder, value, address)


def _round(builder: Any, value: Any, same: Callable[[int], Any]) -> Any:
    """float32 to bfloat16, to nearest even, in the low half of each word."""
    bits = builder.bitcast(value, same(0).type)
    odd = builder.and_(builder.lshr(bits, same(16)), same(1))
    return builder.lshr(builder.add(builder.add(bits, same(0x7FFF)), odd), same(16))


@llvm_intrinsic(types.void(types.int64, vector))
def store_bf16(builder: Any, address: Any, value: Any) -> None:
    rounded = _round(builder, value, lambda number: constant(WORDS, number))
    write(builder, builder.trunc(rounded, ir.VectorType(I16, LANES)), address)


@llvm_intrinsic(types.uint16(types.float32))
def to_bf16(builder: Any, value: Any) -> Any:
    return builder.trunc(_round(builder, value, I32), I16)


@llvm_intrinsic(vector(types.float32))
def splat(builder: Any, value: Any) -> Any:
    return broadcast(builder, value, LANES)


@llvm_intrinsic(types.float32(vector))
def reduce_sum(builder: Any, value: Any) -> Any:
    return reduce_lanes(builder, value, builder.fadd)


@llvm_intrinsic(types.float32(vector))
def reduce_max(builder: Any, value: Any) -> Any:
    return reduce_lanes(builder, value, lambda left, right: _larger(builder, left, right))


@llvm_intrinsic(vector(vector, types.int32, types.int32, types.float32))
def mask_lanes(builder: Any, value: Any, first: Any, last: Any, other: Any) -> Any:
    """Keeps the lanes from `first` to `last`, and sets the rest to `other`."""
    lane = ir.Constant(WORDS, list(range(LANES)))
    after = builder.icmp_signed(">=", lane, broadcast(builder, first, LANES))
    before = builder.icmp_signed("<=", lane, broadcast(builder, last, LANES))
    return builder.select(builder.and_(after, before), value, broadcast(builder, other, LANES))


@llvm_intrinsic(vector(vector))
def exp2(builder: Any, value: Any) -> Any:
    """2 to the power of each lane, within 4 parts in a million, and exactly 1 at 0. Exponents are clamped to ±100."""
    low, high, shift = (constant(FLOATS, number) for number in (-100.0, 100.0, 1.5 * 2**23))
    value = _larger(builder, low, value)
    value = builder.select(builder.fcmp_ordered("<", high, value), high, value)
    # Adding 1.5 * 2**23 leaves the nearest integer in the low bits.
    shifted = builder.fadd(value, shift)
    fraction = builder.fsub(value, builder.fsub(shifted, shift))
    terms = [constant(FLOATS, math.log(2) ** power / math.factorial(power)) for power in range(6)]
    result = terms.pop()
    while terms:
        result = fused_multiply_add(builder, result, fraction, terms.pop())
    exponent = builder.shl(builder.bitcast(shifted, WORDS), constant(WORDS, 23))
    return builder.bitcast(builder.add(builder.bitcast(result, WORDS), exponent), FLOATS)
