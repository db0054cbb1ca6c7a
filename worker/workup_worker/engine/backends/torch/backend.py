"""The forward pass in plain torch, for any device. Each function is the twin of the CPU kernel of its name.

bitsandbytes and cuBLAS choose their kernel, and so their order of summing, by the number of rows. Here they never
see that number: rows go through in tiles of exactly TILE, and attention takes one page of one sequence at a time,
with each token at its own place in the page. Every shape then depends on a token's position alone.
"""

from dataclasses import dataclass
from typing import Any

import bitsandbytes
import torch
from torch.nn import functional

from workup_worker.engine.backends.interface import (
    DOWN,
    GATE,
    OUT,
    PAGE,
    PROJECTIONS,
    QKV,
    UP,
    Adapter,
    Lora,
    Matrix,
    Piece,
    Shape,
)
from workup_worker.engine.loading.checkpoint import EMBEDDING, Checkpoint

TILE = 64


def norm(rows: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    return functional.rms_norm(rows, weight.shape, weight, epsilon).bfloat16()


def shrink(rows: torch.Tensor, lora: Lora) -> torch.Tensor:
    return functional.linear(rows, lora.down)


def project(rows: torch.Tensor, matrix: Matrix, loras: list[tuple[Lora, torch.Tensor]]) -> torch.Tensor:
    """Float32 [TILE, outputs]. Each adapter runs on the whole tile, and its mask [TILE, 1] says which rows keep it."""
    if matrix.state is None:
        sums = functional.linear(rows, matrix.values, matrix.bias).float()
    else:
        sums = bitsandbytes.matmul_4bit(rows, matrix.values, matrix.state, bias=matrix.bias).float()
    for lora, mask in loras:
        sums = torch.where(mask, sums + functional.linear(shrink(rows, lora), lora.up), sums)
    return sums


def rotate(heads: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    """heads [rows, heads, head_size] by turns [rows, 2, head_size / 2]."""
    (first, second), cosines, sines = heads.chunk(2, -1), turns[:, :1], turns[:, 1:]
    return torch.cat((first * cosines - second * sines, second * cosines + first * sines), -1).bfloat16()


def attend(queries: torch.Tensor, cached: torch.Tensor, window: int | None, end: int) -> torch.Tensor:
    """queries [PAGE, heads, head_size] and cached [positions, 2, kv_heads, head_size], both up to position `end`."""
    positions = torch.arange(end - len(cached), end, device=queries.device)
    distance = positions[-PAGE:, None] - positions
    hidden = (distance < 0) | (distance >= (window or end))
    keys, values = cached.float().permute(1, 2, 0, 3)  # [kv_heads, positions, head_size] each
    grouped = queries.float().transpose(0, 1).reshape(len(keys), -1, queries.shape[-1])
    scores = (grouped @ keys.mT * queries.shape[-1] ** -0.5).view(-1, PAGE, len(cached))
    weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1).view(len(keys), -1, len(cached))
    return (weights @ values).view(-1, PAGE, queries.shape[-1]).transpose(0, 1).bfloat16()


@dataclass(frozen=True)
class _Run:
    """The tokens of one sequence that fall in one page."""

    # The step's row for each place in the page.
    queries: torch.Tensor
    places: slice
    # Where the cache holds each position up to the page's end. Places with no token yet repeat the last one.
    slots: torch.Tensor


class TorchBackend:
    def __init__(self, shape: Shape, checkpoint: Checkpoint, adapters: list[Adapter]) -> None:
        self._shape, self._adapters, self._device = shape, adapters, checkpoint.device
        self.step_tokens, self.cheap_tokens = 8 * TILE, TILE
        self.page_bytes = shape.layers * PAGE * 2 * shape.kv_heads * shape.head_size * 2
        self.traits: dict[str, Any] = {"dtype": "bfloat16", "twins": self._device.type, "tile": TILE}
        if self._device.type == "cuda":
            self.traits |= {"gpu": torch.cuda.get_device_name(self._device), "cuda": torch.version.cuda}
        elif self._device.type == "cpu":
            self.traits |= {"cpu_kernels": torch.backends.cpu.get_cpu_capability(), "threads": torch.get_num_threads()}
        layers = [f"model.layers.{layer}" for layer in range(shape.layers)]
        norms = [f"{layer}.{name}_layernorm" for layer in layers for name in ("input", "post_attention")]
        self._norms = [checkpoint.tensor(f"{name}.weight").float().to(self._device) for name in [*norms, "model.norm"]]
        names = [f"{layer}.{name}" for layer in layers for name in PROJECTIONS]
        self._matrices = {name: checkpoint.matrix(name, self._device) for name in names}
        tables = {name: checkpoint.tensor(name).to(self._device, copy=True) for name in {EMBEDDING, checkpoint.head}}
        self._embedding, self._head = tables[EMBEDDING], tables[checkpoint.head]

    def allocate(self, pages: int) -> None:
        size = self._shape.layers, pages * PAGE, 2, self._shape.kv_heads, self._shape.head_size
        self._cache = torch.empty(size, dtype=torch.bfloat16, device=self._device)

    def copy_page(self, source: int, target: int) -> None:
        self._cache.narrow(1, target * PAGE, PAGE).copy_(self._cache.narrow(1, source * PAGE, PAGE))

    def run(self, pieces: list[Piece], turns: torch.Tensor) -> torch.Tensor:
        shape = self._shape
        tokens, adapters, positions, slots, wanted = (list[int]() for _ in range(5))
        runs = []
        for piece in pieces:
            runs += self._runs(piece, len(tokens))
            tokens += piece.tokens
            adapters += [piece.adapter] * len(piece.tokens)
            wanted += range(len(tokens) - piece.wanted, len(tokens))
            mine = range(piece.start, piece.start + len(piece.tokens))
            positions += mine
            slots += [piece.pages[position // PAGE] * PAGE + position % PAGE for position in mine]
        tiles = [self._embedding[tile].float() for tile in self._tiles(tokens)]
        masks = [
            {adapter: (tile == adapter)[:, None] for adapter in set(adapters[index * TILE : (index + 1) * TILE])}
            for index, tile in enumerate(self._tiles(adapters))
        ]
        turned, written = turns[positions].to(self._device), torch.tensor(slots, device=self._device)

        for layer, window in enumerate(shape.windows):
            normed = [norm(tile, self._norms[2 * layer], shape.epsilon) for tile in tiles]
            queries, keys, values = (
                torch.cat(self._project(layer, name, normed, masks))[: len(tokens)].unflatten(1, (-1, shape.head_size))
                for name in QKV
            )
            queries, cache = rotate(queries, turned), self._cache[layer]
            cache[written] = torch.stack((rotate(keys, turned), values.bfloat16()), 1)
            outputs = []
            for run in runs:
                first = max(0, len(run.slots) - PAGE + 1 - window) // PAGE * PAGE if window else 0
                outputs.append(
                    attend(queries[run.queries], cache[run.slots[first:]], window, len(run.slots))[run.places]
                )
            mixed = functional.pad(torch.cat(outputs).flatten(1), (0, 0, 0, -len(tokens) % TILE)).split(TILE)
            tiles = list(map(torch.add, tiles, self._project(layer, OUT, list(mixed), masks)))

            normed = [norm(tile, self._norms[2 * layer + 1], shape.epsilon) for tile in tiles]
            gates, ups = (self._project(layer, name, normed, masks) for name in (GATE, UP))
            inner = [(functional.silu(gate) * up).bfloat16() for gate, up in zip(gates, ups, strict=True)]
            tiles = list(map(torch.add, tiles, self._project(layer, DOWN, inner, masks)))

        if not wanted:
            return torch.empty(0, shape.vocabulary, device=self._device)
        final = torch.cat(tiles)
        normed = [norm(final[tile], self._norms[-1], shape.epsilon) for tile in self._tiles(wanted)]
        return torch.cat([functional.linear(tile, self._head) for tile in normed])[: len(wanted)].float()

    def _tiles(self, numbers: list[int]) -> tuple[torch.Tensor, ...]:
        return torch.tensor(numbers + [0] * (-len(numbers) % TILE), device=self._device).split(TILE)

    def _project(
        self, layer: int, projection: str, tiles: list[torch.Tensor], masks: list[dict[int, torch.Tensor]]
    ) -> list[torch.Tensor]:
        name = f"model.layers.{layer}.{projection}"
        loras = {index: adapter[name] for index, adapter in enumerate(self._adapters) if name in adapter}
        return [
            project(tile, self._matrices[name], [(loras[index], mask[index]) for index in mask if index in loras])
            for tile, mask in zip(tiles, masks, strict=True)
        ]

    def _runs(self, piece: Piece, row: int) -> list[_Run]:
        last = piece.start + len(piece.tokens) - 1
        positions = torch.arange((last // PAGE + 1) * PAGE).clamp(max=last)
        slots = (torch.tensor(piece.pages)[positions // PAGE] * PAGE + positions % PAGE).to(self._device)
        rows = (row + (positions - piece.start).clamp(min=0)).to(self._device)
        return [
            _Run(rows[at : at + PAGE], slice(max(0, piece.start - at), min(PAGE, last + 1 - at)), slots[: at + PAGE])
            for at in range(piece.start // PAGE * PAGE, last + 1, PAGE)
        ]
