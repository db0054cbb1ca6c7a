"""What a worker tells the API about itself."""

from typing import Any, Literal

from pydantic import BaseModel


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
    # Why the plain runner runs, where the fast one was wanted.
    runner_note: str | None = None
    slots: int
    compat: bool
    template_has_tools: bool
    package_versions: dict[str, str | None]


class StageInfo(BaseModel):
    name: str
    title: str
    adapter: str | None
    available: bool
    json_schema: dict[str, Any] | None
    max_new_tokens: int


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
    active_stage: str | None = None
    running: int = 0
