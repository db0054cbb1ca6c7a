"""Gemma 3: Gemma 2, with Qwen3's norms in place of the cap on scores, and other angles in the windowed layers."""

from dataclasses import replace
from typing import Any

from . import gemma2, qwen3
from .spec import Attention, ModelSpec


def describe(config: Any) -> ModelSpec:
    kinds = tuple(sorted(set(config.layer_types)))

    def attention(operation: Attention) -> dict[str, Any]:
        rope_index = kinds.index(config.layer_types[operation.layer])
        return {"head_norms": qwen3.head_norms(config, operation, offset=1), "rope_index": rope_index, "cap": None}

    return replace(gemma2.describe(config).with_changes(Attention, attention), rope_kinds=kinds)
