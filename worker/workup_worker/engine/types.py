"""The nouns that the scheduler and the runners share. No torch at run time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from workup_worker.engine.decode.sampler import Pick, Sampler

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Source:
    """A model, tokenizer or adapter, downloaded and identified."""

    name: str
    folder: Path
    commit: str | None
    # Of the files that decide its behaviour.
    sha256: str


@dataclass(frozen=True)
class Sources:
    """What a runner is built from."""

    base: Source
    # By stage. Each has been checked against the base's name.
    adapters: dict[str, Source]
    device: str
    # The weights are too large for one GPU, so they are spread over all of them. Only the plain runner does that.
    spread: bool = False
    # Why a GPU that the machine has is not the device.
    warning: str | None = None


@dataclass(frozen=True, repr=False)
class Media:
    """What a prompt holds that its tokens do not tell. Those only keep its places."""

    # Of all below. Prompts with the same tokens are the same only if this is too.
    sha256: str
    # The rising positions whose embeddings are given, and those as [positions, hidden size].
    positions: list[int] = field(default_factory=list)
    embeddings: torch.Tensor | None = None
    # What the model's processor made of pictures and sound, as arguments of its forward pass over the whole prompt.
    inputs: dict[str, Any] = field(default_factory=dict)

    def within(self, start: int, end: int) -> tuple[list[int], torch.Tensor] | None:
        """The given embeddings from `start` to `end`, with their places counted from `start`."""
        first, last = bisect_left(self.positions, start), bisect_left(self.positions, end)
        if self.embeddings is None or first == last:
            return None
        return [position - start for position in self.positions[first:last]], self.embeddings[first:last]


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens of one sequence, within a step.

    `start` is the first token's position. It may lie before the end of the sequence's last chunk, when drafts were
    rejected: whatever the runner holds from `start` on is void. It never lies before that chunk's start.
    """

    sequence: int
    start: int
    tokens: list[int]
    # Logits are wanted after each of this many last tokens: 0 in mid-prompt, 1 to decode, more to check drafts.
    wanted: int
    # What picks tokens from those logits. `Runner.forward` needs none.
    sampler: Sampler | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def draft(self) -> list[int]:
        """The guesses that lead to each wanted row after the first."""
        return self.tokens[len(self.tokens) - self.wanted + 1 :]

    def split(self, position: int) -> list[Chunk]:
        """Into the tokens before that position and the rest, if it has both."""
        if not self.start < position < self.end:
            return [self]
        count, later = position - self.start, min(self.wanted, self.end - position)
        return [
            Chunk(self.sequence, self.start, self.tokens[:count], self.wanted - later),
            Chunk(self.sequence, position, self.tokens[count:], later),
        ]


class Runner(Protocol):
    """Turns tokens into the next ones. Only one thread calls it."""

    name: Literal["fast", "plain"]
    # How many sequences may be open at once.
    slots: int
    # The most tokens that a step should hold. None: a whole prefill, then a token a step, and no drafts.
    step_tokens: int | None
    # How many tokens a step can carry at little more than the cost of one. Drafts fill what the jobs leave of it.
    cheap_tokens: int
    # Whether a device computes a step while the host is free to do other work.
    is_asynchronous: bool
    # The longest sequence that the cache can ever hold. None: only the context limits it.
    cache_tokens: int | None
    # What decides the runner's arithmetic (dtype, kernel path, threads if they matter), for the fingerprint.
    traits: dict[str, Any]

    def open(
        self,
        sequence: int,
        adapter: str | None,
        tokens: list[int],
        media: Media | None = None,
        adapter_from: int = 0,
        owner: str = "",
    ) -> int | None:
        """Takes cache for the tokens so far, under a stage's adapter or on the bare base.

        The adapter applies from the position `adapter_from` on. Only sequences of one `owner` share cached tokens.
        Returns how many leading tokens it already holds (always fewer than all), or None if too little cache is free.
        """

    def grow(self, sequence: int, start: int, end: int) -> bool:
        """Takes cache for a chunk from `start` to `end`. False if too little is free."""

    def step(self, chunks: list[Chunk], meanwhile: Callable[[], None] = ...) -> list[Iterable[Pick]]:
        """For each chunk, a pick for each wanted row. Its sampler must accept one before the next is read.

        `meanwhile` is called when the model has been launched, and before any sampler is read.
        """

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        """A step that gives logits and picks nothing: float32 [sum of wanted, output rows], in the chunks' order."""

    def close(self, sequence: int) -> None:
        """Gives the sequence's cache back."""

    def forget(self, sequences: set[int]) -> None:
        """Keeps nothing of closed sequences, nor of these once they close. They are all that are open or waiting."""
