"""The model families that the fast runner covers. A new one is a file here and a line in the table."""

from collections.abc import Callable
from typing import Any

from . import granite, llama, mistral, phi3, qwen2, smollm3
from .spec import Add, Attend, Gate, Linear, Norm, Spec, Step, Unsuited
from .weights import EMBEDDING, HEAD, NF4_BLOCK, NF4_VALUES, Adapter, Lora, Matrix, Model, Weights

# By the config's `model_type`.
FAMILIES: dict[str, Callable[[Any], Spec]] = {
    "granite": granite.describe,
    "llama": llama.describe,
    "mistral": mistral.describe,
    "phi3": phi3.describe,
    "qwen2": qwen2.describe,
    "smollm3": smollm3.describe,
}
# The others change their angles with the length of the whole sequence, so a token's keys would not last.
_ROTARY_TYPES = ("default", "linear", "llama3", "yarn")


def describe(config: Any) -> Spec:
    """Takes transformers' config of a covered family. Raises Unsuited for an option that is not covered."""
    rotary = config.rope_parameters
    if rotary["rope_type"] not in _ROTARY_TYPES:
        raise Unsuited(f"it does not cover this rotary scaling ({rotary['rope_type']})")
    if rotary.get("partial_rotary_factor", 1) != 1:
        raise Unsuited("it does not cover a rotary embedding on only a part of each head")
    spec = FAMILIES[config.model_type](config)
    for linear in spec.linears:
        if linear.inputs % 64:
            raise Unsuited(f"it does not cover a layer of width {linear.inputs}, which is no multiple of 64")
    return spec
