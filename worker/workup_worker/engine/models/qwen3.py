"""Qwen3: Qwen2, with a norm on each head of the queries and keys."""

from typing import Any

from . import qwen2
from .spec import Attend, Norm, Spec


def describe(config: Any) -> Spec:
    return qwen2.describe(config).changed(Attend, lambda step: {"head_norms": head_norms(config, step)})


def head_norms(config: Any, step: Attend, offset: float = 0) -> tuple[Norm, ...]:
    names = (f"model.layers.{step.layer}.self_attn.{name}_norm.weight" for name in "qk")
    return tuple(Norm(name, config.rms_norm_eps, offset=offset) for name in names)
