"""Decides whether the base takes images or audio, and loads the processor that prepares them."""

import copy
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from workup.system import Settings
from workup.types import hash_structure
from workup_worker.engine.failures import first_line
from workup_worker.engine.loading.checkpoint import tensor_names
from workup_worker.engine.loading.files import fetch, hash_files, matching_files, pinned_name, read_json
from workup_worker.engine.loading.tokenizer import TOKENIZER_FILES
from workup_worker.engine.types import ModelSources

_CONFIGS = ["preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"]
_DECODERS = ("pillow", "pi-heif", "pypdfium2", "av")
# This is part of the fingerprint. Raise it with any change to how `workup.media` decodes a file.
_MEDIA_DECODING_VERSION = 2
_FONT_FOLDERS = Path("/usr/share/fonts"), Path("/usr/local/share/fonts")


@dataclass(frozen=True)
class Processor:
    # The processor from transformers.
    hf_processor: Any
    # What the processor adds to the fingerprint.
    fingerprint_fields: dict[str, Any]


def is_multimodal(sources: ModelSources) -> bool:
    """Some multimodal checkpoints also load as a text model, whose layers have other names.

    If an adapter was trained on that text model, the base is loaded as one.
    """
    kind = read_json(sources.base.folder / "config.json").get("model_type")
    if (whole := modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES.get(kind)) is None:
        return False
    if modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind, whole) == whole:
        return True
    files = ("adapter_model.safetensors", "adapter_model.bin")
    names = [name for adapter in sources.adapters.values() for name in tensor_names(adapter.folder, files)]
    return not any(name.startswith("base_model.model.model.layers.") for name in names)


def wants_text_only(settings: Settings) -> bool:
    """The fast runner takes no media, so it gets a multimodal model only when it is asked for."""
    return settings.runner == "fast" or settings.backend != "auto"


def model_class(sources: ModelSources) -> Any:
    return transformers.AutoModelForMultimodalLM if is_multimodal(sources) else transformers.AutoModelForCausalLM


def load_processor(settings: Settings, sources: ModelSources, tokenizer: Any) -> tuple[Processor | None, str | None]:
    """Returns the processor, or None for a text model, and a warning if a multimodal model can only be given text."""
    if not is_multimodal(sources) or wants_text_only(settings):
        return None, None
    folder, _ = fetch(pinned_name(sources.base), _CONFIGS + TOKENIZER_FILES, "The base model", settings)
    try:
        hf_processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=settings.trust_remote_code)
        parts = {name: getattr(hf_processor, name) for name in hf_processor.get_attributes() if name != "tokenizer"}
    except Exception as error:
        cause = first_line(error).partition(". ")[0]
        return None, f"The model takes only text, since its processor cannot be loaded: {cause}."
    # The processor gets a copy, because it may turn on the tokenizer's padding.
    hf_processor.tokenizer = copy.deepcopy(tokenizer)
    described = {
        "files": hash_files(matching_files(folder, _CONFIGS), settings),
        # With torchvision installed, different classes resize images, and give different pixels.
        "classes": {name: type(part).__name__ for name, part in parts.items()},
        "options": settings.processor_options,
        "video_frames": settings.video_frames,
        "decoding": _MEDIA_DECODING_VERSION,
        # The system's fonts draw the text of a PDF that does not embed its own.
        "fonts": sorted(file.name for folder in _FONT_FOLDERS for file in folder.rglob("*.[ot]t[fc]")),
    }
    versions = {f"{package}_version": version(package) for package in _DECODERS}
    return Processor(hf_processor, {"processor_sha256": hash_structure(described), **versions}), None
