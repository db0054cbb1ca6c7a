"""The interface that a back end implements, and the flat batch that the fast runner gives it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    import torch

    from workup_worker.engine.decode.sampler import SampledToken
    from workup_worker.engine.models import Adapter
    from workup_worker.engine.types import Chunk

# Tokens in a page of the key-value cache.
PAGE_TOKENS = 64
# The most tokens in a step.
MAX_STEP_TOKENS = 1024


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class PlacedChunk(NamedTuple):
    """A chunk, with what the runner knows of its sequence."""

    chunk: Chunk
    # The adapter's index in the model's list of adapters.
    adapter: int
    # The cache page for each 64 positions. Pages that are behind a sliding window are -1.
    pages: list[int]
    # The offsets in the chunk at which the caller gave embeddings, and those embeddings.
    prompt_embeddings: tuple[list[int], torch.Tensor] | None = None


class BatchTables(NamedTuple):
    """A batch's tables, as views of one int32 buffer: NumPy's on the host, or torch's on a device.

    There is a row for each token, and rows are sorted by adapter. Unused rows are zero, with a slot of -1.
    """

    tokens: Any
    positions: Any
    adapters: Any
    # The cache slot for the row's keys and values: its page times 64, plus its offset in the page.
    slots: Any
    # The index in `pages` at which the page list of the row's sequence begins.
    page_lists: Any
    # The rows that need logits, in the chunks' order.
    logit_rows: Any
    # Runs of consecutive rows of one sequence. Each is three numbers: the first row, the number of rows, and how many
    # of the last rows need logits.
    runs: Any
    pages: Any

    @classmethod
    def from_buffer(cls, buffer: Any) -> BatchTables:
        by_row = (buffer[table * MAX_STEP_TOKENS : (table + 1) * MAX_STEP_TOKENS] for table in range(6))
        return cls._make(
            (*by_row, buffer[6 * MAX_STEP_TOKENS : _FIXED_LENGTH].reshape(MAX_STEP_TOKENS, 3), buffer[_FIXED_LENGTH:])
        )


_FIXED_LENGTH = 9 * MAX_STEP_TOKENS


class Batch:
    """One step, in a buffer whose address and layout never change, as a CUDA graph needs."""

    def __init__(self, sequences: int, positions: int, run_tokens: int) -> None:
        """The batch has room for `sequences` chunks, none of which goes beyond `positions`."""
        self.sequences, self.positions, self._run_tokens = sequences, positions, run_tokens
        self.buffer = np.zeros(_FIXED_LENGTH + sequences * pages_for(positions), np.int32)
        self.tables = BatchTables.from_buffer(self.buffer)
        self.fill([])

    def most_runs(self, rows: int) -> int:
        return min(rows, rows // self._run_tokens + self.sequences)

    def fill(self, placed: list[PlacedChunk]) -> None:
        tokens, positions, adapters, slots, page_lists, runs, pages = (list[int]() for _ in range(7))
        wanted = [range(0)] * len(placed)
        # The rows that start from the caller's embeddings instead of their tokens' embeddings.
        self.prompt_embeddings: list[tuple[list[int], torch.Tensor]] = []
        # Sorting puts the rows of one adapter together, so that they share each pass over its weights.
        for index in sorted(range(len(placed)), key=lambda index: placed[index].adapter):
            chunk, adapter, own, given = placed[index]
            if given:
                self.prompt_embeddings.append(([len(tokens) + place for place in given[0]], given[1]))
            count, end = len(chunk.tokens), len(tokens) + len(chunk.tokens)
            wanted[index] = range(end - chunk.logit_rows, end)
            for row in range(len(tokens), end, self._run_tokens):
                rows = min(self._run_tokens, end - row)
                runs += row, rows, min(rows, max(0, row + rows - wanted[index].start))
            mine = range(chunk.start, chunk.end)
            tokens += chunk.tokens
            positions += mine
            adapters += [adapter] * count
            slots += [own[position // PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS for position in mine]
            page_lists += [len(pages)] * count
            pages += own[: pages_for(chunk.end)]
        if len(tokens) > MAX_STEP_TOKENS or len(placed) > self.sequences:
            raise ValueError(f"A step holds at most {MAX_STEP_TOKENS} tokens of {self.sequences} sequences.")
        wanted_rows = [row for rows in wanted for row in rows]
        self.buffer[:_FIXED_LENGTH] = 0
        self.tables.slots[:] = -1
        columns = tokens, positions, adapters, slots, page_lists, wanted_rows, runs, pages
        for table, values in zip(self.tables, columns, strict=True):
            table.reshape(-1)[: len(values)] = values
        self.rows, self.logit_rows, self.runs, self.pages = len(tokens), len(wanted_rows), len(runs) // 3, len(pages)

    @property
    def used(self) -> int:
        """The length of the part of the buffer that the step reads."""
        return _FIXED_LENGTH + self.pages


class Backend(Protocol):
    """Computes the forward pass and owns the cache's memory. A row's logits depend only on its own sequence."""

    # These four mean the same as on a `Runner`.
    step_tokens: int
    cheap_tokens: int
    is_asynchronous: bool
    fingerprint_fields: dict[str, Any]
    # The most tokens in a run.
    run_tokens: int
    page_bytes: int

    @property
    def note(self) -> str | None:
        """If the back end is slower on this device than it could be, this says why."""

    def allocate(self, pages: int, batch: Batch, rope_table: torch.Tensor) -> None:
        """Called once, before the first step.

        `rope_table` [position, 2, head_size / 2] holds the rotary cosines and sines. It has all positions for the first
        of the spec's `rope_kinds`, then all for the second, and so on.
        """

    def pack_adapter(self, adapter: Adapter) -> Any:
        """Converts an adapter to the form that `place_adapters` takes. Any thread may call this, even during a step."""

    def place_adapters(self, packed: dict[int, Any]) -> None:
        """Puts each adapter at its index in the list of adapters, where None empties an index. Call it between steps.

        The logits under every other adapter do not change.
        """

    def copy_page(self, source: int, target: int) -> None: ...

    def zero_pages(self, pages: list[int]) -> None: ...

    def zero_step(self, empty: Batch) -> None:
        """Zeroes what earlier steps left outside the cache: their tokens and activations."""

    def run(self, batch: Batch) -> torch.Tensor:
        """Returns float32 logits [batch.logit_rows, vocabulary]. It need not wait for the device."""

    def sample(self, logits: torch.Tensor, chunks: list[Chunk]) -> list[Iterable[SampledToken]]:
        """Returns the same as `Runner.step`."""
