"""Granite: multipliers on the embeddings, the attention scores, each branch and the logits."""

from dataclasses import replace
from typing import Any

from . import llama
from .spec import Add, Attend, Spec


def describe(config: Any) -> Spec:
    spec = llama.describe(config).changed(Attend, lambda _: {"scale": config.attention_multiplier})
    spec = spec.changed(Add, lambda _: {"multiplier": config.residual_multiplier})
    last = replace(spec.final_norm, multiplier=1 / config.logits_scaling)
    return replace(spec, steps=(*spec.steps[:-1], last), embedding_multiplier=config.embedding_multiplier)
