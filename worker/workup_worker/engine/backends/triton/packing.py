"""Stacks an operation's linear layers into one, in the layout that the kernels read."""

from dataclasses import dataclass
from itertools import accumulate

import torch

from workup_worker.engine.models import NF4_BLOCK, Matrix

from .nf4 import PANEL, pack_codes, pack_scales

# A sum is split so that a step of few rows still has about this many programs: several for each multiprocessor.
_PROGRAMS = 512
_MAX_SPLITS = 8
# The fewest inputs that are worth a split of their own.
_SPLIT_INPUTS = 512


@dataclass(frozen=True)
class PackedLayer:
    # Packed codes with their scales, or bfloat16 [outputs, inputs] with none.
    values: torch.Tensor
    scales: torch.Tensor | None
    bias: torch.Tensor | None
    # Where each of up to three stacked layers' outputs begin. Each is padded to whole panels.
    columns: tuple[int, ...]
    outputs: int
    inputs: int

    @property
    def splits(self) -> int:
        """A row's sum is split into this many partial sums (split-K), added in order.

        Only the shape decides the number.
        """
        return max(1, min(_PROGRAMS // (self.outputs // NF4_BLOCK), self.inputs // _SPLIT_INPUTS, _MAX_SPLITS))

    @property
    def alignment(self) -> int:
        """Each split has a multiple of this many inputs."""
        return NF4_BLOCK if self.inputs % (2 * NF4_BLOCK) else 2 * NF4_BLOCK


def pack(matrices: list[Matrix]) -> PackedLayer:
    """If a checkpoint has only some of the matrices in bfloat16, the others are dequantised to match."""
    device, inputs = matrices[0].values.device, matrices[0].size[1]
    *columns, outputs = accumulate((len(each.values) + -len(each.values) % PANEL for each in matrices), initial=0)
    bias = None
    if any(each.bias is not None for each in matrices):
        zeros = [torch.zeros(len(each.values), device=device) for each in matrices]
        bias = _stack(
            [zero if each.bias is None else each.bias.float() for each, zero in zip(matrices, zeros, strict=True)]
        )
    scales = [each.scales for each in matrices if each.scales is not None]
    if len(scales) < len(matrices):
        dense = _stack([each.values if each.scales is None else each.dequantised().bfloat16() for each in matrices])
        return PackedLayer(dense, None, bias, tuple(columns), outputs, inputs)
    codes = pack_codes(_stack([each.values for each in matrices]))
    return PackedLayer(codes, pack_scales(_stack(scales)), bias, tuple(columns), outputs, inputs)


def _stack(tensors: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([part for t in tensors for part in (t, t.new_zeros(-len(t) % PANEL, *t.shape[1:]))])
