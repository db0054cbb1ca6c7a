"""The layout of NF4 codes in the device's memory, and how a kernel turns them into bfloat16.

Codes are stored in panels of 128 outputs by 64 inputs, one after another along the inputs. A byte holds the codes of
inputs `k` and `k + 32`. Within 16 outputs, the bytes are in the order in which the tensor cores' threads hold them, so
a thread reads its share in one load and passes none of it to another thread.
"""

import torch
import triton
import triton.language as tl

from workup_worker.engine.models.weights import NF4_BLOCK, NF4_VALUES, nf4_pairs

PANEL = 128
# Three ways to look a code up, with the same result. The first two permute the bytes of the sixteen values, which are
# held in registers or written as constants. ptxas loads a constant again before each use. The last reads a table of
# pairs from the L1 cache.
LOOKUPS = ("registers", "constants", "table")
_PANEL = tl.constexpr(PANEL)


def pack_codes(values: torch.Tensor) -> torch.Tensor:
    """Takes a `Matrix`'s bytes, padded to whole panels of outputs."""
    codes = torch.stack((values >> 4, values & 15), -1).view(len(values), -1, 2, NF4_BLOCK // 2)
    paired = codes[:, :, 0] << 4 | codes[:, :, 1]
    # Outputs are (panel, sixteen, half, thread's row) and inputs are (block, eight, thread's column, pair).
    split = paired.view(-1, PANEL // 16, 2, 8, paired.shape[1], 4, 4, 2)
    return split.permute(0, 4, 1, 3, 6, 5, 2, 7).flatten()


def pack_scales(scales: torch.Tensor) -> torch.Tensor:
    return scales.view(-1, PANEL, scales.shape[1]).mT.flatten()


def _planes() -> torch.Tensor:
    """Int32 [2, 4]: the low bytes of the sixteen values in bfloat16, and then their high bytes."""
    return torch.tensor(NF4_VALUES).bfloat16().view(torch.uint8).view(16, 2).T.contiguous().view(torch.int32)


def lookup_table(device: torch.device) -> torch.Tensor:
    """Int32: a pair of values for each byte of codes, and then every other word of the planes, 32 times each."""
    words = _planes()[:, ::2].flatten().repeat_interleave(32)
    return torch.cat([nf4_pairs().bfloat16().view(torch.int32).flatten(), words]).to(device)


def _permutes(in_registers: bool) -> str:
    """PTX from four bytes in $4 to their high codes' values in $0 and $1, and their low codes' in $2 and $3.

    `prmt` picks four bytes out of eight. So the low and the high byte of a value are each looked up twice, by the
    code's lower three bits, and its top bit chooses between the two answers.
    """
    words = [[hex(word) for word in plane] for plane in _planes().view(torch.uint32).tolist()]
    if in_registers:
        # An instruction can hold one of its two words. Triton passes each of the others four times, once for each byte.
        words[0][::2], words[1][::2] = ("$5", "$9"), ("$13", "$17")
    lines = [
        ".reg .b32 index, choice, below, above, low, high;",
        "and.b32 index, $4, 0x77777777;",
        "shr.u32 choice, $4, 1;",
        "lop3.b32 choice, choice, 0x44444444, 0x32103210, 0xea;",
    ]
    for half in range(2):
        if half:
            lines += ["shr.u32 index, index, 16;", "shr.u32 choice, choice, 16;"]
        for byte, plane in zip(("low", "high"), words, strict=True):
            lines += [
                f"prmt.b32 below, {plane[0]}, {plane[1]}, index;",
                f"prmt.b32 above, {plane[2]}, {plane[3]}, index;",
                f"prmt.b32 {byte}, below, above, choice;",
            ]
        lines += [f"prmt.b32 ${half}, low, high, 0x7351;", f"prmt.b32 ${2 + half}, low, high, 0x6240;"]
    return "\n".join(["{", *lines, "}"])


_FROM_REGISTERS, _FROM_CONSTANTS = tl.constexpr(_permutes(True)), tl.constexpr(_permutes(False))
_OPERANDS = tl.constexpr("=r,=r,=r,=r" + ",r" * 17)


@triton.jit
def prepare(table: tl.tensor, LOOKUP: tl.constexpr) -> tl.tensor:
    """Returns the `lookup` argument of `dequantise`. Call it once, before the loop."""
    if LOOKUP == "registers":
        # Each thread reads a copy of its own. ptxas would keep a shared one in a register that `prmt` cannot read.
        own = table + 256 + tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], tl.int32, is_pure=True, pack=1)
        lookup = tl.load(own), tl.load(own + 32), tl.load(own + 64), tl.load(own + 96)
    else:
        lookup = table
    return lookup


@triton.jit
def _in_order(values: tl.tensor, COLUMNS: tl.constexpr, BLOCKS: tl.constexpr) -> tl.tensor:
    split = values.reshape(BLOCKS, COLUMNS // 16, 8, 4, 4, 2, 2)
    return split.permute(1, 5, 2, 0, 4, 3, 6).reshape(COLUMNS, BLOCKS, 32)


@triton.jit
def dequantise(
    codes: tl.tensor,
    scales: tl.tensor,
    lookup: tl.tensor,
    COLUMNS: tl.constexpr,
    BLOCKS: tl.constexpr,
    LOOKUP: tl.constexpr,
) -> tl.tensor:
    """Each block's first and last 32 inputs, [COLUMNS, BLOCKS, 32]. The pointers are to the tile's part of a panel."""
    block = tl.arange(0, BLOCKS)
    packed = tl.load(codes + block[:, None] * (_PANEL * 32) + tl.arange(0, COLUMNS * 32)[None, :])
    if LOOKUP == "registers":
        operands = [packed, lookup[0], lookup[1], lookup[2], lookup[3]]
        first, last = tl.inline_asm_elementwise(
            _FROM_REGISTERS, _OPERANDS, operands, dtype=(tl.bfloat16, tl.bfloat16), is_pure=True, pack=4
        )
    elif LOOKUP == "constants":
        first, last = tl.inline_asm_elementwise(
            _FROM_CONSTANTS, "=r,=r,=r,=r,r", [packed], dtype=(tl.bfloat16, tl.bfloat16), is_pure=True, pack=4
        )
    else:
        both = tl.load(lookup + packed.to(tl.int32))
        first = both.to(tl.int16).to(tl.bfloat16, bitcast=True)
        last = (both >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)
    scale = tl.load(scales + block[None, :] * _PANEL + tl.arange(0, COLUMNS)[:, None]).to(tl.bfloat16)[:, :, None]
    return _in_order(first, COLUMNS, BLOCKS) * scale, _in_order(last, COLUMNS, BLOCKS) * scale
