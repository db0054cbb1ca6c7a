"""The one description of a model's forward pass. A family writes it, and every back end reads it.

A model is a list of operations on a float32 residual stream. A `Norm` reads the stream. An `Attention` or a
`GatedActivation` reads the norm's rows. A `ResidualAdd` projects their result and adds it to the stream. The last
operation is the norm before the head.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar


class Unsupported(Exception):
    """The fast runner, or one of its back ends, cannot run this. The message is a clause that gives the reason."""


@dataclass(frozen=True)
class Linear:
    """`outputs` rows of a checkpoint's linear layer, starting at row `first`. A fused layer holds several of these."""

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
class Attention:
    # Queries, keys and values.
    linears: tuple[Linear, ...]
    # The layer's index in the key-value cache.
    layer: int
    scale: float
    # The sliding window: how many tokens a token attends to, itself included. None means all earlier tokens.
    window: int | None = None
    rotary: bool = True
    # The index of this layer's rotary table in the model's `rope_kinds`.
    rope_index: int = 0
    # Norms for each head of the queries and of the keys, applied before the rotary embedding. Both have one epsilon.
    head_norms: tuple[Norm, Norm] | None = None
    # Soft-capping: a score becomes `cap * tanh(score / cap)`.
    cap: float | None = None


@dataclass(frozen=True)
class GatedActivation:
    """`activation(gate) * up`."""

    linears: tuple[Linear, ...]
    activation: Activation


@dataclass(frozen=True)
class ResidualAdd:
    linears: tuple[Linear, ...]
    multiplier: float = 1
    # A norm on the projection's output, before it is multiplied and added.
    norm: Norm | None = None


Operation = Norm | Attention | GatedActivation | ResidualAdd
OperationType = TypeVar("OperationType", Norm, Attention, GatedActivation, ResidualAdd)


@dataclass(frozen=True)
class ModelSpec:
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    operations: tuple[Operation, ...]
    embedding_multiplier: float = 1
    # Whether transformers' embedding layer applies that multiplier, so that prompt embeddings already include it.
    embeds_multiplied: bool = False
    # The kinds of layer that have rotary angles of their own, as the config names them.
    rope_kinds: tuple[str | None, ...] = (None,)
    # Soft-capping of the logits, as in `Attention.cap`.
    cap: float | None = None

    def of_type(self, kind: type[OperationType]) -> list[OperationType]:
        return [operation for operation in self.operations if isinstance(operation, kind)]

    def with_changes(self, kind: type[OperationType], fields: Callable[[OperationType], dict[str, Any]]) -> "ModelSpec":
        """Returns a copy in which `fields` replaces some fields of every operation of one kind."""
        operations = (
            dataclasses.replace(operation, **fields(operation)) if isinstance(operation, kind) else operation
            for operation in self.operations
        )
        return dataclasses.replace(self, operations=tuple(operations))

    @property
    def layers(self) -> int:
        return len(self.of_type(Attention))

    @property
    def norms(self) -> list[Norm]:
        """Every norm, including those inside other operations."""
        of_heads = [norm for operation in self.of_type(Attention) for norm in operation.head_norms or ()]
        return [
            *self.of_type(Norm),
            *of_heads,
            *(operation.norm for operation in self.of_type(ResidualAdd) if operation.norm),
        ]

    @property
    def final_norm(self) -> Norm:
        return self.of_type(Norm)[-1]

    @property
    def linears(self) -> list[Linear]:
        return [
            linear for operation in self.operations if not isinstance(operation, Norm) for linear in operation.linears
        ]

    @property
    def widest(self) -> int:
        """The most inputs of any linear layer."""
        return max(linear.inputs for linear in self.linears)

    @property
    def window(self) -> int | None:
        """No layer looks further back than this."""
        windows = [operation.window or 0 for operation in self.of_type(Attention)]
        return max(windows) if all(windows) else None
