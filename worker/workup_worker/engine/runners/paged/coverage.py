"""What the fast runner covers. Anything that it does not know to be plain Llama with plain LoRA is `Unsuited`."""

import dataclasses
from typing import Any

from peft import LoraConfig

from workup_worker.engine.backends.interface import PROJECTIONS, Shape, Unsuited
from workup_worker.engine.loading.checkpoint import tensor_names
from workup_worker.engine.loading.files import read_json
from workup_worker.engine.types import Source

FAMILIES = ("llama", "mistral", "qwen2")
# The others change their angles with the length of the whole sequence, so a token's keys would not last.
_ROTARY_TYPES = ("default", "linear", "llama3", "yarn")
# Settings of PEFT that say where an adapter sits and how it is scaled, or that matter only in training.
_LORA_SETTINGS = {
    *("task_type", "peft_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision"),
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("inference_mode", "lora_dropout", "megatron_core", "qalora_group_size", "eva_config", "runtime_config"),
}
# The other ways to initialise an adapter also rewrite the base.
_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
_PLAIN_WORDS = {"use_dora": "DoRA", "modules_to_save": "saved modules (modules_to_save)"}


def read_shape(config: Any) -> Shape:
    if config.hidden_act != "silu":
        raise Unsuited(f"it does not cover the activation {config.hidden_act}")
    rotary = config.rope_parameters
    if rotary["rope_type"] not in _ROTARY_TYPES or rotary.get("partial_rotary_factor", 1) != 1:
        raise Unsuited(f"it does not cover this rotary scaling ({rotary['rope_type']})")
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    for width in (config.hidden_size, config.intermediate_size, config.num_attention_heads * head_size):
        if width % 64:
            raise Unsuited(f"it does not cover a layer of width {width}, which is no multiple of 64")
    window = None if config.model_type == "llama" else config.sliding_window
    kinds = config.layer_types if config.model_type == "qwen2" else ["sliding_attention"] * config.num_hidden_layers
    return Shape(
        hidden=config.hidden_size,
        inner=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_size=head_size,
        vocabulary=config.vocab_size,
        context=config.max_position_embeddings,
        epsilon=config.rms_norm_eps,
        windows=tuple(window if kind == "sliding_attention" else None for kind in kinds),
    )


def check_base(base: Source) -> None:
    config = read_json(base.folder / "config.json")
    if config.get("model_type") not in FAMILIES:
        raise Unsuited(f"it does not cover the architecture {config.get('model_type')}")
    if "AutoModelForCausalLM" in (config.get("auto_map") or {}):
        raise Unsuited("it does not cover a model that brings its own code")
    stored = config.get("quantization_config")
    if stored and not (stored.get("load_in_4bit") and stored.get("bnb_4bit_quant_type") == "nf4"):
        raise Unsuited(f"it does not cover this checkpoint's quantisation ({stored.get('quant_method')})")


def check_adapter(stage: str, adapter: Source) -> None:
    config = read_json(adapter.folder / "adapter_config.json")
    what = f"which the {stage} adapter uses"
    if config.get("peft_type") != "LORA":
        raise Unsuited(f"it does not cover {config.get('peft_type')}, {what}")
    defaults = LoraConfig()
    for name in (field.name for field in dataclasses.fields(defaults) if field.name not in _LORA_SETTINGS):
        allowed = _INITIALISATIONS if name == "init_lora_weights" else (getattr(defaults, name),)
        if config.get(name) and config[name] not in allowed:
            raise Unsuited(f"it does not cover {_PLAIN_WORDS.get(name, name)}, {what}")
    endings = tuple(f"{projection}.lora_{half}.weight" for projection in PROJECTIONS for half in "AB")
    for key in tensor_names(adapter.folder, ("adapter_model.safetensors", "adapter_model.bin")):
        if not key.endswith(endings):
            raise Unsuited(f"it does not cover the weight {key.removeprefix('base_model.model.')}, {what}")
