"""Packs weights in the layout that matmul.py reads, in memory that the system backs with huge pages."""

import contextlib
import mmap
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from workup_worker.engine.models import Lora, Matrix

from . import records
from .int16_matmul import USE_INT16
from .matmul import NARROW_BLOCK, NF4_BLOCK, NF4_CODES
from .thread_pool import CACHE_LINE, compile_cached

_SLAB_BYTES = 256 << 20
# The most that one thread copies at a time, and how many such copies may wait.
_COPY_BYTES, _WAITING_COPIES = 8 << 20, 8


def pad_to_tiles(columns: int) -> int:
    return -(-columns // 64) * 64


def map_zeroed(size: int) -> np.ndarray:
    """Zeroed bytes, which take up memory only once they are written."""
    region = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        region.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(region, np.uint8)


class Arena:
    """Owns the memory that the kernels point to, laid out in the order in which they read it."""

    def __init__(self) -> None:
        self._slabs: list[np.ndarray] = []
        self._rest = np.empty(0, np.uint8)
        self.size = 0
        self._pool: ThreadPoolExecutor | None = None
        self._copies = deque[Future[None]]()

    def allocate(self, size: int) -> np.ndarray:
        rounded = -(-size // CACHE_LINE) * CACHE_LINE
        if rounded > len(self._rest):
            self._rest = map_zeroed(max(rounded, _SLAB_BYTES))
            self._slabs.append(self._rest)
        taken, self._rest = self._rest[:size], self._rest[rounded:]
        self.size += rounded
        return taken

    def store(self, values: np.ndarray) -> np.ndarray:
        kept = self.allocate(values.nbytes).view(values.dtype).reshape(values.shape)
        if self._pool is None:
            kept[...] = values
            return kept
        step = max(1, len(values) * _COPY_BYTES // values.nbytes)
        for at in range(0, len(values), step):
            self._copies.append(self._pool.submit(np.copyto, kept[at : at + step], values[at : at + step]))
            self._wait(_WAITING_COPIES)
        return kept

    @contextlib.contextmanager
    def copying_on(self, threads: int) -> Iterator[None]:
        """Copies on several threads until the `with` block ends, because page faults make a copy slow."""
        with ThreadPoolExecutor(threads) as self._pool:
            yield
            self._wait(0)
        self._pool = None

    def _wait(self, most: int) -> None:
        while len(self._copies) > most:
            self._copies.popleft().result()


def _pad(values: np.ndarray, rows: int, columns: int = 1) -> np.ndarray:
    missing = [(0, -values.shape[0] % rows), (0, -values.shape[1] % columns)]
    return np.pad(values, missing) if missing[0][1] or missing[1][1] else values


def dense_tiles(weight: torch.Tensor, columns: int = 64) -> np.ndarray:
    """bfloat16 [outputs, inputs] as a view [tiles, inputs / 2, columns] of pairs. Inputs are padded to sixteens."""
    pairs = _pad(weight.contiguous().view(torch.uint16).numpy(), columns, 16).view(np.uint32)
    return pairs.reshape(-1, columns, pairs.shape[1]).transpose(0, 2, 1)


def _interleave(source: Any, target: Any, parted: bool) -> None:
    """Converts bitsandbytes' bytes [tile, column, byte], high nibble first, to uint16 [tile, block, 1024]."""
    for tile in range(source.shape[0]):
        for block in range(source.shape[2] // 32):
            for column in range(16):
                first, second = (column // 4 * 8 + column % 4, 4) if parted else (2 * column, 1)
                for pair in range(32):
                    word = np.int64(0)
                    for nibble in range(4):
                        byte = np.int64(source[tile, 16 * nibble + column, 32 * block + pair])
                        word |= (byte >> 4 | (byte & 15) << 16) << 4 * nibble
                    if parted:
                        word = word & 0xFF0000FF | (word & 0xFF00) << 8 | word >> 8 & 0xFF00
                    target[tile, block, 32 * pair + first] = word
                    target[tile, block, 32 * pair + first + second] = word >> 16


_interleave_codes = compile_cached(_interleave, "void(uint8[:, :, ::1], uint16[:, :, ::1], boolean)")


def matrix_tiles(matrix: Matrix) -> np.ndarray:
    """Returns the matrix as an array of dense or NF4 tiles."""
    if matrix.scales is None:
        return dense_tiles(matrix.values)
    inputs = matrix.size[1]
    codes = _pad(matrix.values.numpy(), 64).reshape(-1, 64, inputs // 2)
    scales = _pad(matrix.scales.numpy(), 64).reshape(len(codes), 64, -1)
    tiles = np.empty((len(codes), inputs // 64, NF4_BLOCK // 4), np.uint32)
    _interleave_codes(codes, tiles.view(np.uint16), USE_INT16)
    tiles[:, :, NF4_CODES // 4 :] = scales.transpose(0, 2, 1).view(np.uint32)
    return tiles


def bias_tiles(matrix: Matrix) -> np.ndarray:
    bias = torch.zeros(matrix.size[0]) if matrix.bias is None else matrix.bias.float()
    return _pad(bias.numpy()[:, None], 64).reshape(-1, 64)


def join_tiles(parts: list[np.ndarray], gated: bool) -> np.ndarray:
    """Joins the tiles of several projections: end to end, or alternating between a gate and its up projection."""
    return np.stack(parts, 1).reshape(-1, *parts[0].shape[1:]) if gated else np.concatenate(parts)


def pack_lora(arena: Arena, loras: list[Lora | None], tiles: list[int], gated: bool) -> tuple[int, int, int]:
    """A LORA record for projections that share their input, given each one's number of tiles."""
    downs, ups = list[np.ndarray](), []
    for lora, count in zip(loras, tiles, strict=True):
        table = np.zeros(count, records.UP)
        if lora is not None:
            down = dense_tiles(lora.down, 16)
            start = arena.store(dense_tiles(lora.up)).ctypes.data
            table["weights"] = start + np.arange(count) * len(down) * NARROW_BLOCK
            table["first"], table["ranks"] = sum(map(len, downs)), len(down)
            downs.append(down)
        ups.append(table)
    down_address = arena.store(np.concatenate(downs)).ctypes.data if downs else 0
    return down_address, sum(map(len, downs)), arena.store(join_tiles(ups, gated)).ctypes.data
