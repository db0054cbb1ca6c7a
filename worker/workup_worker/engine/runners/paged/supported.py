"""What the fast runner supports: a known model family with plain LoRA. Anything else raises `Unsupported`."""

from typing import Any

from transformers import AutoConfig

from workup_worker.engine import models
from workup_worker.engine.loading.checkpoint import tensor_names
from workup_worker.engine.loading.files import read_json
from workup_worker.engine.loading.peft_methods import extensions, read_adapter_config
from workup_worker.engine.models import ModelSpec, Unsupported
from workup_worker.engine.types import ModelSource, ModelSources


def supported_spec(sources: ModelSources) -> tuple[Any, ModelSpec]:
    """Returns the base's config and its spec. Raises Unsupported."""
    if sources.multi_gpu:
        raise Unsupported("the model is spread over several GPUs")
    _check_base(sources.base)
    config = AutoConfig.from_pretrained(sources.base.folder, trust_remote_code=False)
    spec = models.describe(config)
    for stage, adapter in sources.adapters.items():
        check_adapter(stage, adapter, spec)
    return config, spec


def _check_base(base: ModelSource) -> None:
    config = read_json(base.folder / "config.json")
    if config.get("model_type") not in models.FAMILIES:
        raise Unsupported(f"it does not support the architecture {config.get('model_type')}")
    if "AutoModelForCausalLM" in (config.get("auto_map") or {}):
        raise Unsupported("it does not support a model that brings its own code")
    stored = config.get("quantization_config")
    if stored and not (stored.get("load_in_4bit") and stored.get("bnb_4bit_quant_type") == "nf4"):
        raise Unsupported(f"it does not support this checkpoint's quantisation ({stored.get('quant_method')})")


def check_adapter(stage: str, adapter: ModelSource, spec: ModelSpec) -> None:
    what = f"which the {stage} adapter uses"
    if used := extensions(read_adapter_config(adapter)):
        raise Unsupported(f"it does not support {' or '.join(used)}, {what}")
    # A key for a layer that the base lacks is left for PEFT to refuse.
    projections = {linear.name.split(".", 3)[-1] for linear in spec.linears}
    endings = tuple(f"{projection}.lora_{half}.weight" for projection in projections for half in "AB")
    for key in tensor_names(adapter.folder, ("adapter_model.safetensors", "adapter_model.bin")):
        if not key.endswith(endings) and ".vision_tower." not in key:
            raise Unsupported(f"it does not support the weight {key.removeprefix('base_model.model.')}, {what}")
