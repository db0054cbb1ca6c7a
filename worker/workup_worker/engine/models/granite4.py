"""Granite 4 without Mamba or experts: Granite, with the gate and up projections stored as one layer."""

from dataclasses import replace
from typing import Any

from . import granite
from .spec import Add, Gate, Linear, Spec, Unsuited


def describe(config: Any) -> Spec:
    if config.num_local_experts or not set(config.layer_types) <= {"attention", "full_attention"}:
        raise Unsuited("it does not cover Granite's experts or Mamba layers")
    if config.position_embedding_type != "rope":
        raise Unsuited("it does not cover a Granite with no rotary embedding")
    inner = config.shared_intermediate_size

    def shared(linear: Linear, name: str, **sizes: int) -> Linear:
        return replace(linear, name=f"{linear.name.partition('.mlp.')[0]}.shared_mlp.{name}_linear", **sizes)

    def gate(step: Gate) -> dict[str, Any]:
        return {"linears": tuple(shared(step.linears[0], "input", outputs=inner, first=at) for at in (0, inner))}

    def add(step: Add) -> dict[str, Any]:
        (linear,) = step.linears
        return {"linears": (shared(linear, "output", inputs=inner),)} if ".mlp." in linear.name else {}

    return granite.describe(config).changed(Gate, gate).changed(Add, add)
