"""The forward pass on an NVIDIA GPU: the model's operations as kernel launches, on buffers that never move."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import triton

from workup_worker.engine.backends.interface import MAX_STEP_TOKENS, PAGE_TOKENS, Batch, BatchTables
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.decode.sampling_batch import SamplingBatch
from workup_worker.engine.models import (
    EMBEDDING,
    Adapter,
    Attention,
    GatedActivation,
    Matrix,
    Model,
    Norm,
    ResidualAdd,
    Unsupported,
    loras_of,
)
from workup_worker.engine.types import Chunk

from . import attention, graphs, rowwise, sampling
from .adapters import AdapterTable, MatmulInputs, PackedAdapter, pack_adapter
from .packing import pack
from .sums import PartialSums
from .tiles import MatmulRunner

_MAX_HEAD_SIZE = 256


class TritonBackend:
    # Up to 32 rows, a step is limited by reading the weights and not by arithmetic.
    step_tokens, cheap_tokens = MAX_STEP_TOKENS, 32
    is_asynchronous = True

    def __init__(self, model: Model) -> None:
        spec, weights = model.spec, model.weights
        self._spec, self._device = spec, weights.device
        self.run_tokens = attention.QUERIES // (spec.heads // spec.kv_heads)
        if not self.run_tokens or spec.head_size > _MAX_HEAD_SIZE:
            shape = f"{spec.heads // spec.kv_heads} heads of size {spec.head_size}"
            raise Unsupported(f"it does not support {shape} for each key-value head")
        self.page_bytes = spec.layers * 2 * spec.kv_heads * PAGE_TOKENS * spec.head_size * 2
        self.fingerprint_fields: dict[str, Any] = {
            "dtype": "bfloat16",
            "triton": triton.__version__,
            "gpu": "interpreter",
        }
        if self._device.type == "cuda":
            self.fingerprint_fields |= {"gpu": torch.cuda.get_device_name(self._device), "cuda": torch.version.cuda}

        self._norms = {operation: model.norm(operation) for operation in spec.norms}
        normed = {operation: operation.head_norms for operation in spec.of_type(Attention) if operation.head_norms}
        self._head_norms = {
            operation: torch.stack([self._norms[each] for each in both]) for operation, both in normed.items()
        }
        operations = (operation for operation in spec.operations if not isinstance(operation, Norm))
        self.layers = {operation: pack(model.matrices(operation.linears)) for operation in operations}
        self.head = pack([Matrix(weights.tensor(weights.head))])
        self._embedding = self.head.values if weights.head == EMBEDDING else weights.tensor(EMBEDDING).clone()

        self.multiply = MatmulRunner(list(self.layers.values()), MAX_STEP_TOKENS)
        # The head has no adapter. It is listed so that the last norm can write its rows as every other norm does.
        self._adapted = [*self.layers.values(), self.head]
        self.adapters = AdapterTable(self._adapted, MAX_STEP_TOKENS)
        self.adapters.place(dict(enumerate(map(self.pack_adapter, model.adapters[1:]), 1)))
        self._residual = self._rows(spec.hidden, torch.float32)
        self._squares = self._rows(rowwise.squares_width(spec.hidden), torch.float32)
        self._inputs, self._queries = self._rows(spec.widest).flatten(), self._rows(spec.heads * spec.head_size)
        self._lanes = self._rows(attention.LANES * spec.heads * spec.head_size, torch.float32)
        self._lane_weights = self._rows(attention.LANES * spec.heads * 2, torch.float32)
        # The interpreter gives the same sums with any tile, and checking the tiles would take most of its time.
        if not (triton.knobs.runtime.interpret and self._device.type == "cpu"):
            with self._current():
                self.multiply.verify_tiles(list(self.layers.values()), adapted=True)
                self.multiply.verify_tiles([self.head], adapted=False)

    @property
    def note(self) -> str | None:
        if not (refused := sorted(tile.rows for tile in self.multiply.rejected_tiles)):
            return None
        return (
            f"On this card the matmul tiles of {' and '.join(map(str, refused))} rows round differently from the "
            "smallest tile, which is used in their place. Results are right, but prompts and large batches are slower."
        )

    def allocate(self, pages: int, batch: Batch, rope_table: torch.Tensor) -> None:
        spec = self._spec
        size = spec.layers, pages, 2, spec.kv_heads, PAGE_TOKENS, spec.head_size
        self._cache = torch.empty(size, dtype=torch.bfloat16, device=self._device)
        self._rope_table = rope_table.contiguous().to(self._device).chunk(len(spec.rope_kinds))
        self._buffer = torch.tensor(batch.buffer, device=self._device)
        self._tables = BatchTables.from_buffer(self._buffer)
        self._empty, self._most_runs = torch.tensor(batch.buffer), batch.most_runs
        self.record()

    def pack_adapter(self, adapter: Adapter) -> PackedAdapter:
        return pack_adapter(
            self._adapted, [*(loras_of(adapter, operation.linears) for operation in self.layers), [None]]
        )

    def place_adapters(self, packed: dict[int, PackedAdapter | None]) -> None:
        if self.adapters.place(packed):
            self.record()

    def record(self) -> None:
        with self._current():
            # Recording a graph starts with a real launch, which must not write the last step's rows to the cache again.
            self._buffer.copy_(self._empty)
            # The earlier graphs point to freed buffers, so they are dropped first, in case recording fails.
            launches = {rows: functools.partial(self.launch, rows, self._most_runs(rows)) for rows in graphs.SIZES}
            self.steps: dict[int, Callable[[], None]] = {**launches}
            self.steps = {rows: graphs.record(launch, self._device) for rows, launch in launches.items()}

    def copy_page(self, source: int, target: int) -> None:
        self._cache[:, target] = self._cache[:, source]

    def zero_pages(self, pages: list[int]) -> None:
        self._cache.index_fill_(1, torch.tensor(pages, device=self._device), 0)

    def zero_step(self, empty: Batch) -> None:
        self._buffer.copy_(torch.from_numpy(empty.buffer))
        for rows in (self._residual, self._squares, self._inputs, self._queries, self._lanes, self._lane_weights):
            rows.zero_()
        self.multiply.zero()
        self.adapters.zero()

    def run(self, batch: Batch) -> torch.Tensor:
        with self._current():
            self._buffer[: batch.used].copy_(torch.from_numpy(batch.buffer[: batch.used]))
            if batch.prompt_embeddings:
                # No graph includes the copies of prompt embeddings. The same kernels give the same bytes without a
                # graph.
                self.launch(rows := graphs.padded(batch.rows), batch.most_runs(rows), batch.prompt_embeddings)
            else:
                self.steps[graphs.padded(batch.rows)]()
            if not batch.logit_rows:
                return torch.empty(0, self._spec.vocabulary, device=self._device)
            wanted, weight = self._tables.logit_rows[: batch.logit_rows], self._norms[self._spec.final_norm]
            normed = rowwise.gather_normed(wanted, self._residual, weight, self._squares)
            logits, cap = self.multiply.plain_product(self.head, normed), self._spec.cap
            return (cap * (logits / cap).tanh() if cap else logits)[:, : self._spec.vocabulary]

    def sample(self, logits: torch.Tensor, chunks: list[Chunk]) -> list[Iterable[SampledToken]]:
        if not len(logits):
            return [() for _ in chunks]
        with self._current():
            return sampling.sample(logits, SamplingBatch(chunks))

    def launch(self, rows: int, runs: int, given: Iterable[tuple[list[int], torch.Tensor]] = ()) -> None:
        """Launches every operation of the model, up to the last norm."""
        spec, tables = self._spec, self._tables
        residual, squares, queries = self._residual[:rows], self._squares[:rows], self._queries[:rows]
        rowwise.embed(tables.tokens, self._embedding, residual, spec.embedding_multiplier)
        for places, embeddings in given:
            residual[places] = embeddings.to(self._device) * spec.embedding_multiplier
        # Each operation but a `ResidualAdd` ends by writing the inputs of the next matmul.
        coming = self._each_inputs(rows)
        sums, multiplier, branch = PartialSums(residual[None][:0], 1), 1.0, None
        for operation in spec.operations:
            if isinstance(operation, Norm):
                norm = self._norms[operation], operation.epsilon
                rowwise.add_norm(sums, multiplier, residual, norm, squares, inputs := next(coming), branch)
                continue
            sums = self.multiply(layer := self.layers[operation], inputs)
            match operation:
                case Attention():
                    cache, scratch = self._cache[operation.layer], (self._lanes, self._lane_weights)
                    rope_table, norms = self._rope_table[operation.rope_index], self._head_norms.get(operation)
                    attention.rotate(
                        spec, operation, sums, squares, layer.columns, tables, rope_table, queries, cache, norms
                    )
                    attention.attend(spec, operation, queries, cache, tables, runs, *scratch, inputs := next(coming))
                case GatedActivation():
                    rowwise.activate(sums, squares, operation.activation, inputs := next(coming))
                case ResidualAdd():
                    multiplier = operation.multiplier
                    branch = (self._norms[operation.norm], float(operation.norm.epsilon)) if operation.norm else None

    def _each_inputs(self, rows: int) -> Iterator[MatmulInputs]:
        for index, layer in enumerate(self._adapted):
            yield self.adapters.inputs(index, self._inputs[: rows * layer.inputs].view(rows, -1), self._tables.adapters)

    def _rows(self, width: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.zeros(MAX_STEP_TOKENS, width, dtype=dtype, device=self._device)

    def _current(self) -> contextlib.AbstractContextManager[Any]:
        """Triton launches on the calling thread's current device."""
        return torch.cuda.device(self._device) if self._device.type == "cuda" else contextlib.nullcontext()
