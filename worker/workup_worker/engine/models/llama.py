"""Llama, from which the other families say how they differ."""

from typing import Any

from .spec import ACTIVATIONS, Attention, GatedActivation, Linear, ModelSpec, Norm, Operation, ResidualAdd, Unsupported


def describe(config: Any) -> ModelSpec:
    activation = getattr(config, "hidden_activation", None) or config.hidden_act
    if activation not in ACTIVATIONS:
        raise Unsupported(f"it does not support the activation {activation}")
    hidden, inner, heads = config.hidden_size, config.intermediate_size, config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or hidden // heads
    queries, keys = heads * head_size, config.num_key_value_heads * head_size
    operations: list[Operation] = []
    for layer in range(config.num_hidden_layers):
        at = f"model.layers.{layer}"
        sizes = {"q": queries, "k": keys, "v": keys}
        qkv = tuple(Linear(f"{at}.self_attn.{name}_proj", size, hidden) for name, size in sizes.items())
        gate_up = tuple(Linear(f"{at}.mlp.{name}_proj", inner, hidden) for name in ("gate", "up"))
        operations += [
            Norm(f"{at}.input_layernorm.weight", config.rms_norm_eps),
            Attention(qkv, layer, scale=head_size**-0.5),
            ResidualAdd((Linear(f"{at}.self_attn.o_proj", hidden, queries),)),
            Norm(f"{at}.post_attention_layernorm.weight", config.rms_norm_eps),
            GatedActivation(gate_up, ACTIVATIONS[activation]),
            ResidualAdd((Linear(f"{at}.mlp.down_proj", hidden, inner),)),
        ]
    return ModelSpec(
        hidden=hidden,
        heads=heads,
        kv_heads=config.num_key_value_heads,
        head_size=head_size,
        vocabulary=config.vocab_size,
        context=config.max_position_embeddings,
        operations=(*operations, Norm("model.norm.weight", config.rms_norm_eps)),
    )
