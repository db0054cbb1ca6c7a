"""The base and the adapter that a stage's training starts from, and how the result is saved."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from workup.errors import SetupError
from workup.stages.bundle import adapter_files_in, read_lineage
from workup.stages.definition import ADAPTER_CONFIG_FILE, LINEAGE_FILE, WEIGHTS_FILES
from workup.system import Settings
from workup.types.training import Lineage, TrainingOptions
from workup_worker.engine.loading.peft_methods import INVOCATION_KEY, read_adapter_config
from workup_worker.engine.runners.plain import load_plain_model
from workup_worker.engine.types import ModelSource, ModelSources

_DEFAULT_RANK = 16


def load_base(settings: Settings, sources: ModelSources) -> Any:
    """As the plain runner loads it."""
    model = load_plain_model(settings, replace(sources, adapters={}, multi_gpu=False))
    if sources.device == "cpu" and settings.quantization == "nf4":
        # The same rounded weights, unpacked once. bitsandbytes' CPU kernels would unpack them again in every pass.
        is_native = any(getattr(each, "support_avx512bf16_for_cpu", False) for each in model.modules())
        model = model.dequantize().to(torch.bfloat16 if is_native else torch.float32)
    return model


def is_continued(old: ModelSource | None, options: TrainingOptions, invocation: list[int] | None) -> bool:
    """Weights that were trained to apply from another token on are no good start."""
    return bool(old and not options.from_scratch and read_adapter_config(old).get(INVOCATION_KEY) == invocation)


def check_options(stage: str, old: ModelSource | None, options: TrainingOptions, invocation: list[int] | None) -> None:
    if old and is_continued(old, options, invocation) and options.rank not in (None, read_adapter_config(old).get("r")):
        raise SetupError(f"The {stage} adapter has another rank, which it keeps. Add --from-scratch, or drop --rank.")


def with_adapter(base: Any, old: ModelSource | None, options: TrainingOptions, invocation: list[int] | None) -> Any:
    torch.manual_seed(options.seed)
    if old and is_continued(old, options, invocation):
        config = PeftConfig.from_pretrained(str(old.folder))
        if config.peft_type == "LORA":
            # The saved weights replace the initial ones, and some ways to make those need data or a plain base.
            config.init_lora_weights = True
        return PeftModel.from_pretrained(base, str(old.folder), config=config, is_trainable=True)
    kept = read_adapter_config(old) if old and read_adapter_config(old)["peft_type"] == "LORA" else {}
    rank = options.rank or kept.get("r") or _DEFAULT_RANK
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=rank * kept.get("lora_alpha", 2) // kept.get("r", 1) or 1,
        target_modules=kept.get("target_modules") or "all-linear",
        layers_to_transform=kept.get("layers_to_transform"),
        layers_pattern=kept.get("layers_pattern"),
        alora_invocation_tokens=invocation,
    )
    return get_peft_model(base, config)


def save(
    model: Any, folder: Path, base: ModelSource, old: ModelSource | None, jobs: list[str], continued: bool
) -> None:
    """With the old adapter's chat template and precision. `jobs` are those that this run trained on."""
    config, files = model.peft_config["default"], adapter_files_in(old.folder, "The adapter") if old else {}
    # The workers know the base by the name that the old adapter has for it, which may not be this machine's.
    own_name = base.name.partition("@")[0] if base.commit else str(base.folder)
    config.base_model_name_or_path = (old and read_adapter_config(old).get("base_model_name_or_path")) or own_name
    config.revision = base.commit if "@" in base.name else None
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)
    if WEIGHTS_FILES[0] in files:
        dtype, new = next(iter(load_file(files[WEIGHTS_FILES[0]]).values())).dtype, load_file(folder / WEIGHTS_FILES[0])
        save_file({name: weight.to(dtype) for name, weight in new.items()}, folder / WEIGHTS_FILES[0], {"format": "pt"})
    for name in files.keys() - {ADAPTER_CONFIG_FILE, LINEAGE_FILE, *WEIGHTS_FILES}:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(files[name], folder / name)
    earlier = read_lineage(files[LINEAGE_FILE]).jobs if continued and LINEAGE_FILE in files else []
    if jobs := list(dict.fromkeys([*earlier, *jobs])):
        (folder / LINEAGE_FILE).write_text(Lineage(jobs=jobs).model_dump_json())
