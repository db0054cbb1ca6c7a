"""SmolLM3: Qwen2's windows, and some layers with no rotary embedding."""

from typing import Any

from . import qwen2
from .spec import Attend, Spec


def describe(config: Any) -> Spec:
    # Despite the list's name, 1 means that the layer has one.
    return qwen2.describe(config).changed(Attend, lambda step: {"rotary": bool(config.no_rope_layers[step.layer])})
