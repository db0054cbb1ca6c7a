"""The forward pass in plain torch, for any device. Each function computes what the matching CPU kernel does.

bitsandbytes and cuBLAS choose their kernel, and so their order of summing, by the number of rows. Here they never see
that number: rows go through in tiles of exactly TILE, and attention takes one page of one sequence at a time, with each
token at its own offset in the page. Every shape then depends only on a token's position.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import bitsandbytes
import torch
from torch.nn import functional

from workup_worker.engine.backends.interface import PAGE_TOKENS, Batch, pages_for
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.models import EMBEDDING, NF4_BLOCK, NF4_VALUES, Adapter, Lora, Matrix, Model, loras_of
from workup_worker.engine.models.spec import Activation, Attention, GatedActivation, Linear, Norm, ResidualAdd
from workup_worker.engine.types import Chunk

TILE = 64
_NF4 = torch.tensor(NF4_VALUES)


def norm(rows: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    return functional.rms_norm(rows, weight.shape, weight, epsilon).bfloat16()


def soft_cap(values: torch.Tensor, cap: float | None) -> torch.Tensor:
    return cap * (values / cap).tanh() if cap else values


def shrink(rows: torch.Tensor, lora: Lora) -> torch.Tensor:
    return functional.linear(rows, lora.down)


def project(rows: torch.Tensor, matrix: Matrix, loras: list[tuple[Lora, torch.Tensor]]) -> torch.Tensor:
    """Float32 [TILE, outputs]. Each adapter runs on the whole tile, and its mask [TILE, 1] says which rows keep it."""
    if matrix.scales is None:
        sums = functional.linear(rows, matrix.values, matrix.bias).float()
    else:
        state = bitsandbytes.functional.QuantState(
            matrix.scales.flatten(), torch.Size(matrix.size), _NF4, NF4_BLOCK, "nf4", torch.bfloat16
        )
        sums = bitsandbytes.matmul_4bit(rows, matrix.values.view(-1, 1), state, bias=matrix.bias).float()
    for lora, mask in loras:
        sums = torch.where(mask, sums + functional.linear(shrink(rows, lora), lora.up), sums)
    return sums


def activate(gates: torch.Tensor, ups: torch.Tensor, activation: Activation) -> torch.Tensor:
    return (gates * (gates * (activation.linear + activation.cubic * gates * gates)).sigmoid() * ups).bfloat16()


def rotate(heads: torch.Tensor, rope_table: torch.Tensor) -> torch.Tensor:
    """Applies the rotary embedding `rope_table` [rows, 2, head_size / 2] to `heads` [rows, heads, head_size]."""
    (first, second), cosines, sines = heads.chunk(2, -1), rope_table[:, :1], rope_table[:, 1:]
    return torch.cat((first * cosines - second * sines, second * cosines + first * sines), -1).bfloat16()


def attend(queries: torch.Tensor, cached: torch.Tensor, operation: Attention, end: int) -> torch.Tensor:
    """queries [PAGE, heads, head_size] and cached [positions, 2, kv_heads, head_size], both up to position `end`."""
    positions = torch.arange(end - len(cached), end, device=queries.device)
    distance = positions[-PAGE_TOKENS:, None] - positions
    hidden = (distance < 0) | (distance >= (operation.window or end))
    keys, values = cached.float().permute(1, 2, 0, 3)  # [kv_heads, positions, head_size] each
    grouped = queries.float().transpose(0, 1).reshape(len(keys), -1, queries.shape[-1])
    scores = soft_cap(grouped @ keys.mT * operation.scale, operation.cap).view(-1, PAGE_TOKENS, len(cached))
    weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1).view(len(keys), -1, len(cached))
    return (weights @ values).view(-1, PAGE_TOKENS, queries.shape[-1]).transpose(0, 1).bfloat16()


@dataclass(frozen=True)
class _Run:
    """The tokens of one sequence that fall in one page."""

    # The step's row for each offset in the page.
    queries: torch.Tensor
    places: slice
    # The cache slot of each position up to the page's end. Positions with no token yet repeat the last slot.
    slots: torch.Tensor


class TorchBackend:
    step_tokens, cheap_tokens, run_tokens = 8 * TILE, TILE, 8 * TILE
    is_asynchronous = False
    note = None

    def __init__(self, model: Model) -> None:
        spec, weights = model.spec, model.weights
        self._spec, self._device = spec, weights.device
        self.page_bytes = spec.layers * PAGE_TOKENS * 2 * spec.kv_heads * spec.head_size * 2
        self.fingerprint_fields: dict[str, Any] = {"dtype": "bfloat16"}
        if self._device.type == "cuda":
            self.fingerprint_fields |= {"gpu": torch.cuda.get_device_name(self._device), "cuda": torch.version.cuda}
        elif self._device.type == "cpu":
            self.fingerprint_fields |= {
                "cpu_kernels": torch.backends.cpu.get_cpu_capability(),
                "threads": torch.get_num_threads(),
            }
        self._norms = {operation: model.norm(operation) for operation in spec.norms}
        self._matrices: dict[Linear, Matrix] = {}
        self._loras: dict[Linear, dict[int, Lora]] = {linear: {} for linear in spec.linears}
        for linears in (operation.linears for operation in spec.operations if not isinstance(operation, Norm)):
            self._matrices |= zip(linears, model.matrices(linears), strict=True)
        self.place_adapters(dict(enumerate(map(self.pack_adapter, model.adapters))))
        tables = {name: weights.tensor(name).clone() for name in {EMBEDDING, weights.head}}
        self._embedding, self._head = tables[EMBEDDING], tables[weights.head]

    def pack_adapter(self, adapter: Adapter) -> dict[Linear, Lora]:
        linears, device = tuple(self._spec.linears), self._device
        found = zip(linears, loras_of(adapter, linears), strict=True)
        return {linear: Lora(lora.down.to(device), lora.up.to(device)) for linear, lora in found if lora}

    def place_adapters(self, packed: dict[int, dict[Linear, Lora] | None]) -> None:
        for place, own in packed.items():
            for linear, loras in self._loras.items():
                loras.pop(place, None)
                loras |= {place: own[linear]} if own and linear in own else {}

    def allocate(self, pages: int, batch: Batch, rope_table: torch.Tensor) -> None:
        size = self._spec.layers, pages * PAGE_TOKENS, 2, self._spec.kv_heads, self._spec.head_size
        self._cache = torch.empty(size, dtype=torch.bfloat16, device=self._device)
        self._rope_table = rope_table.unflatten(0, (len(self._spec.rope_kinds), -1))

    def copy_page(self, source: int, target: int) -> None:
        self._cache.narrow(1, target * PAGE_TOKENS, PAGE_TOKENS).copy_(
            self._cache.narrow(1, source * PAGE_TOKENS, PAGE_TOKENS)
        )

    def zero_pages(self, pages: list[int]) -> None:
        self._cache.unflatten(1, (-1, PAGE_TOKENS)).index_fill_(1, torch.tensor(pages, device=self._device), 0)

    def zero_step(self, empty: Batch) -> None:
        """There is nothing to zero, because a step's tensors are freed when it ends."""

    def run(self, batch: Batch) -> torch.Tensor:
        spec, tables, rows = self._spec, batch.tables, batch.rows
        embedded = self._embedding[torch.cat(list(self._tiles(tables.tokens, rows)))].float()
        for places, embeddings in batch.prompt_embeddings:
            embedded[places] = embeddings.to(self._device)
        tiles = list((embedded * spec.embedding_multiplier).split(TILE))
        masks = [
            {adapter: (tile == adapter)[:, None] for adapter in set(tables.adapters[at : at + TILE].tolist())}
            for at, tile in zip(range(0, rows, TILE), self._tiles(tables.adapters, rows), strict=True)
        ]
        runs = [run for row, count, _ in tables.runs[: batch.runs].tolist() for run in self._runs(batch, row, count)]
        rope_table = self._rope_table[:, tables.positions[:rows].tolist()].to(self._device)
        slots = torch.tensor(tables.slots[:rows].tolist(), device=self._device)

        inputs = tiles
        for operation in spec.operations[:-1]:
            if isinstance(operation, Norm):
                inputs = [norm(tile, self._norms[operation], operation.epsilon) for tile in tiles]
                continue
            sums = [self._project(linear, inputs, masks) for linear in operation.linears]
            match operation:
                case Attention():
                    heads = [
                        torch.cat([self._normed(tile.unflatten(1, (-1, spec.head_size)), by) for tile in each])[:rows]
                        for each, by in zip(sums, (*(operation.head_norms or (None, None)), None), strict=True)
                    ]
                    inputs = self._attend(operation, heads, rope_table[operation.rope_index], slots, runs)
                case GatedActivation():
                    inputs = [activate(gate, up, operation.activation) for gate, up in zip(*sums, strict=True)]
                case ResidualAdd():
                    added = [self._normed(tile, operation.norm) * operation.multiplier for tile in sums[0]]
                    tiles = [tile + more for tile, more in zip(tiles, added, strict=True)]

        if not batch.logit_rows:
            return torch.empty(0, spec.vocabulary, device=self._device)
        final, last = torch.cat(tiles), spec.final_norm
        wanted = self._tiles(tables.logit_rows, batch.logit_rows)
        normed = [norm(final[tile], self._norms[last], last.epsilon) for tile in wanted]
        return torch.cat([soft_cap(functional.linear(tile, self._head).float(), spec.cap) for tile in normed])[
            : batch.logit_rows
        ]

    def sample(self, logits: torch.Tensor, chunks: list[Chunk]) -> list[Iterable[SampledToken]]:
        return sample_on_host(logits.numpy(force=True), chunks)

    def _normed(self, rows: torch.Tensor, by: Norm | None) -> torch.Tensor:
        """Applies the norm, if there is one. The result stays float32."""
        return functional.rms_norm(rows, rows.shape[-1:], self._norms[by], by.epsilon) if by else rows

    def _tiles(self, table: Any, count: int) -> tuple[torch.Tensor, ...]:
        return torch.tensor(table[: count + -count % TILE].tolist(), device=self._device).split(TILE)

    def _project(
        self, linear: Linear, tiles: list[torch.Tensor], masks: list[dict[int, torch.Tensor]]
    ) -> list[torch.Tensor]:
        loras = self._loras[linear]
        return [
            project(tile, self._matrices[linear], [(loras[index], mask[index]) for index in mask if index in loras])
            for tile, mask in zip(tiles, masks, strict=True)
        ]

    def _attend(
        self,
        operation: Attention,
        heads: list[torch.Tensor],
        rope_table: torch.Tensor,
        slots: torch.Tensor,
        runs: list[_Run],
    ) -> list[torch.Tensor]:
        queries, keys = (rotate(each, rope_table) if operation.rotary else each.bfloat16() for each in heads[:2])
        cache, outputs = self._cache[operation.layer], []
        cache[slots] = torch.stack((keys, heads[2].bfloat16()), 1)
        for run in runs:
            end = len(run.slots)
            first = (
                max(0, end - PAGE_TOKENS + 1 - operation.window) // PAGE_TOKENS * PAGE_TOKENS if operation.window else 0
            )
            mixed = attend(queries[run.queries], cache[run.slots[first:]], operation, end)
            outputs.append(mixed[run.places])
        return list(functional.pad(torch.cat(outputs).flatten(1), (0, 0, 0, -len(slots) % TILE)).split(TILE))

    def _runs(self, batch: Batch, row: int, count: int) -> list[_Run]:
        start, page_list = batch.tables.positions.item(row), batch.tables.page_lists.item(row)
        last = start + count - 1
        pages = torch.tensor(batch.tables.pages[page_list : page_list + pages_for(last + 1)].tolist())
        # A position that no token of the run can see is replaced by one that it can see, because its page may belong to
        # another job by now.
        seen = max(0, start - self._spec.window + 1) if self._spec.window else 0
        positions = torch.arange(len(pages) * PAGE_TOKENS).clamp(seen, last)
        slots = (pages[positions // PAGE_TOKENS] * PAGE_TOKENS + positions % PAGE_TOKENS).to(self._device)
        rows = (row + (positions - start).clamp(min=0)).to(self._device)
        return [
            _Run(
                rows[at : at + PAGE_TOKENS],
                slice(max(0, start - at), min(PAGE_TOKENS, last + 1 - at)),
                slots[: at + PAGE_TOKENS],
            )
            for at in range(start // PAGE_TOKENS * PAGE_TOKENS, last + 1, PAGE_TOKENS)
        ]
