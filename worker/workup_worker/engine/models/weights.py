"""Weights as every back end receives them, whatever file or library they came from."""

import re
from dataclasses import dataclass
from typing import Protocol

import torch

from .spec import Linear, ModelSpec, Norm

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
# This many neighbouring weights share a scale.
NF4_BLOCK = 64
# The sixteen NormalFloat values of the QLoRA paper, as bitsandbytes has them.
NF4_VALUES = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def text_name(name: str) -> str:
    """Converts a multimodal checkpoint's name for a weight or layer to the name that a text model has for it."""
    return re.sub(r"^(?:model\.language_model|language_model\.model)\b", "model", name).removeprefix("language_model.")


def nf4_pairs() -> torch.Tensor:
    """Float32 [256, 2]: the two values that each byte of codes stands for, its high nibble's first."""
    return torch.cartesian_prod(torch.tensor(NF4_VALUES), torch.tensor(NF4_VALUES))


@dataclass(frozen=True)
class Matrix:
    # Bfloat16 [outputs, inputs], or bytes [outputs, inputs / 2] of two NF4 codes each.
    values: torch.Tensor
    # For NF4: float32 [outputs, inputs / 64].
    scales: torch.Tensor | None = None
    bias: torch.Tensor | None = None

    @property
    def size(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1] * (1 if self.scales is None else 2)

    def dequantised(self) -> torch.Tensor:
        """Returns the weights in float32."""
        if self.scales is None:
            return self.values.float()
        values = nf4_pairs().to(self.values.device).index_select(0, self.values.flatten().int())
        return values.view(*self.scales.shape, NF4_BLOCK).mul_(self.scales[..., None]).flatten(1)


@dataclass(frozen=True)
class Lora:
    """Adds `inputs @ down.T @ up.T` to a linear layer. PEFT's scaling is in `up`. Both are bfloat16."""

    down: torch.Tensor
    up: torch.Tensor


def as_lora(down: torch.Tensor, up: torch.Tensor, scaling: float) -> Lora:
    return Lora(down.detach().float().bfloat16().cpu(), (up.detach().float() * scaling).bfloat16().cpu())


# Maps a linear layer's name in the checkpoint to its LoRA. It is on the CPU, and a back end makes its own copy.
Adapter = dict[str, Lora]


class Weights(Protocol):
    """A base model, read one weight at a time onto its device."""

    device: torch.device
    # The name of the head's weight, which is the embedding's if they are tied.
    head: str

    def tensor(self, name: str) -> torch.Tensor:
        """Returns the weight in bfloat16."""

    def matrix(self, name: str) -> Matrix: ...


@dataclass(frozen=True)
class Model:
    """All that a back end is built from."""

    spec: ModelSpec
    weights: Weights
    # The first is the bare base, and empty.
    adapters: list[Adapter]

    def norm(self, operation: Norm) -> torch.Tensor:
        """Returns the weights in float32."""
        return (self.weights.tensor(operation.weight).float() + operation.offset) * operation.multiplier

    def matrices(self, linears: tuple[Linear, ...]) -> list[Matrix]:
        stored = {name: self.weights.matrix(name) for name in {each.name for each in linears}}

        def cut(linear: Linear) -> Matrix:
            whole, rows = stored[linear.name], slice(linear.first, linear.first + linear.outputs)
            scales, bias = (None if each is None else each[rows] for each in (whole.scales, whole.bias))
            return Matrix(whole.values[rows], scales, bias)

        return [cut(linear) for linear in linears]

    def loras(self, linears: tuple[Linear, ...]) -> list[list[Lora | None]]:
        """For each adapter, what it adds to each of the linear layers."""
        return [loras_of(adapter, linears) for adapter in self.adapters]


def loras_of(adapter: Adapter, linears: tuple[Linear, ...]) -> list[Lora | None]:
    def cut(lora: Lora | None, linear: Linear) -> Lora | None:
        return lora and Lora(lora.down, lora.up[linear.first : linear.first + linear.outputs])

    return [cut(adapter.get(each.name), each) for each in linears]
