"""The nouns that the fast runner's parts share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

# Tokens in a page of the key-value cache.
PAGE = 64

QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
OUT = "self_attn.o_proj"
GATE, UP, DOWN = "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"
PROJECTIONS = (*QKV, OUT, GATE, UP, DOWN)


class Unsuited(Exception):
    """The fast runner should not run this. The message says why, as a clause."""


@dataclass(frozen=True)
class Shape:
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    epsilon: float
    # For each layer, how many tokens a token sees, itself included. None is all before it.
    windows: tuple[int | None, ...]

    @property
    def layers(self) -> int:
        return len(self.windows)


@dataclass(frozen=True)
class Matrix:
    """A projection's weight [outputs, inputs]: bfloat16, or bitsandbytes' packed NF4 codes with their state."""

    values: torch.Tensor
    state: Any
    bias: torch.Tensor | None

    @property
    def size(self) -> tuple[int, int]:
        outputs, inputs = (self.values if self.state is None else self.state).shape
        return outputs, inputs


@dataclass(frozen=True)
class Lora:
    """Adds `inputs @ down.T @ up.T` to a projection. PEFT's scaling is in `up`."""

    down: torch.Tensor
    up: torch.Tensor


# By the projection's name in the checkpoint.
Adapter = dict[str, Lora]


@dataclass(frozen=True)
class Piece:
    """A chunk, with what the runner knows of its sequence."""

    # Its place in the backend's list of adapters.
    adapter: int
    start: int
    tokens: list[int]
    wanted: int
    pages: list[int]


class Backend(Protocol):
    """The arithmetic, and the cache's memory."""

    step_tokens: int
    cheap_tokens: int
    page_bytes: int
    traits: dict[str, Any]

    def allocate(self, pages: int) -> None:
        """Makes the cache, once, before the first step."""

    def copy_page(self, source: int, target: int) -> None: ...

    def run(self, pieces: list[Piece], turns: torch.Tensor) -> torch.Tensor:
        """Logits for the wanted tokens. `turns` [position, 2, head_size / 2] holds the rotary cosines and sines."""
