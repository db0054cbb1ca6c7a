"""Request bodies for jobs and work-ups. Every route that generates text converts its request to a `JobRequest`."""

import json
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    field_validator,
    model_validator,
)

from workup.errors import LimitError
from workup.types import legacy, limits
from workup.types.generation import Message, media_in
from workup.types.media import MediaPart
from workup.types.patients import Patient
from workup.types.reasoning import THINKING_VARIABLE, ReasoningEffort, reasoning_budget
from workup.types.releases import ReleaseName

Priority = Literal["high", "normal", "low"]


def _check_metadata_size(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(json.dumps(metadata, ensure_ascii=False).encode()) > limits.METADATA_BYTES:
        raise LimitError(f"metadata may hold {limits.METADATA_BYTES} bytes at most", max_bytes=limits.METADATA_BYTES)
    return metadata


def _check_not_empty(case: str | list[Message]) -> str | list[Message]:
    if not (case.strip() if isinstance(case, str) else any(turn.text.strip() or turn.media for turn in case)):
        raise LimitError("the case is empty", min_length=1)
    return case


class _AcceptContentParts:
    """Lets a case be a bare list of content parts, which becomes one user message."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return BeforeValidator(self._as_turn).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [*handler(schema)["anyOf"], {"type": "array", "items": {"required": ["type"]}}]}

    @staticmethod
    def _as_turn(case: Any) -> Any:
        first = case[0] if isinstance(case, list) and case and isinstance(case[0], dict) else {}
        return [{"role": "user", "content": case}] if "type" in first and "role" not in first else case


Messages = Annotated[list[Message], Field(max_length=limits.MESSAGES)]
Case = Annotated[str | Messages, AfterValidator(_check_not_empty), _AcceptContentParts()]
Group = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}$")]
Seed = Annotated[int, Field(ge=-limits.EXACT_INTEGER, le=limits.EXACT_INTEGER)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(min_length=1, max_length=limits.STOP_LENGTH)]
Choice = Annotated[str, Field(min_length=1, max_length=limits.CHOICE_LENGTH)]
TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class CommonOptions(BaseModel):
    """The options that jobs and work-ups share."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)

    max_new_tokens: Annotated[int, Field(ge=0, le=limits.NEW_TOKENS)] | Literal["max"] | None = Field(
        default=None,
        description="The most tokens that the output may have. `max` means the rest of the context. Default: the "
        "stage's limit for a case, and otherwise 300.",
    )
    constrain: bool = Field(
        default=True,
        description="Use a grammar to make the output fit its schema or choices. The output is validated either way.",
    )
    on_limit: Literal["fail", "close"] | None = Field(
        default=None,
        description="What happens when JSON, or a work-up's text stage, runs out of tokens: `fail` the job, or "
        "`close` the output early and keep it. Default: the stage's setting, or else `fail`.",
    )
    on_cut: Literal["report", "fail"] | None = Field(
        default=None,
        description="What happens when a limit in the schema cuts a value short: `report` it in `result.cut`, or "
        "`fail` the job. By default a cut string or number fails the job, and a full list is reported.",
    )
    confidence: bool | None = Field(
        default=None, description="Report the model's confidence in each value of its JSON, in `result.confidence`."
    )
    reasoning_effort: ReasoningEffort | None = Field(
        default=None,
        description="How long a reasoning model may think before it answers: a level, or a number of tokens.",
    )
    do_sample: bool = Field(
        default=False, description="Sample each token at random. Otherwise the likeliest token is always taken."
    )
    temperature: float = Field(
        default=0, description="The sampling temperature, used only with `do_sample`. Values below 1e-5 count as 1e-5."
    )
    top_p: float = Field(
        default=1,
        description="Sample only from the likeliest tokens that make up this probability. Used only with `do_sample`, "
        "and clamped between 1e-5 and 1.",
    )
    top_k: int | None = Field(
        default=None,
        ge=0,
        le=1_000_000,
        description="Sample only from this many of the likeliest tokens. 0 turns it off. Default: the model's own "
        "value, or else 50.",
    )
    repetition_penalty: float | None = Field(
        default=None,
        ge=0.01,
        le=10,
        description="Values above 1 discourage repeated tokens. Default: the model's own value, or else 1.",
    )
    frequency_penalty: Penalty = Field(default=0, description="Lowers a token's score each time that it is written.")
    presence_penalty: Penalty = Field(default=0, description="Lowers a token's score once it has been written.")
    seed: Seed = Field(
        default=42, description="The random seed, used only with `do_sample`. The same seed gives the same output."
    )

    release: ReleaseName | None = Field(default=None, description="The release to run on, if not the default one.")
    priority: Priority = Field(default="normal", description="Jobs with a higher priority leave the queue first.")
    deadline_seconds: float | None = Field(
        default=None,
        gt=0,
        le=31_536_000,
        description="Fail if the work has not ended this many seconds after its submission.",
    )
    group: Group | None = Field(
        default=None,
        description="An id of your own, such as an encounter's, by which jobs are listed, exported and erased "
        "together. It is kept after an erasure, so it must not identify the patient.",
    )
    metadata: Annotated[dict[str, Any], AfterValidator(_check_metadata_size)] | None = Field(
        default=None, description="Any JSON object of your own. It is returned with the job, and erased with its text."
    )
    webhook: str | None = Field(
        default=None,
        max_length=2_000,
        description="A URL to notify when the work ends or needs a person. It must be one that the operator has "
        "allowed.",
    )


class JobRequest(CommonOptions):
    """One generation. Give its input as `prompt`, `messages` or `case`."""

    stage: str = Field(
        default=legacy.HPI,
        max_length=64,
        validation_alias=AliasChoices("stage", "adapter_key"),
        description="The stage whose adapter to use: a name from `GET /v1/stages`, or `base` for the model with no "
        "adapter.",
    )
    prompt: str = Field(default="", description="One user message, sent to the model without the stage's template.")
    messages: Messages | None = Field(
        default=None, description="A chat, sent to the model without the stage's template. It overrides `prompt`."
    )
    case: Case | None = Field(
        default=None, description="A case, as in a work-up. The stage's own template and schema are applied to it."
    )
    input: str | None = Field(default=None, description="Extra text for the stage's template, used with `case`.")
    raw: bool = Field(
        default=False, description="Complete `prompt` with no chat template. Control tokens in it take effect."
    )
    prompt_token_ids: list[Annotated[int, Field(ge=0, lt=10**9)]] | None = Field(
        default=None, min_length=1, description="A raw prompt that is already tokenised. Nothing is added to it."
    )
    prompt_embeds: str | None = Field(
        default=None,
        min_length=1,
        description="A raw prompt as a tensor [tokens, hidden size], from `torch.save` or safetensors, in base64.",
    )

    response_format: Literal["auto", "text", "json"] = Field(
        default="auto",
        description="Whether the output is free text or a JSON object. `auto` uses the stage's own format, which is "
        "usually JSON.",
    )
    json_schema: dict[str, Any] | None = Field(
        default=None,
        alias="schema",
        description="A JSON Schema that the output must fit. The parsed output is `result.json`.",
    )
    choices: list[Choice] | None = Field(
        default=None,
        min_length=1,
        max_length=limits.CHOICES,
        description="Labels. `result.text` will be exactly one of them.",
    )
    choose: Literal["greedy", "likeliest"] | None = Field(
        default=None,
        description="How one of `choices` is picked. `greedy` writes it token by token. `likeliest` scores each whole "
        "label, and reports `result.probabilities`.",
    )
    stop: list[StopString] = Field(
        default=[],
        max_length=limits.STOP_STRINGS,
        description="The output ends just before the first occurrence of any of these strings.",
    )
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(
        default={}, max_length=limits.LOGIT_BIASES, description="Amounts to add to the logits of tokens, by token id."
    )
    logprobs: int | None = Field(
        default=None,
        ge=0,
        le=limits.TOP_LOGPROBS,
        description="Report each token's log-probability, with this many of the likeliest alternatives.",
    )
    echo: bool = Field(
        default=False,
        description="Report the prompt's tokens in `result.prompt`, with their log-probabilities if `logprobs` is set.",
    )

    tools: list[dict[str, Any]] | None = Field(
        default=None,
        max_length=limits.TOOLS,
        description="Tool definitions in OpenAI's format, which are passed to the chat template.",
    )
    chat_template_kwargs: dict[str, Any] | None = Field(default=None, description="Variables for the chat template.")
    add_generation_prompt: bool | None = Field(
        default=None,
        description="End the prompt by starting the assistant's turn. Default: true, unless `continue_final_message` "
        "is set.",
    )
    continue_final_message: bool = Field(
        default=False, description="Continue the last message instead of starting a new one."
    )

    @field_validator("stage")
    @classmethod
    def _normalize_stage(cls, stage: str) -> str:
        return stage.strip().lower() or legacy.HPI

    @field_validator("stop", mode="before")
    @classmethod
    def _stop_as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    @property
    def is_raw(self) -> bool:
        return self.raw or self.prompt_token_ids is not None or self.prompt_embeds is not None

    @property
    def opens_turn(self) -> bool:
        return not (self.is_raw or self.continue_final_message or self.add_generation_prompt is False)

    @property
    def media(self) -> list[MediaPart]:
        return media_in(self.messages or self.case, self.prompt_embeds)

    @property
    def has_prompt(self) -> bool:
        text = self.prompt if self.raw else self.prompt.strip()
        return bool(self.messages or self.prompt_token_ids or self.prompt_embeds or text)

    @model_validator(mode="after")
    def _check_conflicts(self) -> "JobRequest":
        has_schema = self.json_schema is not None
        thinks = None if self.reasoning_effort is None else reasoning_budget(self.reasoning_effort) > 0
        conflicts = {
            "give `case`, or `prompt` or `messages`, not both": self.case is not None and self.has_prompt,
            "`input` goes with `case`": self.input is not None and self.has_prompt,
            "give `prompt_token_ids`, or `prompt` or `messages`, not both": self.prompt_token_ids
            and (self.prompt or self.messages),
            "`prompt_embeds` is the whole prompt": self.prompt_embeds
            and (self.prompt or self.messages or self.prompt_token_ids),
            "`echo` reports tokens, which media and prompt embeddings do not have": self.echo and self.media,
            "`raw` takes a `prompt`": self.raw and (self.messages or not self.has_prompt),
            "give `schema` or `choices`, not both": has_schema and self.choices,
            "`schema` needs `response_format` json or auto": has_schema and self.response_format == "text",
            "`choices` need `response_format` text or auto": self.choices and self.response_format == "json",
            "`max_new_tokens` of 0 only counts the prompt's tokens, and needs `response_format` text": (
                self.max_new_tokens == 0 and self.has_prompt and self.response_format != "text"
            ),
            "`continue_final_message` rules out `add_generation_prompt`": (
                self.continue_final_message and self.add_generation_prompt
            ),
            "`reasoning_effort` is for a chat that opens a new turn": thinks and not self.opens_turn,
            f"`reasoning_effort` and `{THINKING_VARIABLE}` in `chat_template_kwargs` disagree": (
                thinks is not None and bool((self.chat_template_kwargs or {}).get(THINKING_VARIABLE, thinks)) != thinks
            ),
            "`chat_template_kwargs` cannot hold a template: templates come from the operator": (
                "chat_template" in (self.chat_template_kwargs or {})
            ),
        }
        for message, found in conflicts.items():
            if found:
                raise ValueError(message)
        return self


class ResumeRequest(CommonOptions):
    """Any option that is not given keeps the value that it had in the work-up."""

    inputs: dict[str, str] = Field(
        default={}, description="Extra text for a stage's template, such as examination findings, by stage name."
    )
    stages: list[str] | None = Field(
        default=None, min_length=1, description="Run only these stages of the chain. List them in the chain's order."
    )

    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(CommonOptions.model_fields), exclude_unset=True)


class RerunRequest(ResumeRequest):
    skip_review: bool = Field(
        default=False, description="Make it a trial run, which is never held for review and cannot be signed."
    )


class WorkupRequest(RerunRequest):
    """A case to run through a chain of stages."""

    interviewed: bool = Field(
        default=False, description="Treat the case as a finished transcript, and skip the interview stages."
    )
    case: Case = Field(description="Text, content parts with media, or an interview as a list of messages.")
    chain: str | None = Field(
        default=None, max_length=64, description="The name of one of the stage file's `[chains]`. Default: its `chain`."
    )
    patient: Patient | None = Field(
        default=None,
        description="The patient's details, for the reviewer and the note. They are never given to the model.",
    )


class ReplayRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    release: ReleaseName | None = Field(default=None, description="The release to replay on. Default: the original's.")
