"""Which tile a matmul uses for a number of rows. A tile is used only once it has given the smallest one's bytes."""

import functools

import torch

from . import matmul
from .matmul import Tile
from .nf4 import pair_table
from .packing import Layer
from .sums import Sums

# By the most rows that each is for. The last takes any number.
TILES = {
    16: Tile(16, 64, warps=4, stages=4),
    32: Tile(32, 64, warps=4, stages=4),
    128: Tile(64, 128, warps=8, stages=3),
    None: Tile(128, 128, warps=8, stages=3),
}
SMALLEST = TILES[16]
# Up to this many rows there are too few tiles to fill a GPU, so each split of the sum gets a program of its own.
_IN_PARTS = 256
_TRIED_ROWS = 128


def tile_for(rows: int) -> Tile:
    return next(tile for most, tile in TILES.items() if most is None or rows <= most)


class Multiplier:
    """Runs a model's layers in buffers that never move."""

    def __init__(self, layers: list[Layer], rows: int) -> None:
        """For steps of up to `rows` rows."""
        device, rows = layers[0].values.device, max(rows, _TRIED_ROWS)
        sums = max(each.outputs * max(rows, (each.splits + 1) * min(rows, _IN_PARTS)) for each in layers)
        self._sums, self._shrunk, self._rows = torch.zeros(sums + 1, device=device), torch.zeros(1, device=device), rows
        self.make_room(layers)
        self._pairs = pair_table(device)
        self._refused: set[tuple[tuple[object, ...], Tile]] = set()
        self._tried: set[tuple[object, ...]] = set()

    def make_room(self, layers: list[Layer]) -> None:
        """For their adapters' ranks. A recording that was made before this is void."""
        size = 1 + max(each.shrink_splits * self._rows * each.adapters.ranks for each in layers)
        if size > len(self._shrunk):
            self._shrunk = self._shrunk.new_zeros(size)

    @property
    def refused(self) -> set[Tile]:
        """The tiles that some layer may not use on this device."""
        return {tile for _, tile in self._refused}

    def admit(self, layers: list[Layer]) -> None:
        """Tries each tile on a layer of each new shape, with rows of every adapter."""
        for layer in {_shape(each): each for each in layers if _shape(each) not in self._tried}.values():
            device, random = layer.values.device, torch.Generator().manual_seed(0)
            inputs = torch.randn(_TRIED_ROWS, layer.inputs, generator=random).bfloat16().to(device)
            rows = torch.arange(_TRIED_ROWS, dtype=torch.int32, device=device)
            adapters = rows * len(layer.adapters.down_table) // _TRIED_ROWS
            room = torch.empty(_TRIED_ROWS * layer.outputs, device=device)
            matmul.shrink(layer, inputs, adapters, self._shrunk)
            run = functools.partial(matmul.project, layer, inputs, adapters, self._shrunk, self._pairs, room)
            expected = run(SMALLEST, False).parts.view(torch.int32).clone()
            for tile in set(TILES.values()) - {SMALLEST}:
                if not torch.equal(run(tile, False).parts.view(torch.int32), expected):
                    self._refused.add((_shape(layer), tile))
            self._tried.add(_shape(layer))

    def __call__(self, layer: Layer, inputs: torch.Tensor, adapters: torch.Tensor, tile: Tile | None = None) -> Sums:
        """The result lasts until the next call."""
        matmul.shrink(layer, inputs, adapters, self._shrunk)
        tile, in_parts = tile or self._tile(layer, len(inputs)), len(inputs) <= _IN_PARTS
        return matmul.project(layer, inputs, adapters, self._shrunk, self._pairs, self._sums, tile, in_parts)

    def whole(self, layer: Layer, inputs: torch.Tensor, adapters: torch.Tensor) -> torch.Tensor:
        """A new float32 [rows, layer.outputs], for a layer that no adapter changes."""
        room, tile = torch.empty(len(inputs) * layer.outputs, device=inputs.device), self._tile(layer, len(inputs))
        return matmul.project(layer, inputs, adapters, self._shrunk, self._pairs, room, tile, False).parts[0]

    def zero(self) -> None:
        self._sums.zero_()
        self._shrunk.zero_()

    def _tile(self, layer: Layer, rows: int) -> Tile:
        return SMALLEST if (_shape(layer), tile_for(rows)) in self._refused else tile_for(rows)


def _shape(layer: Layer) -> tuple[object, ...]:
    return layer.outputs, layer.inputs, layer.scales is None, layer.adapters.ranks
