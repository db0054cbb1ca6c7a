"""Gemma 2: Qwen2's windows, norms on both sides of each branch, and caps on the scores and the logits."""

from dataclasses import replace
from typing import Any

from . import qwen2
from .spec import Attention, ModelSpec, Norm, ResidualAdd, Unsupported


def describe(config: Any) -> ModelSpec:
    if getattr(config, "use_bidirectional_attention", False):
        raise Unsupported("it does not support attention to later tokens")

    def before(operation: Norm) -> dict[str, Any]:
        return {"weight": operation.weight.replace("post_attention", "pre_feedforward"), "offset": 1}

    def after(operation: ResidualAdd) -> dict[str, Any]:
        layer, part, _ = operation.linears[0].name.rsplit(".", 2)
        branch = "feedforward" if part == "mlp" else "attention"
        return {"norm": Norm(f"{layer}.post_{branch}_layernorm.weight", config.rms_norm_eps, offset=1)}

    scores = {"scale": config.query_pre_attn_scalar**-0.5, "cap": config.attn_logit_softcapping}
    spec = (
        qwen2.describe(config)
        .with_changes(Norm, before)
        .with_changes(ResidualAdd, after)
        .with_changes(Attention, lambda _: scores)
    )
    return replace(
        spec, embedding_multiplier=spec.hidden**0.5, embeds_multiplied=True, cap=config.final_logit_softcapping
    )
