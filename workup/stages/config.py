"""The stage configuration that a worker serves, from the stage file and the settings."""

import os
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from workup.stages.lists import CodeList, CompiledList
from workup.stages.note import NoteConfig
from workup.stages.stage_file import Stage, StageFile, read_stage_file
from workup.system import Settings
from workup.types import BASE, StageInfo, WorkerManifest, legacy

EXAMPLE_FOLDER = Path(__file__).parents[1] / "example"
EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EXAMPLE_NOTICE = "The example adapters are a demonstration that has learnt the format. This is not medical advice."


class StageConfig(BaseModel):
    """The stage file, with adapters from the settings overriding those that it names."""

    chain: list[str]
    chains: dict[str, list[str]] = {}
    stages: dict[str, Stage]
    lists: dict[str, list[str] | CodeList] = {}
    note: NoteConfig = NoteConfig()
    # True if no model is set, so that the example model and adapters run.
    example: bool = False
    # False if a model is set but no stage file is, so that the example's prompts are never used by accident.
    takes_cases: bool = True
    # Stages that may run with no adapter.
    on_base: set[str] = set()

    @property
    def adapters(self) -> dict[str, str]:
        return {name: stage.adapter for name, stage in self.stages.items() if stage.adapter}

    @cached_property
    def compiled_lists(self) -> dict[str, CompiledList]:
        return {name: CompiledList.of(entries) for name, entries in self.lists.items()}

    def serves(self, stage: str) -> bool:
        return stage == BASE or stage in self.on_base or stage in self.adapters


def no_adapter_message(stage: str) -> str:
    return f"No LoRA adapter configured for stage '{stage}'. Set {stage.upper()}_ADAPTER_ID, or use the stage 'base'."


def load_stage_config(settings: Settings) -> StageConfig:
    own_file = settings.stages not in (None, "example")
    file = read_stage_file(Path(str(settings.stages)) if own_file else EXAMPLE_FOLDER / "stages.toml")
    chosen = {name: source for name in file.stages if (source := os.environ.get(f"{name.upper()}_ADAPTER_ID"))}
    if settings.adapter_model_id and not settings.base_model_id and legacy.HPI in file.stages:
        chosen.setdefault(legacy.HPI, settings.adapter_model_id)
    in_file = own_file and any(stage.adapter not in (None, BASE) for stage in file.stages.values())
    example = not (settings.base_model_id or settings.model_id or chosen or in_file)

    takes_cases = example or settings.stages is not None
    if not takes_cases:
        _keep_default_chain(file)

    on_base = set()
    for name, stage in file.stages.items():
        stage.adapter = chosen.get(name) or (stage.adapter if own_file or example or stage.adapter == BASE else None)
        if stage.adapter == BASE or (name == legacy.HPI and not stage.adapter):
            stage.adapter = None
            on_base.add(name)
    return StageConfig(**dict(file), example=example, takes_cases=takes_cases, on_base=on_base)


def _keep_default_chain(file: StageFile) -> None:
    """With no stage file, only the four stages of the default chain are served.

    Adapter variables are named for them.
    """
    file.chains = {}
    file.stages = {name: file.stages[name].model_copy(update={"needs_input": False}) for name in file.chain}


def initial_manifest(worker: str, settings: Settings, stage_config: StageConfig) -> WorkerManifest:
    """The part of a worker's manifest that is known before the model loads."""
    stages = [
        StageInfo(
            name=name,
            title=stage.title or name,
            adapter=stage.adapter,
            available=stage_config.serves(name),
            json_schema=stage.json_schema if stage_config.takes_cases else None,
            max_new_tokens=stage.max_new_tokens,
            sees_media=stage.sees_media,
            **{key: getattr(stage, key) for key in ("review", "interview", "needs_input", "when", "for_each")},
        )
        for name, stage in stage_config.stages.items()
    ]
    shared = stage_config.model_dump(include={"example", "chain", "chains", "takes_cases"})
    return WorkerManifest(
        name=worker,
        status="not_loaded",
        model_id=settings.model_id,
        stages=stages,
        lists=list(stage_config.lists),
        **shared,
    )
