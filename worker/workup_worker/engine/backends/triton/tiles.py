"""Chooses a matmul's tile by the number of rows. A tile is used only if it gives the same bytes as the smallest."""

import functools
import itertools

import torch

from workup_worker.engine.models import Lora

from . import lora, matmul, nf4
from .adapters import RANK_STEP, AdapterTable, MatmulInputs, pack_adapter
from .matmul import Tile
from .packing import PackedLayer
from .sums import PartialSums

# The key is the most rows that a tile is used for. The last tile takes any number.
TILES = {
    16: Tile(16, 64, depth=128, warps=4, stages=3),
    32: Tile(32, 64, depth=128, warps=4, stages=3),
    128: Tile(64, 128, depth=64, warps=8, stages=3),
    None: Tile(128, 128, depth=64, warps=8, stages=3),
}
SMALLEST = TILES[16]
# Up to this many rows there are too few tiles to fill a GPU, so each split of the sum gets a program of its own.
_MAX_SPLIT_ROWS = 256
_VERIFIED_ROWS = 128


def tile_for(rows: int) -> Tile:
    return next(tile for most, tile in TILES.items() if most is None or rows <= most)


class MatmulRunner:
    """Runs a model's layers in a buffer that never moves."""

    def __init__(self, layers: list[PackedLayer], rows: int) -> None:
        """For steps of up to `rows` rows."""
        device = layers[0].values.device
        sums = max(each.outputs * max(rows, (each.splits + 1) * min(rows, _MAX_SPLIT_ROWS)) for each in layers)
        self._sums, self._lookup_table = torch.zeros(sums, device=device), nf4.lookup_table(device)
        self._rejected: set[tuple[tuple[object, ...], Tile]] = set()

    @property
    def rejected_tiles(self) -> set[Tile]:
        """The tiles that some layer may not use on this device."""
        return {tile for _, tile in self._rejected}

    def verify_tiles(self, layers: list[PackedLayer], adapted: bool) -> None:
        """Compares each tile with the smallest, on one layer of each shape, and rejects those that differ."""
        for layer in {_shape(each): each for each in layers}.values():
            device, random = layer.values.device, torch.Generator().manual_seed(0)
            values = torch.randn(_VERIFIED_ROWS, layer.inputs, generator=random).bfloat16().to(device)
            inputs: MatmulInputs | torch.Tensor = values
            if adapted:
                adapters = _random_adapters(layer, random)
                places = torch.arange(_VERIFIED_ROWS, dtype=torch.int32, device=device) * 3 // _VERIFIED_ROWS
                lora.shrink(inputs := adapters.inputs(0, values, places))
            scratch = torch.empty(_VERIFIED_ROWS * layer.outputs, device=device)
            run = functools.partial(matmul.project, layer, inputs, self._lookup_table, scratch)
            expected = run(SMALLEST, False).parts.view(torch.int32).clone()
            for tile in set(TILES.values()) - {SMALLEST}:
                if not torch.equal(run(tile, False).parts.view(torch.int32), expected):
                    self._rejected.add((_shape(layer), tile))

    def __call__(self, layer: PackedLayer, inputs: MatmulInputs, tile: Tile | None = None) -> PartialSums:
        """The result is valid until the next call."""
        rows = len(inputs.values)
        tile = tile or self._tile(layer, rows)
        return matmul.project(layer, inputs, self._lookup_table, self._sums, tile, in_parts=rows <= _MAX_SPLIT_ROWS)

    def plain_product(self, layer: PackedLayer, values: torch.Tensor) -> torch.Tensor:
        """A new float32 [rows, layer.outputs], for a layer with neither adapters nor a bias."""
        scratch, tile = torch.empty(len(values) * layer.outputs, device=values.device), self._tile(layer, len(values))
        return matmul.project(layer, values, self._lookup_table, scratch, tile, in_parts=False).parts[0]

    def zero(self) -> None:
        self._sums.zero_()

    def _tile(self, layer: PackedLayer, rows: int) -> Tile:
        return SMALLEST if (_shape(layer), tile_for(rows)) in self._rejected else tile_for(rows)


def _shape(layer: PackedLayer) -> tuple[object, ...]:
    return layer.outputs, layer.inputs, layer.scales is None


def _random_adapters(layer: PackedLayer, random: torch.Generator) -> AdapterTable:
    """Returns two adapters of different ranks, so that the check also holds for adapters that are loaded later."""
    widths = [end - start for start, end in itertools.pairwise((*layer.columns, layer.outputs))]

    def normal(*size: int) -> torch.Tensor:
        return (torch.randn(size, generator=random) * size[1] ** -0.5).bfloat16()

    adapters = AdapterTable([layer], _VERIFIED_ROWS)
    for place in (1, 2):
        rank = place * RANK_STEP
        loras: list[Lora | None] = [Lora(normal(rank, layer.inputs), normal(width, rank)) for width in widths]
        adapters.place({place: pack_adapter([layer], [loras])})
    return adapters
