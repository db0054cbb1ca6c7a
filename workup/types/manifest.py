"""What a worker reports about itself, to the API and to `workup doctor`."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from workup.types.interviews import InterviewConfig
from workup.types.media import MediaKind
from workup.types.review import ReviewRule


class EngineInfo(BaseModel):
    """A worker's loaded model and engine."""

    base_model_id: str = Field(description="The base model's folder or Hugging Face Hub id.")
    tokenizer_source: str = Field(description="Where the tokenizer was loaded from.")
    tokenizer_is_fast: bool = Field(description="Whether it is one of transformers' fast tokenizers.")
    adapters: dict[str, str] = Field(
        description="Where each stage's adapter came from. A stage with no adapter is absent."
    )
    invocations: dict[str, list[int]] = Field(
        default={}, description="For each stage with an activated LoRA adapter, the tokens that activate it."
    )
    end_tokens: dict[str, int] = Field(
        default={},
        description="For each stage whose adapter ends its turn with a different token from the base model, that "
        "token.",
    )
    fingerprints: dict[str, dict[str, Any]] = Field(
        description="The fingerprint of `base` and of each stage, whose hash is `engine_sha256`. A stage with none is "
        "refused."
    )
    context_size: int = Field(description="The most tokens that a prompt and its output may have together.")
    vocabulary_size: int = Field(description="The number of tokens in the vocabulary.")
    device: str = Field(description="The device that the model runs on.")
    quantization: str = Field(description="How the model's weights are quantised.")
    runner: Literal["fast", "plain", "vllm"] = Field(description="Which runner generates the output.")
    backend: str | None = Field(default=None, description="The fast runner's back end.")
    runner_note: str | None = Field(
        default=None, description="Why the best runner or back end for the device is not in use."
    )
    vllm_version: str | None = Field(
        default=None, description="The vLLM server's version, if one generates the output."
    )
    warnings: list[str] = Field(
        default=[], description="Anything else that was configured or expected, but is not in use."
    )
    slots: int = Field(description="How many jobs it runs at once.")
    compat: bool = Field(description="Whether compatibility mode (`WORKUP_COMPAT`) is on.")
    template_has_tools: bool = Field(description="Whether the chat template supports tools.")
    stage_template_has_tools: dict[str, bool] = Field(
        default={}, description="Whether it supports tools, for each stage that has its own chat template."
    )
    reasons: bool = Field(default=False, description="Whether the model can reason before it answers.")
    template_has_date: bool = Field(default=False, description="Whether a chat template prints the date.")
    media: list[MediaKind] = Field(default=[], description="The kinds of media that the model accepts besides text.")
    package_versions: dict[str, str | None] = Field(description="The versions of the engine's libraries.")


class StageInfo(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str = Field(description="The stage's name, as requests give it.")
    title: str = Field(description="The name to show to people.")
    adapter: str | None = Field(description="Where its adapter came from. Null if it has none.")
    available: bool = Field(
        description="Whether jobs can run on it. False if it needs an adapter and none is configured."
    )
    json_schema: dict[str, Any] | None = Field(
        alias="schema", description="The JSON Schema of its output, if it has one."
    )
    max_new_tokens: int = Field(description="Its default limit on the output's tokens.")
    sees_media: bool = Field(default=False, description="Whether its prompt includes the case's media.")
    review: ReviewRule | None = Field(
        default=None, description="When a work-up is held for a reviewer after this stage."
    )
    interview: InterviewConfig | None = Field(default=None, description="Set if the stage interviews the patient.")
    needs_input: bool | list[str] = Field(
        default=False, description="Whether it waits for input before it runs, or the named chains in which it does."
    )
    when: str | None = Field(
        default=None, description="An expression over earlier outputs. The stage is skipped unless it is true."
    )
    for_each: str | None = Field(
        default=None, description="An expression that gives a list. The stage runs once for each item."
    )

    def needs_input_in(self, chain: str | None) -> bool:
        return chain in self.needs_input if isinstance(self.needs_input, list) else self.needs_input


class Stages(BaseModel):
    stages: list[StageInfo] = Field(description="The release's stages.")
    chain: list[str] = Field(description="The default stage chain: the stages that a work-up runs, in order.")
    chains: dict[str, list[str]] = Field(
        default={}, description="Other stage chains, by the name that a work-up gives in `chain`."
    )
    release: str | None = Field(default=None, description="The release that this describes.")
    takes_cases: bool = Field(
        description="Whether a `case` is accepted. If false, there is no stage file, so send `prompt` or `messages`."
    )
    notice: str | None = Field(
        description="A warning to show beside the outputs. It is set when the example adapters are in use."
    )
    media: list[MediaKind] | None = Field(
        default=None, description="The kinds of media that the model accepts besides text, if known."
    )
    letters: list[MediaKind] = Field(
        default=[], description="The kinds of file whose text is extracted and given to the model."
    )


class WorkerManifest(BaseModel):
    """A worker's status, and the stages of its own stage file."""

    name: str = Field(description="The worker's name.")
    status: Literal["not_loaded", "ready", "load_failed"] = Field(description="Whether its model has loaded.")
    load_error: str | None = Field(
        default=None,
        description="Why the model did not load or, with `not_loaded`, why its vLLM server is unavailable.",
    )
    model_id: str | None = Field(default=None, description="The worker's `MODEL_ID` setting.")
    example: bool = Field(default=False, description="Whether it runs the example model, because no model is set.")
    stages: list[StageInfo] = Field(default=[], description="Its stages.")
    chain: list[str] = Field(default=[], description="Its default stage chain.")
    chains: dict[str, list[str]] = Field(default={}, description="Its named stage chains.")
    lists: list[str] = Field(default=[], description="The names of its stage file's lists.")
    takes_cases: bool = Field(
        default=True,
        description="Whether a `case` is accepted. If false, there is no stage file, so send `prompt` or `messages`.",
    )
    engine: EngineInfo | None = Field(default=None, description="Its engine, once the model has loaded.")


class Diagnostic(NamedTuple):
    """The result of one check of `workup doctor`."""

    level: Literal["ok", "warning", "error"]
    subject: str
    message: str
