"""Granite 4 without Mamba or experts: Granite, with the gate and up projections stored as one layer."""

from dataclasses import replace
from typing import Any

from . import granite
from .spec import GatedActivation, Linear, ModelSpec, ResidualAdd, Unsupported


def describe(config: Any) -> ModelSpec:
    if config.num_local_experts or not set(config.layer_types) <= {"attention", "full_attention"}:
        raise Unsupported("it does not support Granite's experts or Mamba layers")
    if config.position_embedding_type != "rope":
        raise Unsupported("it does not support a Granite with no rotary embedding")
    inner = config.shared_intermediate_size

    def shared(linear: Linear, name: str, **sizes: int) -> Linear:
        return replace(linear, name=f"{linear.name.partition('.mlp.')[0]}.shared_mlp.{name}_linear", **sizes)

    def gate(operation: GatedActivation) -> dict[str, Any]:
        return {"linears": tuple(shared(operation.linears[0], "input", outputs=inner, first=at) for at in (0, inner))}

    def add(operation: ResidualAdd) -> dict[str, Any]:
        (linear,) = operation.linears
        return {"linears": (shared(linear, "output", inputs=inner),)} if ".mlp." in linear.name else {}

    return granite.describe(config).with_changes(GatedActivation, gate).with_changes(ResidualAdd, add)
