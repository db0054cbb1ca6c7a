"""What a caller may ask for. Every front door makes a `JobRequest`."""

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
from workup.types.media import Medium
from workup.types.patients import Patient
from workup.types.reasoning import SWITCH, Effort, budget_of
from workup.types.releases import ReleaseName

Priority = Literal["high", "normal", "low"]


def _small(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(json.dumps(metadata, ensure_ascii=False).encode()) > limits.METADATA_BYTES:
        raise LimitError(f"metadata may hold {limits.METADATA_BYTES} bytes at most", max_bytes=limits.METADATA_BYTES)
    return metadata


def _filled(case: str | list[Message]) -> str | list[Message]:
    if not (case.strip() if isinstance(case, str) else any(turn.text.strip() or turn.media for turn in case)):
        raise LimitError("the case is empty", min_length=1)
    return case


class _OrParts:
    """Content parts alone are taken for one message of the user's."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return BeforeValidator(self._as_turn).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [*handler(schema)["anyOf"], {"type": "array", "items": {"required": ["type"]}}]}

    @staticmethod
    def _as_turn(case: Any) -> Any:
        first = case[0] if isinstance(case, list) and case and isinstance(case[0], dict) else {}
        return [{"role": "user", "content": case}] if "type" in first and "role" not in first else case


Messages = Annotated[list[Message], Field(max_length=limits.MESSAGES)]
Case = Annotated[str | Messages, AfterValidator(_filled), _OrParts()]
Group = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}$")]
Seed = Annotated[int, Field(ge=-limits.EXACT_INTEGER, le=limits.EXACT_INTEGER)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(min_length=1, max_length=limits.STOP_LENGTH)]
Choice = Annotated[str, Field(min_length=1, max_length=limits.CHOICE_LENGTH)]
TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class Options(BaseModel):
    """What a job and a work-up both take."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)

    max_new_tokens: Annotated[int, Field(ge=0, le=limits.NEW_TOKENS)] | Literal["max"] | None = Field(
        default=None, description="Default: the stage's limit for a case, else 300. `max` is the rest of the context."
    )
    constrain: bool = Field(default=True, description="Apply the grammar. The output is checked either way.")
    on_limit: Literal["fail", "close"] | None = Field(
        default=None, description="For JSON, or a work-up's text stage, that runs out of tokens. Default: `fail`."
    )
    on_cut: Literal["report", "fail"] | None = Field(
        default=None,
        description="For a value that the schema cuts short. `report` lists it in `result.cut`. By default a cut "
        "string or number fails the job, and a full list is reported.",
    )
    confidence: bool | None = Field(
        default=None, description="Report how sure the model was of each value of its JSON."
    )
    reasoning_effort: Effort | None = Field(
        default=None, description="How long a reasoning model may think first: a name, or a number of tokens."
    )
    do_sample: bool = Field(default=False, description="Draw each token at random. Otherwise the likeliest is taken.")
    temperature: float = Field(default=0, description="Only when sampling. Raised to 1e-5 if lower.")
    top_p: float = Field(default=1, description="Only when sampling. Held between 1e-5 and 1.")
    top_k: int | None = Field(default=None, ge=0, le=1_000_000, description="Default: the model's, else 50. 0 is off.")
    repetition_penalty: float | None = Field(default=None, ge=0.01, le=10, description="Default: the model's, else 1.")
    frequency_penalty: Penalty = Field(default=0, description="Lowers a token's score each time that it is written.")
    presence_penalty: Penalty = Field(default=0, description="Lowers a token's score once it has been written.")
    seed: Seed = Field(default=42, description="Only when sampling. The same seed gives the same output.")

    release: ReleaseName | None = Field(default=None, description="Default: the default release.")
    priority: Priority = Field(default="normal", description="Higher ones leave the queue first.")
    deadline_seconds: float | None = Field(default=None, gt=0, le=31_536_000, description="Counted from submission.")
    group: Group | None = Field(default=None, description="An opaque id, such as an encounter's. It outlives erasure.")
    metadata: Annotated[dict[str, Any], AfterValidator(_small)] | None = Field(
        default=None, description="Your own. It is returned with the job, and erased with its text."
    )
    webhook: str | None = Field(default=None, max_length=2_000, description="One of the operator's listed addresses.")


class JobRequest(Options):
    stage: str = Field(
        default=legacy.HPI,
        max_length=64,
        validation_alias=AliasChoices("stage", "adapter_key"),
        description="Whose adapter to use: a name from `GET /v1/stages`, or `base` for the bare model.",
    )
    prompt: str = Field(default="", description="One user message, sent to the model as it is.")
    messages: Messages | None = Field(default=None, description="Wins over `prompt`.")
    case: Case | None = Field(default=None, description="As a work-up's, for the stage's own prompt and schema.")
    input: str | None = Field(default=None, description="Extra text for the stage's template, beside `case`.")
    raw: bool = Field(default=False, description="Complete `prompt` with no chat template. Control tokens in it count.")
    prompt_token_ids: list[Annotated[int, Field(ge=0, lt=10**9)]] | None = Field(
        default=None, min_length=1, description="A raw prompt that is already tokenised. Nothing is added to it."
    )
    prompt_embeds: str | None = Field(
        default=None,
        min_length=1,
        description="A raw prompt as a tensor [tokens, hidden size], from `torch.save` or safetensors, in base64.",
    )

    response_format: Literal["auto", "text", "json"] = Field(
        default="auto", description="Free text, or a JSON object. `auto` is the stage's own form, which is mostly JSON."
    )
    json_schema: dict[str, Any] | None = Field(
        default=None,
        alias="schema",
        description="A JSON Schema that the output must fit. The parsed output is `result.json`.",
    )
    choices: list[Choice] | None = Field(
        default=None, min_length=1, max_length=limits.CHOICES, description="Labels, of which `result.text` will be one."
    )
    choose: Literal["greedy", "likeliest"] | None = Field(
        default=None, description="`likeliest` scores each whole label, and reports `probabilities`."
    )
    stop: list[StopString] = Field(
        default=[], max_length=limits.STOP_STRINGS, description="The output ends before the first of these."
    )
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(
        default={}, max_length=limits.LOGIT_BIASES, description="Added to the scores of these token ids."
    )
    logprobs: int | None = Field(
        default=None,
        ge=0,
        le=limits.TOP_LOGPROBS,
        description="Report each token's log-probability, and this many of the likeliest beside it.",
    )
    echo: bool = Field(
        default=False, description="Report the prompt's tokens, with their `logprobs` if those are asked for."
    )

    tools: list[dict[str, Any]] | None = Field(
        default=None, max_length=limits.TOOLS, description="For the chat template."
    )
    chat_template_kwargs: dict[str, Any] | None = Field(default=None, description="Variables for the chat template.")
    add_generation_prompt: bool | None = Field(default=None, description="Open the assistant's turn. Default: true.")
    continue_final_message: bool = Field(default=False, description="Go on writing the last message.")

    @field_validator("stage")
    @classmethod
    def _normal_form(cls, stage: str) -> str:
        return stage.strip().lower() or legacy.HPI

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    @property
    def is_raw(self) -> bool:
        return self.raw or self.prompt_token_ids is not None or self.prompt_embeds is not None

    @property
    def opens_turn(self) -> bool:
        return not (self.is_raw or self.continue_final_message or self.add_generation_prompt is False)

    @property
    def media(self) -> list[Medium]:
        return media_in(self.messages or self.case, self.prompt_embeds)

    @property
    def has_prompt(self) -> bool:
        text = self.prompt if self.raw else self.prompt.strip()
        return bool(self.messages or self.prompt_token_ids or self.prompt_embeds or text)

    @model_validator(mode="after")
    def _consistent(self) -> "JobRequest":
        has_schema = self.json_schema is not None
        thinks = None if self.reasoning_effort is None else budget_of(self.reasoning_effort) > 0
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
            f"`reasoning_effort` and `{SWITCH}` in `chat_template_kwargs` disagree": (
                thinks is not None and bool((self.chat_template_kwargs or {}).get(SWITCH, thinks)) != thinks
            ),
            "`chat_template_kwargs` cannot hold a template: templates come from the operator": (
                "chat_template" in (self.chat_template_kwargs or {})
            ),
        }
        for message, found in conflicts.items():
            if found:
                raise ValueError(message)
        return self


class ResumeRequest(Options):
    """Whatever is not given stays as in the work-up that is resumed."""

    inputs: dict[str, str] = Field(default={}, description="Extra text, by stage.")
    stages: list[str] | None = Field(default=None, min_length=1, description="A part of the chain, in its order.")

    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields), exclude_unset=True)


class RerunRequest(ResumeRequest):
    skip_review: bool = Field(default=False, description="A trial run, which is never held or signed.")


class WorkupRequest(RerunRequest):
    """A case, to go through the chain."""

    interviewed: bool = Field(default=False, description="The case is a finished transcript, so ask no questions.")
    case: Case = Field(description="Text, content parts with media, or an interview as a list of messages.")
    chain: str | None = Field(default=None, max_length=64, description="One of the stage file's `[chains]`.")
    patient: Patient | None = Field(default=None, description="For the reviewer and the note. The model never gets it.")


class ReplayRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    release: ReleaseName | None = Field(default=None, description="Run it on this release, in place of the original's.")
