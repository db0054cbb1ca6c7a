"""Mistral: a sliding window in every layer."""

from typing import Any

from . import llama
from .spec import Attend, Spec


def describe(config: Any) -> Spec:
    return llama.describe(config).changed(Attend, lambda _: {"window": config.sliding_window})
