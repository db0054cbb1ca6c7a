"""The types that the scheduler and the runners share. This module does not import torch at run time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from workup_worker.engine.decode.sampler import SampledToken, Sampler

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ModelSource:
    """A model, tokenizer or adapter, downloaded and identified."""

    name: str
    folder: Path
    commit: str | None
    # The hash of the files that decide its behaviour.
    sha256: str


@dataclass(frozen=True)
class ModelSources:
    """What a runner is built from."""

    base: ModelSource
    # The adapters by stage. Each has been checked against the base's name.
    adapters: dict[str, ModelSource]
    device: str
    # The weights are too large for one GPU, so they are spread over all of them. Only the plain runner does that.
    multi_gpu: bool = False
    # If the machine has a GPU that is not being used, this says why.
    warning: str | None = None


@dataclass(frozen=True, repr=False)
class Media:
    """The part of a prompt that is not text. The prompt's tokens contain only placeholders for it."""

    # The hash of the fields below. Two prompts with the same tokens are equal only if this is equal too.
    sha256: str
    # The positions whose embeddings the caller gave, in ascending order, and the embeddings as [positions, hidden
    # size].
    positions: list[int] = field(default_factory=list)
    embeddings: torch.Tensor | None = None
    # The processor's output for images and audio, as arguments for the model's forward pass over the whole prompt.
    inputs: dict[str, Any] = field(default_factory=dict)

    def embeddings_between(self, start: int, end: int) -> tuple[list[int], torch.Tensor] | None:
        """Returns the positions, counted from `start`, and the embeddings that lie between `start` and `end`."""
        first, last = bisect_left(self.positions, start), bisect_left(self.positions, end)
        if self.embeddings is None or first == last:
            return None
        return [position - start for position in self.positions[first:last]], self.embeddings[first:last]


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens of one sequence, within a step.

    `start` is the first token's position. After rejected drafts it may lie before the end of the sequence's previous
    chunk, and whatever the runner holds from `start` on is then invalid. It never lies before that chunk's start.
    """

    sequence: int
    start: int
    tokens: list[int]
    # How many of the last tokens need logits: 0 in the middle of a prompt, 1 to decode, and more to verify a draft.
    logit_rows: int
    # Samples tokens from those logits. `Runner.forward` does not need it.
    sampler: Sampler | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def draft(self) -> list[int]:
        """The draft tokens, each of which leads to one row of logits after the first."""
        return self.tokens[len(self.tokens) - self.logit_rows + 1 :]

    def split(self, position: int) -> list[Chunk]:
        """Splits the chunk at that position, if it has tokens on both sides."""
        if not self.start < position < self.end:
            return [self]
        count, later = position - self.start, min(self.logit_rows, self.end - position)
        return [
            Chunk(self.sequence, self.start, self.tokens[:count], self.logit_rows - later),
            Chunk(self.sequence, position, self.tokens[count:], later),
        ]


class Runner(Protocol):
    """Runs the model's forward pass and samples the next tokens. Only one thread calls it."""

    name: Literal["fast", "plain"]
    # How many sequences may be open at once.
    slots: int
    # The most tokens in a step. None means a whole prompt in one step, then one token a step, and no drafts.
    step_tokens: int | None
    # How many tokens a step can carry at little more than the cost of one. Drafts fill what the jobs leave of it.
    cheap_tokens: int
    # Whether a device computes a step while the host is free to do other work.
    is_asynchronous: bool
    # The longest sequence that the cache can hold. None means that only the context limits it.
    cache_tokens: int | None
    # Everything that affects the runner's arithmetic, such as its dtype, kernel path and sometimes its thread count.
    fingerprint_fields: dict[str, Any]

    def open(
        self,
        sequence: int,
        adapter: str | None,
        tokens: list[int],
        media: Media | None = None,
        adapter_from: int = 0,
        owner: str = "",
    ) -> int | None:
        """Allocates cache for the tokens so far, under a stage's adapter or on the bare base.

        The adapter applies from the position `adapter_from` on. Only sequences of one `owner` share cached tokens.
        Returns how many leading tokens it already holds (always fewer than all), or None if too little cache is free.
        """

    def grow(self, sequence: int, start: int, end: int) -> bool:
        """Allocates cache for a chunk from `start` to `end`. Returns False if too little is free."""

    def step(self, chunks: list[Chunk], while_running: Callable[[], None] = ...) -> list[Iterable[SampledToken]]:
        """Returns each chunk's sampled tokens, one for each row of logits.

        The chunk's sampler must accept each token before the next one is read.

        `while_running` is called after the model has been launched, and before any sampler is read.
        """

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        """Returns the logits without sampling, as float32 [sum of `logit_rows`, vocabulary], in the chunks' order."""

    def close(self, sequence: int) -> None:
        """Gives the sequence's cache back."""

    def clear_caches(self, sequences: set[int]) -> None:
        """Erases what is cached of closed sequences now, and of `sequences` when each of them closes.

        `sequences` must contain every sequence that is open or waiting.
        """
