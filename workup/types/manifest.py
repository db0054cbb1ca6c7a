"""What a worker says of itself, to the API and to `workup doctor`."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from workup.types.interviews import Interview
from workup.types.media import MediaKind
from workup.types.review import Rule


class EngineInfo(BaseModel):
    """A loaded engine."""

    base_model_id: str
    tokenizer_source: str
    tokenizer_is_fast: bool
    # Stage to where its adapter came from. A stage on the bare base is absent.
    adapters: dict[str, str]
    # For each stage whose adapter is activated LoRA, the tokens from which it applies.
    invocations: dict[str, list[int]] = {}
    # For each stage whose adapter ends its turn with another token than the base does, that token.
    end_tokens: dict[str, int] = {}
    # Stage, `base` too, to its fingerprint, whose structure hash is `engine_sha256`. Absent: the stage is refused.
    fingerprints: dict[str, dict[str, Any]]
    context_size: int
    vocabulary_size: int
    device: str
    quantization: str
    runner: Literal["fast", "plain", "vllm"]
    # The fast runner's.
    backend: str | None = None
    # Why the best runner or back end for the device is not used.
    runner_note: str | None = None
    # Set if a vLLM server generates.
    vllm_version: str | None = None
    # What else was asked for or expected, and is not used.
    warnings: list[str] = []
    slots: int
    compat: bool
    template_has_tools: bool
    # The same, for each stage that has a chat template of its own.
    stage_template_has_tools: dict[str, bool] = {}
    # Whether the model can think before it answers, and whether a chat template prints the date.
    reasons: bool = False
    template_has_date: bool = False
    # What it takes beside text.
    media: list[MediaKind] = []
    package_versions: dict[str, str | None]


class StageInfo(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    title: str
    adapter: str | None
    available: bool
    json_schema: dict[str, Any] | None = Field(alias="schema")
    max_new_tokens: int
    sees_media: bool = Field(default=False, description="Whether its prompt gets the case's media.")
    review: Rule | None = Field(default=None, description="When a work-up stops after it for a reviewer.")
    interview: Interview | None = Field(default=None, description="Set if it asks the patient questions.")
    needs_input: bool | list[str] = Field(default=False, description="Whether it waits for input, or in which chains.")
    when: str | None = Field(default=None, description="It is skipped unless this expression is true.")
    for_each: str | None = Field(default=None, description="It runs for each item of this expression's list.")

    def waits_in(self, chain: str | None) -> bool:
        return chain in self.needs_input if isinstance(self.needs_input, list) else self.needs_input


class Stages(BaseModel):
    stages: list[StageInfo]
    chain: list[str]
    chains: dict[str, list[str]] = Field(default={}, description="The chains that a work-up may name.")
    release: str | None = Field(default=None, description="The release that this describes.")
    takes_cases: bool = Field(description="False if the adapters have no stage file: send `prompt` or `messages`.")
    notice: str | None = Field(description="Show it beside the outputs. It is set when the example adapters run.")
    media: list[MediaKind] | None = Field(default=None, description="What the model takes beside text, if known.")
    letters: list[MediaKind] = Field(default=[], description="The kinds of file that are read as text for the model.")


class Manifest(BaseModel):
    name: str
    status: Literal["not_loaded", "ready", "load_failed"]
    # With `not_loaded`, why its vLLM server cannot be used just now.
    load_error: str | None = None
    model_id: str | None = None
    example: bool = False
    stages: list[StageInfo] = []
    chain: list[str] = []
    chains: dict[str, list[str]] = {}
    lists: list[str] = []
    # False when a team's own adapters have no stage file: they take `prompt` or `messages`, but no `case`.
    takes_cases: bool = True
    engine: EngineInfo | None = None


class Finding(NamedTuple):
    """One line of `workup doctor`."""

    level: Literal["ok", "warning", "error"]
    subject: str
    message: str
