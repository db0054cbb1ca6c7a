"""The model families that the fast runner covers. A new one is a file here and a line in the table."""

from collections.abc import Callable
from typing import Any

from . import gemma2, gemma3, granite, granite4, llama, mistral, phi3, qwen2, qwen3, smollm3
from .spec import Attention, GatedActivation, Linear, ModelSpec, Norm, Operation, ResidualAdd, Unsupported
from .weights import (
    EMBEDDING,
    HEAD,
    NF4_BLOCK,
    NF4_VALUES,
    Adapter,
    Lora,
    Matrix,
    Model,
    Weights,
    as_lora,
    loras_of,
    text_name,
)

# By the config's `model_type`.
FAMILIES: dict[str, Callable[[Any], ModelSpec]] = {
    "gemma2": gemma2.describe,
    "gemma3": gemma3.describe,
    "gemma3_text": gemma3.describe,
    "granite": granite.describe,
    "granitemoehybrid": granite4.describe,
    "llama": llama.describe,
    "mistral": mistral.describe,
    "phi3": phi3.describe,
    "qwen2": qwen2.describe,
    "qwen3": qwen3.describe,
    "smollm3": smollm3.describe,
}
# The other types change their angles with the sequence's length, which would make cached keys invalid.
_ROTARY_TYPES = ("default", "linear", "llama3", "yarn")


def describe(config: Any) -> ModelSpec:
    """Takes transformers' config of a supported family. Raises Unsupported for an option that is not supported."""
    spec = FAMILIES[config.model_type](text := config.get_text_config())
    for rotary in (text.rope_parameters[kind] if kind else text.rope_parameters for kind in spec.rope_kinds):
        if rotary["rope_type"] not in _ROTARY_TYPES:
            raise Unsupported(f"it does not support this rotary scaling ({rotary['rope_type']})")
        if rotary.get("partial_rotary_factor", 1) != 1:
            raise Unsupported("it does not support a rotary embedding on only a part of each head")
    for linear in spec.linears:
        if linear.inputs % 64:
            raise Unsupported(f"it does not support a layer of width {linear.inputs}, which is no multiple of 64")
    return spec
