"""The plain runner: unmodified transformers and PEFT, one sequence at a time, with the logits of `model.generate`."""

import contextlib
import inspect
import io
import logging
import platform
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal

import torch
from peft import PeftModel
from transformers import BatchFeature, BitsAndBytesConfig

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.failures import first_line, is_out_of_memory, mentions_out_of_memory
from workup_worker.engine.loading.adapters import load_adapter, select_adapter
from workup_worker.engine.loading.peft_methods import may_read_base, read_adapter_config
from workup_worker.engine.loading.processor import model_class
from workup_worker.engine.types import Chunk, Media, ModelSources

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# On an older GPU, a prompt is processed in chunks of this many tokens.
_PREFILL_CHUNK_TOKENS = 512


def load_plain_model(settings: Settings, sources: ModelSources) -> Any:
    """Returns the base with every adapter, as a PeftModel if there is any. `select_adapter` chooses among them."""
    with warnings.catch_warnings(action="ignore"):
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


def _lacks_bfloat16(device: torch.device) -> bool:
    """Below sm_80 no fused attention takes bfloat16, and the unfused kind holds every score at once."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)


def _has_only_attention_layers(config: Any) -> bool:
    """A recurrent layer, such as Mamba's, may forget its state when it is given several more tokens at once."""
    kinds = set(getattr(config := config.get_text_config(), "layer_types", None) or ())
    return hasattr(config, "num_attention_heads") and kinds <= {"full_attention", "sliding_attention"}


@contextlib.contextmanager
def _loading_report() -> Iterator[io.StringIO]:
    """transformers catches an error in quantising, writes it to its log, and raises another that names no cause."""
    logger, handler = logging.getLogger("transformers.modeling_utils"), logging.StreamHandler(report := io.StringIO())
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    try:
        yield report
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def nf4_config(dtype: torch.dtype) -> Any:
    options = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    return BitsAndBytesConfig(load_in_4bit=True, **options)


def _load_base(settings: Settings, sources: ModelSources) -> Any:
    dtype = torch.float16 if _lacks_bfloat16(torch.device(sources.device)) else torch.bfloat16
    options = {"quantization_config": nf4_config(dtype)} if settings.quantization == "nf4" else {}
    loader = model_class(sources)
    try:
        with _loading_report() as logged:
            model, report = loader.from_pretrained(
                sources.base.folder,
                dtype=torch.float32 if settings.quantization == "none" and sources.device == "cpu" else dtype,
                device_map="auto" if sources.multi_gpu else {"": sources.device},
                trust_remote_code=settings.trust_remote_code,
                output_loading_info=True,
                **options,
            )
    except Exception as error:
        if is_out_of_memory(error) or mentions_out_of_memory(logged.getvalue()):
            other = "a smaller model" if options else "WORKUP_QUANTIZATION=nf4 or a smaller model"
            raise SetupError(
                f"The base model {sources.base.name} does not fit: {sources.device} ran out of memory while loading "
                f"it. Free some, or use {other}."
            ) from None
        raise SetupError(
            f"The base model {sources.base.name} cannot be loaded: {first_line(error)}. "
            "It must be a whole causal language model in transformers' format."
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise SetupError(f"The base model {sources.base.name} lacks the weight {missing[0]}. Download it again.")
    # bitsandbytes' fused CPU kernel takes only whole blocks, and repacks the weights in a form that PEFT misreads.
    is_read = any(may_read_base(read_adapter_config(adapter)) for adapter in sources.adapters.values())
    for layer in [each for each in model.modules() if hasattr(each, "support_avx512bf16_for_cpu")]:
        if is_read or layer.out_features % 32 or layer.in_features % 64:
            layer.support_avx512bf16_for_cpu = False
        # PEFT asks for the state when it loads an adapter. bitsandbytes would unpack the weights, and round them again.
        layer._save_to_state_dict = partial(torch.nn.Module._save_to_state_dict, layer)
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
    is_asynchronous = False
    cache_tokens: int | None = None

    def __init__(self, model: Any) -> None:
        """Takes what `load_plain_model` returns."""
        self.model = model
        self._network = model.get_base_model() if isinstance(model, PeftModel) else model
        arguments = inspect.signature(self._network.forward).parameters
        self._cache_argument = next((name for name in _CACHE_NAMES if name in arguments), "cache")
        self._trims_logits = "logits_to_keep" in arguments
        self._device = self._network.get_input_embeddings().weight.device
        self.fingerprint_fields = {"dtype": str(self._network.dtype).removeprefix("torch."), **_hardware(self._device)}
        self._prefill_chunk = (
            _PREFILL_CHUNK_TOKENS
            if _lacks_bfloat16(self._device) and _has_only_attention_layers(self._network.config)
            else None
        )
        if self._prefill_chunk:
            self.fingerprint_fields["prompt_piece"] = self._prefill_chunk
        # torch prefers cuDNN's attention on an H100 and later, but cuDNN builds a new plan for each sequence length.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._adapter: str | None = None
        select_adapter(model, None)
        self._sequence: int | None = None
        self._tokens: list[int] = []
        self._cache: Any = None
        self._media: Media | None = None
        self._activated_from: int | None = None

    def change_model(self, change: Callable[[Any], Any]) -> bool:
        """`change` adds or deletes an adapter, and returns the model. While a job runs, this returns False instead."""
        if self._sequence is not None:
            return False
        try:
            with warnings.catch_warnings(action="ignore"):
                self.model = change(self.model)
        finally:
            select_adapter(self.model.eval(), None)
            self.model.requires_grad_(False)
            self._adapter = None
        return True

    def open(
        self,
        sequence: int,
        adapter: str | None,
        tokens: list[int],
        media: Media | None = None,
        adapter_from: int = 0,
        owner: str = "",
    ) -> int | None:
        if self._sequence is not None:
            return None
        if adapter != self._adapter:
            select_adapter(self.model, adapter)
            self._adapter = adapter
        is_activated = adapter and getattr(self.model.active_peft_config, "alora_invocation_tokens", None)
        self._sequence, self._media, self._activated_from = sequence, media, adapter_from if is_activated else None
        return 0

    def grow(self, sequence: int, start: int, end: int) -> bool:
        return True

    def step(
        self, chunks: list[Chunk], while_running: Callable[[], None] = lambda: None
    ) -> list[Iterable[SampledToken]]:
        while_running()
        return sample_on_host(self.forward(chunks).numpy(force=True), chunks)

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        (chunk,) = chunks
        # An image's tokens must all be in one forward pass.
        size, logits = (None if self._media and self._media.inputs else self._prefill_chunk) or len(chunk.tokens), []
        for start in range(chunk.start, chunk.end, size):
            end = min(start + size, chunk.end)
            wanted = max(0, end - max(start, chunk.end - chunk.logit_rows))
            tokens = chunk.tokens[start - chunk.start : end - chunk.start]
            logits.append(self._forward(Chunk(chunk.sequence, start, tokens, wanted)))
        return torch.cat(logits)

    @torch.no_grad()
    def _forward(self, chunk: Chunk) -> torch.Tensor:
        # The cache is reused only when the chunk directly follows it. Not every architecture's cache can be truncated,
        # or trusted after a failed step, and some models keep none.
        cache, self._cache = self._cache if chunk.start == len(self._tokens) else None, None
        self._tokens[chunk.start :] = chunk.tokens
        tokens = self._tokens if cache is None else chunk.tokens
        options = {self._cache_argument: cache, "use_cache": True}
        if self._trims_logits:
            options["logits_to_keep"] = max(chunk.logit_rows, 1)
        network = self._network
        if self._activated_from is not None:
            # PEFT counts from the end of the tokens that it is given.
            network, options["alora_offsets"] = self.model, [max(0, chunk.end - self._activated_from)]
        output = network(**self._inputs(tokens, chunk.end - len(tokens)), **options)
        self._cache = output.get(self._cache_argument)
        logits = output.logits[0]
        return logits[len(logits) - chunk.logit_rows :].float()

    def _inputs(self, tokens: list[int], start: int) -> dict[str, Any]:
        ids = torch.tensor([tokens], device=self._device)
        if self._media and (given := self._media.embeddings_between(start, start + len(tokens))):
            embedded = self._network.get_input_embeddings()(ids)
            embedded[0, given[0]] = given[1].to(embedded)
            return {"inputs_embeds": embedded}
        made = BatchFeature(self._media.inputs if self._media and start == 0 else {})
        return {**made.to(self._device, dtype=self._network.dtype), "input_ids": ids}

    def close(self, sequence: int) -> None:
        if sequence == self._sequence:
            self._sequence, self._tokens, self._cache, self._media = None, [], None, None

    def clear_caches(self, sequences: set[int]) -> None:
        """There is nothing to clear, because `close` keeps nothing."""
