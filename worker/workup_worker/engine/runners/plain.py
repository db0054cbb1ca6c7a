"""The plain runner: transformers and PEFT as they come, one sequence at a time, with `model.generate`'s logits."""

import inspect
import platform
import re
import warnings
from typing import Any, Literal

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from workup.errors import SetupError
from workup.settings import Settings
from workup_worker.engine.types import Chunk, Source, Sources

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def load_plain_model(settings: Settings, sources: Sources) -> Any:
    """The base with every adapter, in a PeftModel if there is any. `select_adapter` chooses among them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = _load_base(settings, sources)
        shared = [model.get_input_embeddings().weight, model.get_output_embeddings().weight]
        shared += [weight for name, weight in model.named_parameters() if name.endswith(".bias")]
        sums = [weight.sum().item() for weight in shared] if sources.adapters else []
        for stage, adapter in sources.adapters.items():
            model = load_adapter(model, stage, adapter)
            if sums != [weight.sum().item() for weight in shared]:
                raise SetupError(
                    f"The {stage} adapter {adapter.name} overwrites the base's biases or embeddings, which all stages "
                    'share. Train it with bias="none" and modules_to_save, or merge it into a base of its own.'
                )
    return model.eval().requires_grad_(False)


def select_adapter(model: Any, stage: str | None) -> None:
    """None is the bare base."""
    if not isinstance(model, PeftModel):
        return
    if stage is None:
        model.base_model.disable_adapter_layers()
    else:
        model.base_model.enable_adapter_layers()
        model.set_adapter(peft_name(stage), inference_mode=True)


def first_line(error: BaseException) -> str:
    """Of a library's error while loading, when no patient text is about."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


def peft_name(stage: str) -> str:
    # PEFT looks for the name anywhere in a weight's key, so it must not be part of another name.
    return f"stage-{stage}-adapter"


def _load_base(settings: Settings, sources: Sources) -> Any:
    options: dict[str, Any] = {}
    if settings.quantization == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=torch.bfloat16,
        )
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            sources.base.folder,
            dtype=torch.float32 if settings.quantization == "none" and sources.device == "cpu" else torch.bfloat16,
            device_map="auto" if sources.spread else {"": sources.device},
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
            **options,
        )
    except (torch.OutOfMemoryError, MemoryError):
        raise SetupError(
            f"The base model {sources.base.name} does not fit in the memory of {sources.device}. "
            "Free some, or use WORKUP_QUANTIZATION=nf4 or a smaller model."
        ) from None
    except Exception as error:
        raise SetupError(
            f"The base model {sources.base.name} cannot be loaded: {first_line(error)}. "
            "It must be a whole causal language model in transformers' format."
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise SetupError(f"The base model {sources.base.name} lacks the weight {missing[0]}. Download it again.")
    for layer in model.modules():
        # bitsandbytes' fused CPU kernel takes only whole blocks; other shapes must be dequantised on each call.
        if getattr(layer, "support_avx512bf16_for_cpu", False) and (layer.out_features % 32 or layer.in_features % 64):
            layer.support_avx512bf16_for_cpu = False
    return model


def load_adapter(model: Any, stage: str, adapter: Source) -> Any:
    what, folder, name = f"The {stage} adapter {adapter.name}", str(adapter.folder), peft_name(stage)
    try:
        config = PeftConfig.from_pretrained(folder)
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise SetupError(f"{what} uses prompt tuning or activated LoRA, which Workup does not run. Use LoRA.")
        if not isinstance(model, PeftModel):
            return PeftModel.from_pretrained(model, folder, name, strict_adapter_check="error")
        model.load_adapter(folder, name, strict_adapter_check="error")
    except SetupError:
        raise
    except Exception as error:
        if found := re.search(r"(?s).*(unexpected|missing) adapter keys: \['([^']+)'", str(error)):
            cause = f"its keys do not match the base's layers ({found[1]}: {found[2]})"
        elif found := re.search(r"size mismatch for (\S+):", str(error)):
            cause = f"the shape of {found[1]} differs from the base's, as after a change of vocabulary"
        else:
            cause = first_line(error)
        raise SetupError(f"{what} cannot be loaded: {cause}. Save it again with PEFT, on this base.") from None
    return model


def _hardware(device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        return {"gpu": torch.cuda.get_device_name(device), "cuda": torch.version.cuda}
    kernels = torch.backends.cpu.get_cpu_capability()
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        kernels += "-AMX" if torch.cpu._is_amx_tile_supported() else "-BF16"
    return {"cpu_kernels": f"{platform.machine()} {kernels}", "threads": torch.get_num_threads()}


class PlainRunner:
    name: Literal["fast", "plain"] = "plain"
    slots = 1
    step_tokens: int | None = None
    cheap_tokens = 1
    cache_tokens: int | None = None

    def __init__(self, model: Any) -> None:
        """Takes what `load_plain_model` returns."""
        self.model = model
        self._network = model.get_base_model() if isinstance(model, PeftModel) else model
        arguments = inspect.signature(self._network.forward).parameters
        self._cache_argument = next((name for name in _CACHE_NAMES if name in arguments), "cache")
        self._trims_logits = "logits_to_keep" in arguments
        self._device = self._network.get_input_embeddings().weight.device
        self.traits = {"dtype": str(self._network.dtype).removeprefix("torch."), **_hardware(self._device)}
        self._adapter: str | None = None
        select_adapter(model, None)
        self._sequence: int | None = None
        self._tokens: list[int] = []
        self._cache: Any = None

    def open(self, sequence: int, adapter: str | None, prompt: list[int], capacity: int) -> int | None:
        if self._sequence is not None:
            return None
        if adapter != self._adapter:
            select_adapter(self.model, adapter)
            self._adapter = adapter
        self._sequence = sequence
        return 0

    @torch.no_grad()
    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        (chunk,) = chunks
        # Not every architecture's cache can be cut back, or trusted after a failed step, and some models keep none.
        cache, self._cache = self._cache if chunk.start == len(self._tokens) else None, None
        self._tokens[chunk.start :] = chunk.tokens
        tokens = self._tokens if cache is None else chunk.tokens
        options = {self._cache_argument: cache, "use_cache": True}
        if self._trims_logits:
            options["logits_to_keep"] = max(chunk.wanted, 1)
        output = self._network(input_ids=torch.tensor([tokens], device=self._device), **options)
        self._cache = output.get(self._cache_argument)
        logits = output.logits[0]
        return logits[len(logits) - chunk.wanted :].float()

    def close(self, sequence: int) -> None:
        if sequence == self._sequence:
            self._sequence, self._tokens, self._cache = None, [], None
