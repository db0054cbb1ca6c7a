"""The table of adapters that the kernels read. Each adapter has its own memory, which is freed when it is removed."""

from typing import NamedTuple

import numpy as np

from workup_worker.engine.models import Adapter, Linear, loras_of

from . import records
from .packing import Arena, pack_lora


class Projection(NamedTuple):
    """Linear layers that share their input. Their SHRINK phase is at `phase`, and their PROJECT phase follows it."""

    linears: tuple[Linear, ...]
    tiles: list[int]
    gated: bool
    phase: int


class PackedAdapter(NamedTuple):
    arena: Arena
    # One LORA record for each projection.
    loras: np.ndarray


class AdapterTable:
    def __init__(self, phases: np.ndarray, projections: list[Projection]) -> None:
        self._phases, self._projections = phases, projections
        self._empty = self.pack({})
        self._placed: dict[int, PackedAdapter] = {}

    def pack(self, adapter: Adapter) -> PackedAdapter:
        arena = Arena()
        loras = [
            pack_lora(arena, loras_of(adapter, each.linears), each.tiles, each.gated) for each in self._projections
        ]
        return PackedAdapter(arena, np.array(loras, records.LORA))

    def place(self, changes: dict[int, PackedAdapter | None]) -> np.ndarray:
        """Returns the phases to run from now on.

        They are a new table, because a late thread may still read the old one.
        """
        placed = {place: packed for place, packed in (self._placed | changes).items() if packed}
        table = np.stack([placed.get(place, self._empty).loras for place in range(max(placed, default=0) + 1)], 1)
        phases, shrinks = self._phases.copy(), np.array([each.phase for each in self._projections])
        for at in (shrinks, shrinks + 1):
            phases["loras"][at] = table.ctypes.data + table.strides[0] * np.arange(len(table))
            phases["ranks"][at] = table["ranks"].max(1)
        self._placed, self._table = placed, table
        return phases[(phases["kind"] != records.SHRINK) | (phases["ranks"] > 0)]
