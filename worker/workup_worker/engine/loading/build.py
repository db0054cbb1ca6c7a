"""Builds an engine from the settings, and takes its fingerprints."""

import warnings
from functools import partial
from importlib.metadata import version
from typing import Any

from transformers import AutoConfig, GenerationConfig

from workup.errors import SetupError
from workup.stages import StageConfig
from workup.system import Settings
from workup.types import BASE, EngineInfo, Generation, hash_structure
from workup_worker.engine.decode import sampler
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.engine import Engine, SharedAssets
from workup_worker.engine.failures import first_line
from workup_worker.engine.loading.chat_templates import choose_templates, stage_end_tokens, stage_templates
from workup_worker.engine.loading.files import read_json
from workup_worker.engine.loading.peft_methods import ignored_settings, invocations, load_failure_advice
from workup_worker.engine.loading.prefix_sharing import prefix_sharing_warnings
from workup_worker.engine.loading.processor import load_processor
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.loading.tokenizer import load_tokenizer
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.prompt.media import MediaProcessor
from workup_worker.engine.prompt.rendering import Renderer
from workup_worker.engine.prompt.templates import TemplateTexts
from workup_worker.engine.runners.paged.build import stop_openmp_threads
from workup_worker.engine.runners.selection import choose_runner
from workup_worker.engine.types import Chunk, ModelSource, Runner

_REPORTED_PACKAGES = ("torch", "transformers", "tokenizers", "accelerate", "bitsandbytes", "peft")
_FINGERPRINTED_PACKAGES = (*_REPORTED_PACKAGES, "llguidance", "numpy", "jinja2", "workup")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
_DEFAULT_CONTEXT_SIZE = 2048


def load(settings: Settings, stage_config: StageConfig) -> Engine:
    with warnings.catch_warnings(action="ignore"):
        sources = resolve_sources(settings, stage_config)
        config, decoding = read_configs(settings, sources.base)
        tokenizer, origin, passed_over = load_tokenizer(settings, sources)
        processor, text_only_warning = load_processor(settings, sources, tokenizer)
        templates = choose_templates(
            settings, sources.base.name, config.model_type, origin.folder, tokenizer, bool(processor)
        )
        by_stage = stage_templates(settings, stage_config, sources.adapters, templates)
    media_processor = MediaProcessor(settings, embedding_width(config), processor and processor.hf_processor)
    make_renderer = partial(Renderer, tokenizer, *templates, compat=settings.compat, media_processor=media_processor)
    renderer = make_renderer(by_stage=by_stage)
    vocabulary = Vocabulary(tokenizer, config.vocab_size, eos_tokens(config, decoding, tokenizer, settings.compat))
    end_tokens = stage_end_tokens(settings, stage_config, sources.adapters, tokenizer, vocabulary)
    activated = invocations(sources.adapters, vocabulary.size)
    runner, note = choose_runner(settings, sources)
    # The fast runner's self-check has already run its adapters.
    _smoke_test_runner(
        runner, vocabulary, sources.adapters if runner.name == "plain" else {}, settings.quantization != "none"
    )
    stop_openmp_threads()

    shared = {
        **runner.fingerprint_fields,
        **source_fingerprint("base", sources.base),
        **source_fingerprint("tokenizer", origin),
        **(processor.fingerprint_fields if processor else {}),
        "quantization": settings.quantization,
        "runner": runner.name,
        "sampler": sampler.VERSION,
        "compat": settings.compat,
        "device": sources.device.partition(":")[0],
        **{f"{package}_version": version(package) for package in _FINGERPRINTED_PACKAGES},
    }
    notes = (sources.warning, passed_over, text_only_warning)
    info = EngineInfo(
        base_model_id=sources.base.name,
        tokenizer_source=origin.name,
        tokenizer_is_fast=tokenizer.is_fast,
        adapters={stage: adapter.name for stage, adapter in sources.adapters.items()},
        invocations=activated,
        end_tokens=end_tokens,
        fingerprints=fingerprints(shared, stage_config, sources.adapters, templates, by_stage, end_tokens),
        context_size=context_size(config, tokenizer),
        vocabulary_size=vocabulary.size,
        device=sources.device,
        quantization=settings.quantization,
        runner=runner.name,
        backend=runner.fingerprint_fields.get("backend"),
        runner_note=note,
        warnings=[each for each in (*notes, *ignored_settings(sources.adapters)) if each],
        slots=runner.slots,
        compat=settings.compat,
        **template_capabilities(renderer, vocabulary),
        media=renderer.media,
        package_versions={package: version(package) for package in _REPORTED_PACKAGES},
    )
    drafts = settings.drafts and runner.step_tokens is not None
    preparer = Preparer(info, renderer, vocabulary, sampling_defaults(decoding), drafts, runner.cache_tokens)
    preparer.set_lists(stage_config)
    info.warnings += prefix_sharing_warnings(stage_config, preparer)
    engine = Engine(preparer, runner)
    engine.assets = SharedAssets(sources, templates, tokenizer, make_renderer)
    return engine


def template_capabilities(renderer: Renderer, vocabulary: Vocabulary) -> dict[str, Any]:
    """The fields of an `EngineInfo` that follow from the stages' chat templates."""
    return {
        "template_has_tools": renderer.has_tools,
        "stage_template_has_tools": renderer.stage_has_tools,
        "reasons": renderer.has_thoughts and vocabulary.thought_marks is not None,
        "template_has_date": renderer.has_date,
    }


def fingerprints(
    shared: dict[str, Any],
    stage_config: StageConfig,
    adapters: dict[str, ModelSource],
    templates: TemplateTexts,
    own: dict[str, TemplateTexts],
    end_tokens: dict[str, int],
) -> dict[str, dict[str, Any]]:
    return {
        stage: {
            **shared,
            "template_sha256": hash_structure(list(own.get(stage, templates))),
            **({"end_token": end_tokens[stage]} if stage in end_tokens else {}),
            **source_fingerprint("adapter", adapters.get(stage)),
        }
        for stage in (BASE, *stage_config.stages)
        if stage_config.serves(stage)
    }


def sampling_defaults(decoding: Any) -> dict[str, Any]:
    return {
        "top_k": 50 if decoding.top_k is None else decoding.top_k,
        "repetition_penalty": decoding.repetition_penalty or 1.0,
    }


def _smoke_test_runner(
    runner: Runner, vocabulary: Vocabulary, adapters: dict[str, ModelSource], quantised: bool
) -> None:
    """Libraries build some kernels at their first use, and PEFT loads some adapters that it then cannot run."""
    if fault := _try_generating(runner, vocabulary, None):
        raise SetupError(
            f"The model loaded, but the {runner.name} runner cannot write a token with it ({fault}). "
            "Check its weights, the driver and the torch build."
        )
    for stage, adapter in adapters.items():
        if fault := _try_generating(runner, vocabulary, stage):
            raise SetupError(
                f"The {stage} adapter {adapter.name} loaded, but cannot write a token ({fault}). "
                f"{load_failure_advice(adapter, quantised, beside_others=len(adapters) > 1)}"
            )


def _try_generating(runner: Runner, vocabulary: Vocabulary, stage: str | None) -> str | None:
    """Runs a prompt and then one token. Returns what went wrong, if anything."""
    token_sampler, tokens = sampler.Sampler(Generation(raw_prompt=""), vocabulary, [], None), [vocabulary.size // 2] * 2
    try:
        runner.open(0, stage, tokens)
        for start in (0, 2):
            ((pick,),) = runner.step([Chunk(0, start, tokens, 1, token_sampler)])
            tokens = [pick.token]
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}"
    runner.close(0)
    return None


def read_configs(settings: Settings, base: ModelSource) -> tuple[Any, Any]:
    needs_code = "auto_map" in read_json(base.folder / "config.json") and not settings.trust_remote_code
    try:
        config = AutoConfig.from_pretrained(base.folder, trust_remote_code=settings.trust_remote_code)
    except Exception as error:
        if needs_code:
            raise SetupError(
                f"The base model {base.name} runs code of its own. If you trust it, set WORKUP_TRUST_REMOTE_CODE=1."
            ) from None
        raise SetupError(
            f"The config.json of {base.name} describes no model that transformers {version('transformers')} knows "
            f"({type(error).__name__}). Check BASE_MODEL_ID."
        ) from None
    text_config = config.get_text_config(decoder=True)
    if config.is_encoder_decoder or not getattr(text_config, "vocab_size", None):
        raise SetupError(f"The base model {base.name} is not a causal language model. Check BASE_MODEL_ID.")
    if not (file := base.folder / "generation_config.json").is_file():
        return text_config, GenerationConfig.from_model_config(config)
    stated = read_json(file)
    return text_config, GenerationConfig(
        do_sample=True, **{key: stated.get(key) for key in ("eos_token_id", "top_k", "repetition_penalty")}
    )


def eos_tokens(config: Any, decoding: Any, tokenizer: Any, compat: bool) -> list[int]:
    """Returns every EOS id in the configs and the tokenizer, or in compatibility mode only those of `generate`."""
    named = [getattr(each, "eos_token_id", None) for each in (decoding, config, tokenizer)]
    lists = [each if isinstance(each, list) else [each] for each in named if each is not None]
    return [token for tokens in (lists[:1] if compat else lists) for token in tokens]


def context_size(config: Any, tokenizer: Any) -> int:
    stated = [getattr(config, key, None) for key in _CONTEXT_KEYS] + [tokenizer.model_max_length]
    # A tokenizer without a stated length reports a huge one, which is ignored.
    return next((size for size in stated if isinstance(size, int) and 0 < size < 2**31), _DEFAULT_CONTEXT_SIZE)


def embedding_width(config: Any) -> int:
    """Returns the width of a token's embedding, which in OPT is less than the hidden size."""
    return int(getattr(config, "word_embed_proj_dim", None) or getattr(config, "hidden_size", 0))


def source_fingerprint(part: str, source: ModelSource | None) -> dict[str, str | None]:
    return {f"{part}_commit": source.commit if source else None, f"{part}_sha256": source.sha256 if source else None}
