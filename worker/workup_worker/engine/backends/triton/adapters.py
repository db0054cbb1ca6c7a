"""The adapters in the device's memory. Kernels find their weights through a table of addresses.

The table does not move when an adapter comes or goes, so the recorded CUDA graphs stay valid.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton

from workup_worker.engine.models import Lora

from .packing import PackedLayer

# An adapter's rank is padded to a multiple of this, the depth of one tensor-core product.
RANK_STEP = 16
# The fields of the table's entry for one adapter and layer. All the stacked layers are padded to one rank. DOWN is the
# address of bfloat16 [ALL_RANKS, inputs], and UP is the address of [outputs, RANK]. An entry of zeros adds nothing.
ENTRY = DOWN, UP, RANK, ALL_RANKS = range(4)
# The buffers start with room for this many adapters, of this rank. Exceeding either reallocates them.
_INITIAL_ADAPTERS, _INITIAL_RANK = 64, 64


@dataclass(frozen=True)
class Schedule:
    """How the adapters' work is spread over launches and programs. Only a GPU can tell which is fastest."""

    # The kernel that writes a matmul's inputs also multiplies them by the adapters' first matrices.
    fused: bool = True
    # In a step of few rows, this many programs share the adapters of one tile of rows.
    lanes: int = 4
    # A matmul's short programs, which add the adapters, start after its long ones.
    adapters_last: bool = True


class MatmulInputs(NamedTuple):
    """What a matmul reads."""

    # Bfloat16 [rows, width].
    values: torch.Tensor
    # Each row's adapter, as an index into `table` [adapters, ENTRY].
    adapters: torch.Tensor
    table: torch.Tensor
    # Float32 [spans, rows, ranks]: each span of a row, times its adapter's first matrices.
    shrunk: torch.Tensor
    schedule: Schedule


class PackedAdapter(NamedTuple):
    """One adapter, on the device."""

    weights: torch.Tensor
    # [layers, ENTRY]
    entries: torch.Tensor
    rank: int


def span_of(width: int) -> int:
    """How many of a row's inputs one program writes."""
    return min(triton.next_power_of_2(width), 256 if width <= 4096 else 512)


def pack_adapter(layers: list[PackedLayer], loras: list[list[Lora | None]]) -> PackedAdapter:
    """`loras` has what the adapter adds to each layer's matrices."""
    ranks = [max(len(each.down) + -len(each.down) % RANK_STEP if each else 0 for each in own) for own in loras]
    sizes = [
        size
        for layer, rank in zip(layers, ranks, strict=True)
        for size in (len(layer.columns) * rank * layer.inputs, layer.outputs * rank)
    ]
    weights, device = torch.zeros(sum(sizes), dtype=torch.bfloat16), layers[0].values.device
    halves = weights.split(sizes)
    for layer, own, rank, downs, ups in zip(layers, loras, ranks, halves[::2], halves[1::2], strict=True):
        for index, (column, lora) in enumerate(zip(layer.columns, own, strict=True)):
            if lora:
                downs.view(-1, rank, layer.inputs)[index, : len(lora.down)] = lora.down
                ups.view(-1, rank)[column : column + len(lora.up), : len(lora.down)] = lora.up
    weights = weights.to(device)
    addresses = [half.data_ptr() for half in weights.split(sizes)]
    all_ranks = [len(layer.columns) * rank for layer, rank in zip(layers, ranks, strict=True)]
    entries = torch.tensor([addresses[::2], addresses[1::2], ranks, all_ranks]).T
    return PackedAdapter(weights, entries.to(device), max(ranks))


class AdapterTable:
    def __init__(self, layers: list[PackedLayer], rows: int) -> None:
        """For steps of up to `rows` rows."""
        self._layers, self._rows = layers, rows
        self._placed: dict[int, PackedAdapter] = {}
        self.schedule = Schedule()
        self._allocate(_INITIAL_ADAPTERS, _INITIAL_RANK)

    def place(self, changes: dict[int, PackedAdapter | None]) -> bool:
        """None removes an adapter. Returns whether the buffers moved, which invalidates every recorded CUDA graph."""
        added = {place: packed for place, packed in changes.items() if packed}
        places = max([self._table.shape[1], *(triton.next_power_of_2(place + 1) for place in added)])
        rank = max([self._rank, *(each.rank for each in added.values())])
        if moved := (places, rank) != (self._table.shape[1], self._rank):
            self._allocate(places, rank)
        for place in changes.keys() & self._placed.keys():
            self._table[:, place] = 0
            del self._placed[place]
        for place, packed in added.items():
            self._table[:, place], self._placed[place] = packed.entries, packed
        return moved

    def inputs(self, index: int, values: torch.Tensor, adapters: torch.Tensor) -> MatmulInputs:
        """Returns the inputs of the layer at that index. They are valid until the next layer's are written."""
        size = _shrunk_size(self._layers[index], len(values), self._rank)
        return MatmulInputs(
            values, adapters, self._table[index], self._shrunk[: size.numel()].view(size), self.schedule
        )

    def zero(self) -> None:
        self._shrunk.zero_()

    def _allocate(self, places: int, rank: int) -> None:
        device = self._layers[0].values.device
        table = torch.zeros(len(self._layers), places, len(ENTRY), dtype=torch.int64, device=device)
        shrunk = torch.zeros(max(_shrunk_size(each, self._rows, rank).numel() for each in self._layers), device=device)
        for place, packed in self._placed.items():
            table[:, place] = packed.entries
        self._table, self._shrunk, self._rank = table, shrunk, rank


def _shrunk_size(layer: PackedLayer, rows: int, rank: int) -> torch.Size:
    return torch.Size((triton.cdiv(layer.inputs, span_of(layer.inputs)), rows, len(layer.columns) * rank))
