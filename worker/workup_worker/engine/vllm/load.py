"""Builds the vLLM generator from the settings. It reads only the model's configs, tokenizer and chat templates."""

import warnings
from importlib.metadata import version

from workup.errors import SetupError
from workup.stages import StageConfig
from workup.system import Settings
from workup.types import BASE, EngineInfo, hash_structure
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.loading.build import (
    embedding_width,
    eos_tokens,
    read_configs,
    sampling_defaults,
    source_fingerprint,
)
from workup_worker.engine.loading.chat_templates import choose_templates, stage_end_tokens, stage_templates
from workup_worker.engine.loading.peft_methods import INVOCATION_KEY, extensions, ignored_settings, read_adapter_config
from workup_worker.engine.loading.processor import is_multimodal
from workup_worker.engine.loading.sources import resolve_configs
from workup_worker.engine.loading.tokenizer import load_tokenizer
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.prompt.media import MediaProcessor
from workup_worker.engine.prompt.rendering import Renderer
from workup_worker.engine.types import ModelSource
from workup_worker.engine.vllm.client import VllmClient
from workup_worker.engine.vllm.generator import VllmGenerator
from workup_worker.engine.vllm.inspection import ServerInspector, ServerState

_FINGERPRINTED_PACKAGES = ("transformers", "tokenizers", "llguidance", "jinja2", "workup")
_LOCAL_SETTINGS = ("quantization", "runner", "backend", "kv_cache_mb", "drafts")
# vLLM scales every layer of an adapter by its one `lora_alpha` and `r`, and applies it to every token.
_IGNORED_BY_VLLM = ("rank_pattern", "alpha_pattern", INVOCATION_KEY)
_TEXT_ONLY = "Over vLLM the model takes no images, video or audio, and a PDF is read as text."


def load(settings: Settings, stage_config: StageConfig) -> VllmGenerator:
    if settings.compat:
        raise SetupError(
            "vLLM cannot reproduce the old service's output for WORKUP_COMPAT. Unset it or WORKUP_VLLM_URL."
        )
    server = VllmClient(settings)
    # The server is contacted before any download, so that a wrong address is reported at once.
    server.describe()
    with warnings.catch_warnings(action="ignore"):
        sources = resolve_configs(settings, stage_config)
        _check_adapters(sources.adapters)
        config, decoding = read_configs(settings, sources.base)
        tokenizer, origin, passed_over = load_tokenizer(settings, sources)
        multimodal = is_multimodal(sources)
        templates = choose_templates(
            settings, sources.base.name, config.model_type, origin.folder, tokenizer, multimodal
        )
        by_stage = stage_templates(settings, stage_config, sources.adapters, templates)
    media_processor = MediaProcessor(settings, embedding_width(config))
    renderer = Renderer(tokenizer, *templates, by_stage=by_stage, media_processor=media_processor)
    vocabulary = Vocabulary(tokenizer, config.vocab_size, eos_tokens(config, decoding, tokenizer, False))
    end_tokens = stage_end_tokens(settings, stage_config, sources.adapters, tokenizer, vocabulary)
    inspector = ServerInspector(server, settings, sources, vocabulary)
    notes = [
        passed_over,
        _TEXT_ONLY if multimodal else None,
        *ignored_settings(sources.adapters),
        _unused_settings(settings),
    ]

    def make_preparer(state: ServerState) -> Preparer:
        cards = state.served.cards
        shared = {
            "runner": "vllm",
            "weights_hashed": False,
            "same_bytes_promised": False,
            "vllm_version": state.served.version,
            "vllm_fingerprint": state.system_fingerprint,
            "vllm_model": cards[BASE].root,
            "context_size": cards[BASE].max_model_len,
            "base_config_sha256": sources.base.sha256,
            **source_fingerprint("tokenizer", origin),
            **{f"{package}_version": version(package) for package in _FINGERPRINTED_PACKAGES},
        }
        fingerprints = {
            stage: {
                **shared,
                "template_sha256": hash_structure(list(by_stage.get(stage, templates))),
                **({"end_token": end_tokens[stage]} if stage in end_tokens else {}),
                "vllm_adapter": cards[stage].root if stage in sources.adapters else None,
            }
            for stage in (BASE, *stage_config.stages)
            if stage_config.serves(stage)
        }
        info = EngineInfo(
            base_model_id=sources.base.name,
            tokenizer_source=origin.name,
            tokenizer_is_fast=tokenizer.is_fast,
            adapters={stage: adapter.name for stage, adapter in sources.adapters.items()},
            end_tokens=end_tokens,
            fingerprints=fingerprints,
            context_size=cards[BASE].max_model_len or 0,
            vocabulary_size=vocabulary.size,
            device="vllm",
            quantization="unknown",
            runner="vllm",
            runner_note=f"vLLM {state.served.version} generates, so neither of Workup's runners is used.",
            vllm_version=state.served.version,
            warnings=[each for each in (*notes, *inspector.warnings(state.served)) if each],
            slots=settings.slots,
            compat=False,
            template_has_tools=renderer.has_tools,
            stage_template_has_tools=renderer.stage_has_tools,
            template_has_date=renderer.has_date,
            media=["embeddings"] if inspector.takes_embeddings(state.served, media_processor.width) else [],
            package_versions={
                "vllm": state.served.version,
                **{name: version(name) for name in _FINGERPRINTED_PACKAGES[:2]},
            },
        )
        return Preparer(info, renderer, vocabulary, sampling_defaults(decoding))

    return VllmGenerator(settings, server, inspector, make_preparer)


def _check_adapters(adapters: dict[str, ModelSource]) -> None:
    for stage, adapter in adapters.items():
        config = read_adapter_config(adapter)
        if used := [*extensions(config), *filter(config.get, _IGNORED_BY_VLLM)]:
            raise SetupError(
                f"The {stage} adapter {adapter.name} uses {' and '.join(used)}, and vLLM runs only plain LoRA as it "
                "was trained. Train it again without that, or unset WORKUP_VLLM_URL."
            )


def _unused_settings(settings: Settings) -> str | None:
    changed = [name for name in _LOCAL_SETTINGS if getattr(settings, name) != Settings.model_fields[name].default]
    names = ", ".join(f"WORKUP_{name.upper()}" for name in changed)
    return f"With WORKUP_VLLM_URL, the server's own options take the place of {names}." if names else None
