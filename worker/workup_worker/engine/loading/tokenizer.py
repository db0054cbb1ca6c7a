"""Finds the tokenizer, in the order of choice that the four-adapter service has."""

from typing import Any

from transformers import AutoTokenizer

from workup.errors import SetupError
from workup.settings import Settings
from workup_worker.engine.loading.files import fetch, hash_files, matching
from workup_worker.engine.types import Source, Sources

_VOCABULARIES = ["tokenizer.json", "tekken.json", "*.model", "*.tiktoken", "vocab.*"]
_FILES = [
    *_VOCABULARIES,
    "tokenizer_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
]
_BIOMISTRAL = "BioMistral/BioMistral-7B"


def candidates(settings: Settings, sources: Sources) -> list[str]:
    adapter = sources.adapters.get("hpi")
    given = [settings.tokenizer_model_id, sources.base.name, adapter and adapter.name, settings.model_id]
    names = [name.strip() for name in given if name]
    if "biomistral" in " ".join(names).lower():
        names.append(_BIOMISTRAL)
    return list(dict.fromkeys(names))


def load_tokenizer(settings: Settings, sources: Sources) -> tuple[Any, Source]:
    """The first candidate that loads, fast or else slow."""
    names = candidates(settings, sources)
    patterns = _FILES + ["*.py"] * settings.trust_remote_code
    for name in names:
        # The base's own tokenizer comes from the same commit as its weights.
        pinned = name == sources.base.name and sources.base.commit
        place = f"{name.partition('@')[0].rstrip('/')}@{pinned}" if pinned else name
        try:
            folder, commit = fetch(place, [*patterns, "config.json"], "The tokenizer", settings)
        except SetupError:
            continue
        # From a config alone, transformers builds a tokenizer with no vocabulary.
        for fast in (True, False) if matching(folder, _VOCABULARIES) else ():
            try:
                tokenizer = AutoTokenizer.from_pretrained(
                    folder, use_fast=fast, trust_remote_code=settings.trust_remote_code
                )
            except Exception:
                continue
            if tokenizer.pad_token is None:
                tokenizer.pad_token = tokenizer.eos_token
            return tokenizer, Source(name, folder, commit, hash_files(matching(folder, patterns), settings))
    raise SetupError(
        f"No tokenizer could be loaded from {', '.join(names)}. Set TOKENIZER_MODEL_ID to one that has it."
    )
