"""A matmul's result, which the kernel that reads it completes.

With few rows, the result is left as partial sums, which are added in order. An RMS norm's scale is one number for each
row, so it can be applied after the matmul. No kernel then needs a whole row of the residual stream, and a row can be
spread over several programs.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

# Every kernel's module imports this one.
if triton.knobs.runtime.interpret:
    from . import interpreter  # noqa: F401

# Every launch passes these options. With fused multiply-adds, rounding would depend on how each compiled variant
# happened to pair the operations.
NO_FP_FUSION = {"enable_fp_fusion": False}


class PartialSums(NamedTuple):
    # Float32 [parts, rows, width].
    parts: torch.Tensor
    # The most parts that this layer ever has. One compiled kernel serves any number up to it.
    most: int
    # Float32 [width], still to be added.
    bias: torch.Tensor | None = None


@triton.jit
def norm_scale(squares: tl.tensor, row: tl.tensor, live: tl.tensor, SQUARES: tl.constexpr) -> tl.tensor:
    """For `row` [rows, 1]. A row's SQUARES numbers add up to its mean square plus the norm's epsilon."""
    shares = tl.load(squares + row * SQUARES + tl.arange(0, SQUARES)[None, :], live, 1.0)
    return tl.rsqrt(tl.sum(shares, 1))[:, None]


@triton.jit
def read_sums(
    sums: tl.tensor,
    bias: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    live: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    parts: tl.tensor,
    MOST: tl.constexpr,
) -> tl.tensor:
    first = sums + row * width + column
    total = tl.load(first, live & (parts > 0), 0.0)
    for part in tl.static_range(1, MOST):
        total += tl.load(first + part * rows * width, live & (part < parts), 0.0)
    if scale is not None:
        total *= scale
    if bias is not None:
        total += tl.load(bias + column, live, 0.0)
    return total
