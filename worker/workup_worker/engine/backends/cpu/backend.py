"""The forward pass on a CPU. Each step is described in tables, which the model's phases read."""

from collections.abc import Iterable

import numpy as np
import torch

from workup_worker.engine.backends.interface import Batch
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.models import Adapter, Model
from workup_worker.engine.types import Chunk

from . import records
from .adapters import AdapterTable, PackedAdapter
from .attention import scratch_bytes
from .matmul import SUM_ROW, kernel_path
from .packing import map_zeroed, pad_to_tiles
from .program import Program
from .records import ALL_ROWS, LOGIT_ROWS
from .thread_pool import KernelThreadPool, count_threads


class CpuBackend:
    # A longer step is no faster for each token, and keeps the other jobs waiting.
    step_tokens = records.TASK_ROWS
    note, is_asynchronous = None, False

    def __init__(self, model: Model) -> None:
        spec = self._spec = model.spec
        self.fingerprint_fields = {"dtype": "bfloat16", "cpu_kernels": kernel_path()}
        # Up to this many tokens, a step is limited by memory bandwidth and not by arithmetic.
        self.cheap_tokens = {"avx512bf16": 4, "avx512bw": 3}.get(kernel_path(), 2)
        self.run_tokens = max(1, records.SPAN_ROWS * spec.kv_heads // spec.heads)
        self.thread_pool = KernelThreadPool(count_threads())
        program = self._program = Program(model, self.thread_pool.threads)
        self.page_bytes = spec.layers * program.layer_bytes

        attention_rows = self.run_tokens * spec.heads // spec.kv_heads
        scratch = max(2 * records.TASK_ROWS * SUM_ROW, scratch_bytes(attention_rows, spec.head_size) + SUM_ROW)
        self._step = np.zeros(1, records.STEP)
        for name, value in {
            "scratch_bytes": pad_to_tiles(scratch),
            "scratch": program.rows(pad_to_tiles(scratch), self.thread_pool.threads).ctypes.data,
            "rounded": program.rounded,
            "page_bytes": self.page_bytes,
            "heads": spec.heads,
            "kv_heads": spec.kv_heads,
            "head_size": spec.head_size,
            "qkv_width": program.queries + 2 * program.keys,
            "key_column": program.queries,
            "value_column": program.queries + program.keys,
        }.items():
            self._step[name] = value
        self._adapters, self._most_ranks = AdapterTable(program.phases, program.projections), 0
        self.place_adapters(dict(enumerate(map(self.pack_adapter, model.adapters[1:]), 1)))

    def pack_adapter(self, adapter: Adapter) -> PackedAdapter:
        return self._adapters.pack(adapter)

    def place_adapters(self, packed: dict[int, PackedAdapter | None]) -> None:
        ranks = max([1, *(int(each.loras["ranks"].max()) for each in packed.values() if each)])
        if ranks > self._most_ranks:
            self._step["shrunk"], self._most_ranks = self._program.rows(128 * ranks).ctypes.data, ranks
        self._phases = self._adapters.place(packed)
        self._step["phases"], self._step["phase_count"] = self._phases.ctypes.data, len(self._phases)

    def allocate(self, pages: int, batch: Batch, rope_table: torch.Tensor) -> None:
        self._cache, self._rope_table = map_zeroed(pages * self.page_bytes).reshape(pages, -1), rope_table
        self._step["cache"], self._step["rope_table"] = self._cache.ctypes.data, rope_table.data_ptr()
        self._step["positions"] = len(rope_table) // len(self._spec.rope_kinds)

    def copy_page(self, source: int, target: int) -> None:
        self._cache[target] = self._cache[source]

    def zero_pages(self, pages: list[int]) -> None:
        self._cache[pages] = 0

    def zero_step(self, empty: Batch) -> None:
        for rows in self._program.activations:
            # Rows that were never written take up no memory.
            rows[rows.any(axis=1)] = 0

    def run(self, batch: Batch) -> torch.Tensor:
        """Uses only NumPy, because torch would wake its own threads, which then spin on the kernels' cores."""
        self._embed(batch)
        pages = batch.tables.pages[: batch.pages].astype(np.int64)
        tables, views = [pages, self._phases], []
        for view in (ALL_ROWS, LOGIT_ROWS):
            rows, spans, runs = _lay_out(batch, view, pages.ctypes.data)
            tables += [spans, runs]
            views.append((rows, spans.ctypes.data, len(spans), runs.ctypes.data, len(runs)))
        tables.append(np.array(views, records.VIEW))
        logits = np.empty((batch.logit_rows, pad_to_tiles(self._spec.vocabulary)), np.float32)
        step = self._step.copy()
        step["views"], step["logits"] = tables[-1].ctypes.data, logits.ctypes.data
        self.thread_pool.run(step, tables)
        # The kernels write the logits in the order of the rows, which may differ from the order of the chunks.
        wanted = batch.tables.logit_rows[: batch.logit_rows].tolist()
        if wanted != (rising := sorted(wanted)):
            logits = logits[np.searchsorted(rising, wanted)]
        return torch.from_numpy(logits[:, : self._spec.vocabulary])

    def sample(self, logits: torch.Tensor, chunks: list[Chunk]) -> list[Iterable[SampledToken]]:
        return sample_on_host(logits.numpy(), chunks)

    def _embed(self, batch: Batch) -> None:
        tokens = batch.tables.tokens[: batch.rows]
        pairs, rows = (
            self._program.embedding[tokens >> 6, :, tokens & 63],
            self._program.residuals[ALL_ROWS][: len(tokens)],
        )
        # A bfloat16 is the high half of a float32.
        rows[:, 0::2], rows[:, 1::2] = pairs << 16, pairs & 0xFFFF0000
        for places, embeddings in batch.prompt_embeddings:
            rows.view(np.float32)[places] = embeddings.numpy()
        rows.view(np.float32)[...] *= self._spec.embedding_multiplier


def _lay_out(batch: Batch, view: int, pages: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Returns a view's number of rows, its spans and its runs."""
    tables, spans, runs, place = batch.tables, list[tuple[int, int, int]](), [], 0
    for first, rows, wanted in tables.runs[: batch.runs].tolist():
        if not (count := rows if view == ALL_ROWS else wanted):
            continue
        row = first + rows - count
        adapter = tables.adapters.item(row)
        runs.append((row, count, place, tables.positions.item(row), pages + 8 * tables.page_lists.item(row)))
        if spans and spans[-1][2] == adapter and spans[-1][1] + count <= records.SPAN_ROWS:
            spans[-1] = spans[-1][0], spans[-1][1] + count, adapter
        elif adapter:
            spans.append((place, count, adapter))
        place += count
    return place, np.array(spans, records.SPAN), np.array(runs, records.RUN)
