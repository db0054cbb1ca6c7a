"""SmolLM3: Qwen2's windows, and some layers with no rotary embedding."""

from typing import Any

from . import qwen2
from .spec import Attention, ModelSpec


def describe(config: Any) -> ModelSpec:
    # Despite the list's name, 1 means that the layer has one.
    return qwen2.describe(config).with_changes(
        Attention, lambda operation: {"rotary": bool(config.no_rope_layers[operation.layer])}
    )
