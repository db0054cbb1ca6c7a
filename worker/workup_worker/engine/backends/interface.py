"""What the fast runner asks of a back end, and the one flat batch that it hands over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    import torch

    from workup_worker.engine.decode.sampler import Pick
    from workup_worker.engine.models import Adapter
    from workup_worker.engine.types import Chunk

# Tokens in a page of the key-value cache.
PAGE = 64
# The most tokens in a step.
ROWS = 1024


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Placed(NamedTuple):
    """A chunk, with what the runner knows of its sequence."""

    chunk: Chunk
    # Its place in the model's list of adapters.
    adapter: int
    # The cache's page for each 64 positions. Those behind a sliding window are -1.
    pages: list[int]
    # The places in the chunk whose embeddings are given, and those.
    given: tuple[list[int], torch.Tensor] | None = None


class Tables(NamedTuple):
    """A batch's tables, as views of one int32 buffer: NumPy's on the host, or torch's on a device.

    There is a row for each token, and rows are sorted by adapter. Unused rows are zero, with a slot of -1.
    """

    tokens: Any
    positions: Any
    adapters: Any
    # Where in the cache the row's keys and values go: its page times 64, plus its place there.
    slots: Any
    # Where in `pages` its sequence's list begins.
    page_lists: Any
    # The rows whose logits are wanted, in the chunks' order.
    wanted: Any
    # Neighbouring rows of one sequence, three numbers each: the first row, how many, and how many last are wanted.
    runs: Any
    pages: Any

    @classmethod
    def over(cls, buffer: Any) -> Tables:
        by_row = (buffer[table * ROWS : (table + 1) * ROWS] for table in range(6))
        return cls._make((*by_row, buffer[6 * ROWS : _FIXED].reshape(ROWS, 3), buffer[_FIXED:]))


_FIXED = 9 * ROWS


class Batch:
    """One step, in a buffer whose address and layout never change, as a CUDA graph needs."""

    def __init__(self, sequences: int, positions: int, run_tokens: int) -> None:
        """For up to `sequences` chunks, none of which goes beyond `positions`."""
        self.sequences, self.positions, self._run_tokens = sequences, positions, run_tokens
        self.buffer = np.zeros(_FIXED + sequences * pages_for(positions), np.int32)
        self.tables = Tables.over(self.buffer)
        self.fill([])

    def most_runs(self, rows: int) -> int:
        return min(rows, rows // self._run_tokens + self.sequences)

    def fill(self, placed: list[Placed]) -> None:
        tokens, positions, adapters, slots, page_lists, runs, pages = (list[int]() for _ in range(7))
        wanted = [range(0)] * len(placed)
        # Rows that start from these embeddings, and not from their tokens'.
        self.given: list[tuple[list[int], torch.Tensor]] = []
        # Side by side, the rows of one adapter share each pass over its weights.
        for index in sorted(range(len(placed)), key=lambda index: placed[index].adapter):
            chunk, adapter, own, given = placed[index]
            if given:
                self.given.append(([len(tokens) + place for place in given[0]], given[1]))
            count, end = len(chunk.tokens), len(tokens) + len(chunk.tokens)
            wanted[index] = range(end - chunk.wanted, end)
            for row in range(len(tokens), end, self._run_tokens):
                rows = min(self._run_tokens, end - row)
                runs += row, rows, min(rows, max(0, row + rows - wanted[index].start))
            mine = range(chunk.start, chunk.end)
            tokens += chunk.tokens
            positions += mine
            adapters += [adapter] * count
            slots += [own[position // PAGE] * PAGE + position % PAGE for position in mine]
            page_lists += [len(pages)] * count
            pages += own[: pages_for(chunk.end)]
        if len(tokens) > ROWS or len(placed) > self.sequences:
            raise ValueError(f"A step holds at most {ROWS} tokens of {self.sequences} sequences.")
        wanted_rows = [row for rows in wanted for row in rows]
        self.buffer[:_FIXED] = 0
        self.tables.slots[:] = -1
        columns = tokens, positions, adapters, slots, page_lists, wanted_rows, runs, pages
        for table, values in zip(self.tables, columns, strict=True):
            table.reshape(-1)[: len(values)] = values
        self.rows, self.wanted, self.runs, self.pages = len(tokens), len(wanted_rows), len(runs) // 3, len(pages)

    @property
    def used(self) -> int:
        """The length of the part of the buffer that the step reads."""
        return _FIXED + self.pages


class Backend(Protocol):
    """The arithmetic, and the cache's memory. A row's logits depend on its own sequence alone."""

    # As for a `Runner`.
    step_tokens: int
    cheap_tokens: int
    is_asynchronous: bool
    traits: dict[str, Any]
    # The most tokens in a run.
    run_tokens: int
    page_bytes: int

    @property
    def note(self) -> str | None:
        """Why it is slower on this device than it could be."""

    def allocate(self, pages: int, batch: Batch, turns: torch.Tensor) -> None:
        """Once, before the first step. `turns` [position, 2, head_size / 2] holds the rotary cosines and sines.

        It has all positions for each of the spec's `rotaries` in turn.
        """

    def pack_adapter(self, adapter: Adapter) -> Any:
        """As `place_adapters` takes it. Any thread may call this, beside a step."""

    def place_adapters(self, packed: dict[int, Any]) -> None:
        """Between steps: puts each at that place in the list of adapters, or empties the place for None.

        The logits under every other adapter stay the same bytes.
        """

    def copy_page(self, source: int, target: int) -> None: ...

    def zero_pages(self, pages: list[int]) -> None: ...

    def zero_step(self, empty: Batch) -> None:
        """Zeroes what earlier steps left outside the cache: their tokens and activations."""

    def run(self, batch: Batch) -> torch.Tensor:
        """Float32 logits [batch.wanted, vocabulary]. It need not wait for the device."""

    def sample(self, logits: torch.Tensor, chunks: list[Chunk]) -> list[Iterable[Pick]]:
        """What `Runner.step` returns."""
