"""What the fast runner covers. Anything but a family that it knows, with plain LoRA, is `Unsuited`."""

import dataclasses
from typing import Any

from peft import LoraConfig
from transformers import AutoConfig

from workup_worker.engine import models
from workup_worker.engine.loading.checkpoint import tensor_names
from workup_worker.engine.loading.files import read_json
from workup_worker.engine.models import Spec, Unsuited
from workup_worker.engine.types import Source, Sources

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


def covered(sources: Sources) -> tuple[Any, Spec]:
    """The base's config and its description."""
    if sources.spread:
        raise Unsuited("the model is spread over several GPUs")
    _check_base(sources.base)
    config = AutoConfig.from_pretrained(sources.base.folder, trust_remote_code=False)
    spec = models.describe(config)
    for stage, adapter in sources.adapters.items():
        _check_adapter(stage, adapter, spec)
    return config, spec


def _check_base(base: Source) -> None:
    config = read_json(base.folder / "config.json")
    if config.get("model_type") not in models.FAMILIES:
        raise Unsuited(f"it does not cover the architecture {config.get('model_type')}")
    if "AutoModelForCausalLM" in (config.get("auto_map") or {}):
        raise Unsuited("it does not cover a model that brings its own code")
    stored = config.get("quantization_config")
    if stored and not (stored.get("load_in_4bit") and stored.get("bnb_4bit_quant_type") == "nf4"):
        raise Unsuited(f"it does not cover this checkpoint's quantisation ({stored.get('quant_method')})")


def _check_adapter(stage: str, adapter: Source, spec: Spec) -> None:
    config = read_json(adapter.folder / "adapter_config.json")
    what = f"which the {stage} adapter uses"
    if config.get("peft_type") != "LORA":
        raise Unsuited(f"it does not cover {config.get('peft_type')}, {what}")
    defaults = LoraConfig()
    for name in (field.name for field in dataclasses.fields(defaults) if field.name not in _LORA_SETTINGS):
        allowed = _INITIALISATIONS if name == "init_lora_weights" else (getattr(defaults, name),)
        if config.get(name) and config[name] not in allowed:
            raise Unsuited(f"it does not cover {_PLAIN_WORDS.get(name, name)}, {what}")
    # A key for a layer that the base lacks is left for PEFT to refuse.
    projections = {linear.name.split(".", 3)[-1] for linear in spec.linears}
    endings = tuple(f"{projection}.lora_{half}.weight" for projection in projections for half in "AB")
    for key in tensor_names(adapter.folder, ("adapter_model.safetensors", "adapter_model.bin")):
        if not key.endswith(endings):
            raise Unsuited(f"it does not cover the weight {key.removeprefix('base_model.model.')}, {what}")
