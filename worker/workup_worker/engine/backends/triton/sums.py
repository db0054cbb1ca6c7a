"""A matmul's result. With few rows it is left in parts, which the kernel that reads it adds in order."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

# Every kernel's module imports this one.
if triton.knobs.runtime.interpret:
    from . import interpreter  # noqa: F401

# Every launch passes these. Fused multiplies would round as each compiled variant happened to pair them.
EXACT = {"enable_fp_fusion": False}


class Sums(NamedTuple):
    # Float32 [parts, rows, width].
    parts: torch.Tensor
    # The most parts that this layer ever has. One compiled kernel serves any number up to it.
    most: int


@triton.jit
def add_parts(first: tl.tensor, live: tl.tensor, stride: tl.tensor, parts: tl.tensor, MOST: tl.constexpr) -> tl.tensor:
    total = tl.load(first, live & (parts > 0), 0.0)
    for part in tl.static_range(1, MOST):
        total += tl.load(first + part * stride, live & (part < parts), 0.0)
    return total
