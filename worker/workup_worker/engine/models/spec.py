"""The one description of a model's forward pass. A family writes it, and every back end reads it.

A model is a list of steps over a float32 residual stream. A `Norm` reads the stream. An `Attend` or a `Gate` reads the
norm's rows. An `Add` projects their result and adds it to the stream. The last step is the norm before the head.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar


class Unsuited(Exception):
    """The fast runner, or one of its back ends, should not run this. The message says why, as a clause."""


@dataclass(frozen=True)
class Linear:
    """`outputs` rows of a checkpoint's linear layer, from `first` on: a fused layer holds several."""

    name: str
    outputs: int
    inputs: int
    first: int = 0


@dataclass(frozen=True)
class Activation:
    """`x * sigmoid(linear * x + cubic * x**3)`."""

    linear: float
    cubic: float


_TANH_GELU = Activation(math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))
# By the names that transformers' configs use.
ACTIVATIONS = {"silu": Activation(1, 0), "gelu_pytorch_tanh": _TANH_GELU, "gelu_new": _TANH_GELU}


@dataclass(frozen=True)
class Norm:
    """RMS norm, times the weight of this name plus the offset, and times the multiplier."""

    weight: str
    epsilon: float
    multiplier: float = 1
    offset: float = 0


@dataclass(frozen=True)
class Attend:
    # Queries, keys and values.
    linears: tuple[Linear, ...]
    # Its place in the cache.
    layer: int
    scale: float
    # How many tokens a token sees, itself included. None is all before it.
    window: int | None = None
    rotary: bool = True
    # Which of the model's `rotaries` gives the angles.
    angles: int = 0
    # For each head of the queries and of the keys, before they turn. Both have one epsilon.
    head_norms: tuple[Norm, Norm] | None = None
    # A score becomes `cap * tanh(score / cap)`.
    cap: float | None = None


@dataclass(frozen=True)
class Gate:
    """`activation(gate) * up`."""

    linears: tuple[Linear, ...]
    activation: Activation


@dataclass(frozen=True)
class Add:
    linears: tuple[Linear, ...]
    multiplier: float = 1
    # Of the projection, before it is multiplied and added.
    norm: Norm | None = None


Step = Norm | Attend | Gate | Add
Kind = TypeVar("Kind", Norm, Attend, Gate, Add)


@dataclass(frozen=True)
class Spec:
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    steps: tuple[Step, ...]
    embedding_multiplier: float = 1
    # Whether transformers' embedding layer applies that, so that prompt embeddings have it already.
    embeds_multiplied: bool = False
    # The kinds of layer that have rotary angles of their own, as the config names them.
    rotaries: tuple[str | None, ...] = (None,)
    # As an `Attend`'s, for the logits.
    cap: float | None = None

    def each(self, kind: type[Kind]) -> list[Kind]:
        return [step for step in self.steps if isinstance(step, kind)]

    def changed(self, kind: type[Kind], fields: Callable[[Kind], dict[str, Any]]) -> "Spec":
        """With other `fields` in every step of one kind."""
        steps = (dataclasses.replace(step, **fields(step)) if isinstance(step, kind) else step for step in self.steps)
        return dataclasses.replace(self, steps=tuple(steps))

    @property
    def layers(self) -> int:
        return len(self.each(Attend))

    @property
    def norms(self) -> list[Norm]:
        """Those within other steps too."""
        of_heads = [norm for step in self.each(Attend) for norm in step.head_norms or ()]
        return [*self.each(Norm), *of_heads, *(step.norm for step in self.each(Add) if step.norm)]

    @property
    def final_norm(self) -> Norm:
        return self.each(Norm)[-1]

    @property
    def linears(self) -> list[Linear]:
        return [linear for step in self.steps if not isinstance(step, Norm) for linear in step.linears]

    @property
    def widest(self) -> int:
        """The most inputs of any linear layer."""
        return max(linear.inputs for linear in self.linears)

    @property
    def window(self) -> int | None:
        """No layer looks further back than this."""
        windows = [step.window or 0 for step in self.each(Attend)]
        return max(windows) if all(windows) else None
