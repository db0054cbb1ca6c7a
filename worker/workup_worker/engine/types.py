"""The nouns that the scheduler and the runners share. No torch at run time."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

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


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens of one sequence, within a step.

    `start` is the first token's position. It may lie before the end of the sequence's last chunk, when drafts were
    rejected: whatever the runner holds from `start` on is void.
    """

    sequence: int
    start: int
    tokens: list[int]
    # Logits are wanted after each of this many last tokens: 0 in mid-prompt, 1 to decode, more to check drafts.
    wanted: int


class Runner(Protocol):
    """Turns tokens into logits. Only one thread calls it."""

    name: Literal["fast", "plain"]
    # How many sequences may be open at once.
    slots: int
    # The most tokens that a step should hold. None: a whole prefill, then a token a step, and no drafts.
    step_tokens: int | None
    # How many tokens a step can carry at little more than the cost of one. Drafts fill what the jobs leave of it.
    cheap_tokens: int
    # The longest sequence that the cache can ever hold. None: only the context limits it.
    cache_tokens: int | None
    # What decides the runner's arithmetic (dtype, kernel path, threads if they matter), for the fingerprint.
    traits: dict[str, Any]

    def open(self, sequence: int, adapter: str | None, prompt: list[int], capacity: int) -> int | None:
        """Reserves room for `capacity` tokens under a stage's adapter, or on the bare base.

        Returns how many leading tokens of the prompt it already holds (always fewer than all), or None if there is
        no room until another sequence closes.
        """

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        """Float32 logits, [sum of wanted, output rows], in the chunks' order."""

    def close(self, sequence: int) -> None:
        """Gives the sequence's room back."""
