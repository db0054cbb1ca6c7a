"""Mistral: a sliding window in every layer."""

from typing import Any

from . import llama
from .spec import Attention, ModelSpec


def describe(config: Any) -> ModelSpec:
    return llama.describe(config).with_changes(Attention, lambda _: {"window": config.sliding_window})
