"""Qwen2: a sliding window in the layers that its config names."""

from typing import Any

from . import llama
from .spec import Attention, ModelSpec


def describe(config: Any) -> ModelSpec:
    windows = [config.sliding_window if kind == "sliding_attention" else None for kind in config.layer_types]
    return llama.describe(config).with_changes(Attention, lambda operation: {"window": windows[operation.layer]})
