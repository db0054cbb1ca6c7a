"""Qwen3: Qwen2, with a norm on each head of the queries and keys."""

from typing import Any

from . import qwen2
from .spec import Attention, ModelSpec, Norm


def describe(config: Any) -> ModelSpec:
    return qwen2.describe(config).with_changes(
        Attention, lambda operation: {"head_norms": head_norms(config, operation)}
    )


def head_norms(config: Any, operation: Attention, offset: float = 0) -> tuple[Norm, ...]:
    names = (f"model.layers.{operation.layer}.self_attn.{name}_norm.weight" for name in "qk")
    return tuple(Norm(name, config.rms_norm_eps, offset=offset) for name in names)
