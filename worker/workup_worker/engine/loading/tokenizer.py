"""Finds the tokenizer, trying its sources in the same order as the old four-adapter service."""

from typing import Any

from transformers import AutoTokenizer

from workup.errors import SetupError
from workup.system import Settings
from workup.types import legacy
from workup_worker.engine.failures import first_line
from workup_worker.engine.loading.files import fetch, hash_files, matching_files, pinned_name
from workup_worker.engine.types import ModelSource, ModelSources

_VOCABULARIES = ["tokenizer.json", "tekken.json", "*.model", "*.tiktoken", "vocab.*"]
TOKENIZER_FILES = [
    *_VOCABULARIES,
    "tokenizer_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
]
_BIOMISTRAL = "BioMistral/BioMistral-7B"


class _NoTokenizer(SetupError):
    """The folder or repository has no tokenizer."""


def tokenizer_candidates(settings: Settings, sources: ModelSources) -> list[str]:
    adapter = sources.adapters.get(legacy.HPI)
    given = [settings.tokenizer_model_id, sources.base.name, adapter and adapter.name, settings.model_id]
    names = [name.strip() for name in given if name]
    if "biomistral" in " ".join(names).lower():
        names.append(_BIOMISTRAL)
    return list(dict.fromkeys(names))


def load_tokenizer(settings: Settings, sources: ModelSources) -> tuple[Any, ModelSource, str | None]:
    """Returns the tokenizer, its source, and a warning if it is not the first choice.

    A candidate is skipped only if it has no tokenizer and the user did not name it, or in compatibility mode.
    """
    names, causes = tokenizer_candidates(settings, sources), list[str]()
    for name in names:
        try:
            tokenizer, source = _load(name, settings, sources.base)
        except SetupError as error:
            if not settings.compat and (settings.tokenizer_model_id or not isinstance(error, _NoTokenizer)):
                raise SetupError(f"{error.message} Set TOKENIZER_MODEL_ID to one that loads.") from None
            causes.append(error.message)
            continue
        return tokenizer, source, f"{causes[0]} The tokenizer of {name} is used instead." if causes else None
    raise SetupError(
        f"No tokenizer could be loaded from {', '.join(names)}. {causes[0]} Set TOKENIZER_MODEL_ID to one that has it."
    )


def _load(name: str, settings: Settings, base: ModelSource) -> tuple[Any, ModelSource]:
    patterns = TOKENIZER_FILES + ["*.py"] * settings.trust_remote_code
    # The base's own tokenizer comes from the same commit as its weights.
    place = pinned_name(base) if name == base.name else name
    folder, commit = fetch(place, [*patterns, "config.json"], "The tokenizer", settings)
    # From a config alone, transformers builds a tokenizer with no vocabulary.
    if not matching_files(folder, _VOCABULARIES):
        raise _NoTokenizer(f"{name} holds no tokenizer.")
    source = ModelSource(name, folder, commit, hash_files(matching_files(folder, patterns), settings))
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=settings.trust_remote_code)
    except Exception as error:
        raise SetupError(f"The tokenizer {name} cannot be loaded: {first_line(error)}.") from None
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer, source
