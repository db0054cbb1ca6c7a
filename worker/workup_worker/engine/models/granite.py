"""Granite: multipliers on the embeddings, the attention scores, each branch and the logits."""

from dataclasses import replace
from typing import Any

from . import llama
from .spec import Attention, ModelSpec, ResidualAdd


def describe(config: Any) -> ModelSpec:
    spec = llama.describe(config).with_changes(Attention, lambda _: {"scale": config.attention_multiplier})
    spec = spec.with_changes(ResidualAdd, lambda _: {"multiplier": config.residual_multiplier})
    last = replace(spec.final_norm, multiplier=1 / config.logits_scaling)
    return replace(spec, operations=(*spec.operations[:-1], last), embedding_multiplier=config.embedding_multiplier)
