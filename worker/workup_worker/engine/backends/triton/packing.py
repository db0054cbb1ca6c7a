"""A step's linear layers, stacked into one, with every adapter's part of them, as the kernels read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch.nn import functional

from workup_worker.engine.models import NF4_BLOCK, Lora, Matrix

from .nf4 import PANEL, pack_codes, pack_scales

# An adapter's rank is padded to a multiple of this, the depth of one tensor-core product.
RANK_STEP = 16
# A sum is split so that a step of few rows still has about this many programs: several for each multiprocessor.
_PROGRAMS = 512
_MOST_SPLITS = 8
# The fewest inputs that are worth a split of their own.
_SPLIT_INPUTS = 512


@dataclass(frozen=True)
class Share:
    """One adapter's part of `Adapters`, with places counted from its own start."""

    downs: torch.Tensor
    ups: torch.Tensor
    # [panel, 3], on the host.
    up_table: torch.Tensor
    ranks: int


@dataclass(frozen=True)
class Adapters:
    # Bfloat16, end to end: [ranks, inputs] for each adapter, and [128, rank] for each adapter and panel.
    downs: torch.Tensor
    ups: torch.Tensor
    # [adapter, 2]: where it starts in `downs`, and its ranks over all the stacked layers.
    down_table: torch.Tensor
    # [adapter, panel, 3]: where it starts in `ups`, which of the adapter's ranks is the panel's first, and how many.
    up_table: torch.Tensor
    # The most of any adapter.
    ranks: int
    # Views of `downs` and `ups`, from which they are laid out again when an adapter comes or goes.
    shares: list[Share]


@dataclass(frozen=True)
class Layer:
    # Packed codes with their scales, or bfloat16 [outputs, inputs] with none.
    values: torch.Tensor
    scales: torch.Tensor | None
    bias: torch.Tensor
    adapters: Adapters
    # Where each stacked layer's outputs begin. Each is padded to whole panels.
    columns: tuple[int, ...]
    outputs: int
    inputs: int

    @property
    def splits(self) -> int:
        """A row's sum is this many sums over runs of inputs, added in order. Only the shape decides it."""
        return max(1, min(_PROGRAMS // (self.outputs // NF4_BLOCK), self.shrink_splits))

    @property
    def shrink_splits(self) -> int:
        return max(1, min(self.inputs // _SPLIT_INPUTS, _MOST_SPLITS))


def pack(matrices: list[Matrix], loras: list[list[Lora | None]]) -> Layer:
    """`loras` has, for each adapter, what it adds to each matrix. A checkpoint may leave only some in bfloat16."""
    device, inputs = matrices[0].values.device, matrices[0].size[1]
    *columns, outputs = accumulate((len(each.values) + -len(each.values) % PANEL for each in matrices), initial=0)
    bias = _stack([torch.zeros(len(m.values), device=device) if m.bias is None else m.bias.float() for m in matrices])
    scales = [each.scales for each in matrices if each.scales is not None]
    adapters = join_shares([pack_share(own, columns, outputs) for own in loras], device)
    if len(scales) < len(matrices):
        dense = _stack([each.values if each.scales is None else each.dequantised().bfloat16() for each in matrices])
        return Layer(dense, None, bias, adapters, tuple(columns), outputs, inputs)
    codes = pack_codes(_stack([each.values for each in matrices]))
    return Layer(codes, pack_scales(_stack(scales)), bias, adapters, tuple(columns), outputs, inputs)


def _stack(tensors: list[torch.Tensor], multiple: int = PANEL) -> torch.Tensor:
    return torch.cat([part for t in tensors for part in (t, t.new_zeros(-len(t) % multiple, *t.shape[1:]))])


def pack_share(loras: list[Lora | None], columns: Sequence[int], outputs: int) -> Share:
    downs, ups = ([torch.zeros(0, dtype=torch.bfloat16)] for _ in range(2))
    up_table, ranks = torch.zeros(outputs // PANEL, 3, dtype=torch.int32), 0
    for column, lora in zip(columns, loras, strict=True):
        if lora:
            down = _stack([lora.down], RANK_STEP)
            up = _stack([functional.pad(lora.up, (0, len(down) - len(lora.down)))])
            starts = range(at := sum(map(len, ups)), at + up.numel(), PANEL * len(down))
            panels = slice(column // PANEL, column // PANEL + len(starts))
            up_table[panels] = torch.tensor([(each, ranks, len(down)) for each in starts])
            downs.append(down.flatten())
            ups.append(up.flatten())
            ranks += len(down)
    return Share(torch.cat(downs), torch.cat(ups), up_table, ranks)


def join_shares(shares: list[Share], device: torch.device) -> Adapters:
    def join(parts: list[torch.Tensor]) -> tuple[torch.Tensor, list[int], tuple[torch.Tensor, ...]]:
        """End to end, with each one's start and view. No kernel takes an empty tensor, so zeros go first."""
        sizes = [RANK_STEP, *map(len, parts)]
        whole = torch.cat([each.to(device) for each in (torch.zeros(RANK_STEP, dtype=torch.bfloat16), *parts)])
        return whole, list(accumulate(sizes[:-1])), whole.split(sizes)[1:]

    downs, down_starts, own_downs = join([each.downs for each in shares])
    ups, up_starts, own_ups = join([each.ups for each in shares])
    ranks = [each.ranks for each in shares]
    down_table = torch.tensor(list(zip(down_starts, ranks, strict=True)), dtype=torch.int32)
    up_table = torch.stack([each.up_table for each in shares])
    up_table[:, :, 0] += torch.tensor(up_starts, dtype=torch.int32)[:, None]
    views = [replace(share, downs=down, ups=up) for share, down, up in zip(shares, own_downs, own_ups, strict=True)]
    return Adapters(downs, ups, down_table.to(device), up_table.to(device), max(ranks), views)


def with_shares(layer: Layer, changes: dict[int, Share | None]) -> Layer:
    """The same base weights. None empties a place, which is then as the first: the bare base's."""
    shares = dict(enumerate(layer.adapters.shares)) | changes
    joined = join_shares(
        [shares.get(place) or layer.adapters.shares[0] for place in range(max(shares) + 1)], layer.values.device
    )
    return replace(layer, adapters=joined)
