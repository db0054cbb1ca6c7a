"""Qwen2: a sliding window in the layers that its config names."""

from typing import Any

from . import llama
from .spec import Attend, Spec


def describe(config: Any) -> Spec:
    windows = [config.sliding_window if kind == "sliding_attention" else None for kind in config.layer_types]
    return llama.describe(config).changed(Attend, lambda step: {"window": windows[step.layer]})
