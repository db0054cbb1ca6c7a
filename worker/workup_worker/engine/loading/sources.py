"""Decides from the settings which base, adapters and device to use, and checks that they belong together."""

from pathlib import Path

import torch
from huggingface_hub.utils import enable_progress_bars
from transformers.utils import logging as transformers_logging

from workup.errors import SetupError
from workup.stages import EXAMPLE_MODEL, StageConfig
from workup.system import Settings
from workup.types import legacy
from workup_worker.engine.loading.device import choose_device
from workup_worker.engine.loading.files import fetch, hash_files, matching_files
from workup_worker.engine.loading.peft_methods import CONFIG, check_methods, read_adapter_config
from workup_worker.engine.loading.revisions import check_revisions, with_revision
from workup_worker.engine.types import ModelSource, ModelSources

_CONFIGS = ["config.json", "generation_config.json"]
# In order of preference: a repository often holds the same weights in both forms.
_WEIGHTS = (["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin", "pytorch_model.bin.*.json"])
_ADAPTER_WEIGHTS = (["adapter_model.safetensors"], ["adapter_model.bin"])
_NO_WEIGHTS: tuple[list[str], ...] = ([],)


def resolve_sources(settings: Settings, stage_config: StageConfig) -> ModelSources:
    """Downloads what is missing. The cheap checks come first, so that a mistake costs no download."""
    device, warning = choose_device(settings.device)
    base, adapters = _resolve_all(settings, stage_config, with_weights=True)
    multi_gpu = device == "cuda" and _needs_several_gpus(base, settings)
    return ModelSources(base, adapters, device, multi_gpu, warning)


def resolve_configs(settings: Settings, stage_config: StageConfig) -> ModelSources:
    """Resolves a model that a vLLM server runs. No weights are downloaded, so each hash covers only the configs."""
    return ModelSources(*_resolve_all(settings, stage_config, with_weights=False), device="cpu")


def _resolve_all(
    settings: Settings, stage_config: StageConfig, with_weights: bool
) -> tuple[ModelSource, dict[str, ModelSource]]:
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    enable_progress_bars()  # The line above also turns off the progress bars of downloads.
    forms, adapter_forms = (_WEIGHTS, _ADAPTER_WEIGHTS) if with_weights else (_NO_WEIGHTS, _NO_WEIGHTS)
    adapters = {
        stage: _resolve(name.strip(), f"The {stage} adapter", [CONFIG], adapter_forms, settings)
        for stage, name in stage_config.adapters.items()
    }
    check_methods(adapters)
    trained_on = _trained_on(adapters)
    choices = [settings.base_model_id, trained_on.get(legacy.HPI), settings.model_id, *trained_on.values()]
    name = EXAMPLE_MODEL if stage_config.example else next((each.strip() for each in choices if each), None)
    if not name:
        raise SetupError("No adapter names its base model. Set BASE_MODEL_ID.")
    check_base_names(name, adapters, settings)
    configs = _CONFIGS + ["*.py"] * settings.trust_remote_code
    base = _resolve(with_revision(name, adapters, settings), "The base model", configs, forms, settings)
    check_revisions(base, adapters, settings)
    return base, adapters


def _resolve(name: str, what: str, configs: list[str], forms: tuple[list[str], ...], settings: Settings) -> ModelSource:
    for weights in forms:
        folder, commit = fetch(name, configs + weights, what, settings)
        if not (folder / configs[0]).is_file():
            raise SetupError(f"{what} {name} has no {configs[0]}. Check that base and adapters are not mixed up.")
        if not weights or matching_files(folder, weights[:1]):
            return ModelSource(name, folder, commit, hash_files(matching_files(folder, configs + weights), settings))
    raise SetupError(f"{what} {name} has no weights. It needs {forms[0][0]} or {forms[1][0]}.")


def _trained_on(adapters: dict[str, ModelSource]) -> dict[str, str]:
    return {
        stage: str(read_adapter_config(each).get("base_model_name_or_path") or "").strip()
        for stage, each in adapters.items()
    }


def check_base_names(base: str, adapters: dict[str, ModelSource], settings: Settings) -> None:
    known, trained_on = base_name_variants(base, settings), _trained_on(adapters)
    mismatched = {stage: name for stage, name in trained_on.items() if name and not name_variants(name) & known}
    if mismatched:
        stage, wanted = next(iter(mismatched.items()))
        aliases = ",".join(dict.fromkeys([*settings.base_model_aliases, *mismatched.values()]))
        raise SetupError(
            f"The {stage} adapter {adapters[stage].name} was trained on {wanted}, but the base is {base}. "
            f"Correct BASE_MODEL_ID or, if it is a copy of that model, set WORKUP_BASE_MODEL_ALIAS={aliases}."
        )


def base_name_variants(base: str, settings: Settings) -> set[str]:
    # The whole setting counts as a name too, because a folder's name may contain a comma.
    names = [base, *settings.base_model_aliases, settings.base_model_alias or base]
    return {spelling for name in names for spelling in name_variants(name)}


def name_variants(name: str) -> set[str]:
    name = name.strip().rstrip("/")
    if (folder := Path(name).expanduser()).is_dir():
        return {name.lower(), str(folder.resolve()).lower()}
    return {name.partition("@")[0].lower()}


def _needs_several_gpus(base: ModelSource, settings: Settings) -> bool:
    if torch.cuda.device_count() < 2:
        return False
    on_disk = max(sum(file.stat().st_size for file in matching_files(base.folder, form)) for form in _WEIGHTS)
    # Checkpoints hold 16 bits a weight. A fifth of the memory is left for the cache and the activations.
    return on_disk * (0.3 if settings.quantization == "nf4" else 1) > 0.8 * torch.cuda.mem_get_info(0)[0]
