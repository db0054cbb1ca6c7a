"""What a worker tells the API about itself."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from workup.settings import Settings
from workup.stages import Lineup


class EngineInfo(BaseModel):
    """A loaded engine."""

    base_model_id: str
    tokenizer_source: str
    tokenizer_is_fast: bool
    # Stage to where its adapter came from. A stage on the bare base is absent.
    adapters: dict[str, str]
    # Stage, `base` too, to its fingerprint, whose structure hash is `engine_sha256`. Absent: the stage is refused.
    fingerprints: dict[str, dict[str, Any]]
    context_size: int
    vocabulary_size: int
    device: str
    quantization: str
    runner: Literal["fast", "plain"]
    # The fast runner's.
    backend: str | None = None
    # Why the best runner or back end for the device is not used.
    runner_note: str | None = None
    # What else was asked for or expected, and is not used.
    warnings: list[str] = []
    slots: int
    compat: bool
    template_has_tools: bool
    package_versions: dict[str, str | None]


class StageInfo(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    title: str
    adapter: str | None
    available: bool
    json_schema: dict[str, Any] | None = Field(alias="schema")
    max_new_tokens: int


class Stages(BaseModel):
    stages: list[StageInfo]
    chain: list[str]
    takes_cases: bool = Field(description="False if the adapters have no stage file: send `prompt` or `messages`.")
    notice: str | None = Field(description="Show it beside the outputs. It is set when the example adapters run.")


class Manifest(BaseModel):
    name: str
    status: Literal["not_loaded", "ready", "load_failed"]
    load_error: str | None = None
    model_id: str | None = None
    example: bool = False
    stages: list[StageInfo] = []
    chain: list[str] = []
    # False when a team's own adapters have no stage file: they take `prompt` or `messages`, but no `case`.
    takes_cases: bool = True
    engine: EngineInfo | None = None


def describe(name: str, settings: Settings, lineup: Lineup) -> Manifest:
    """What is known before the model loads."""
    stages = [
        StageInfo(
            name=stage_name,
            title=stage.title or stage_name,
            adapter=stage.adapter,
            available=lineup.serves(stage_name),
            json_schema=stage.json_schema if lineup.takes_cases else None,
            max_new_tokens=stage.max_new_tokens,
        )
        for stage_name, stage in lineup.stages.items()
    ]
    return Manifest(
        name=name,
        status="not_loaded",
        model_id=settings.model_id,
        example=lineup.example,
        stages=stages,
        chain=lineup.chain,
        takes_cases=lineup.takes_cases,
    )
