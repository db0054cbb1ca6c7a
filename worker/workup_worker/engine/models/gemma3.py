"""Gemma 3: Gemma 2, with Qwen3's norms in place of the cap on scores, and other angles in the windowed layers."""

from dataclasses import replace
from typing import Any

from . import gemma2, qwen3
from .spec import Attend, Spec


def describe(config: Any) -> Spec:
    kinds = tuple(sorted(set(config.layer_types)))

    def attention(step: Attend) -> dict[str, Any]:
        angles = kinds.index(config.layer_types[step.layer])
        return {"head_norms": qwen3.head_norms(config, step, offset=1), "angles": angles, "cap": None}

    return replace(gemma2.describe(config).changed(Attend, attention), rotaries=kinds)
