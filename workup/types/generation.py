"""The engine's input (`Generation`) and output (`Result`), and the types that they contain."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workup.errors import JobError
from workup.types.hashes import hash_structure, hash_text
from workup.types.media import MediaPart, parse_media_part

BASE = "base"
FinishReason = Literal["stop", "length", "closed_early"]
Speaker = Literal["patient", "model", "interviewer"]

_Value = TypeVar("_Value")
_IfSet = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]


class Message(BaseModel):
    """One turn of a chat, in OpenAI's format. The content parts of a user's message may be media."""

    model_config = ConfigDict(extra="forbid")

    role: Literal["system", "developer", "user", "assistant", "tool"] = Field(description="Who wrote the message.")
    content: str | list[dict[str, Any]] | None = Field(
        default=None, description="Text, or a list of content parts such as `text`, `image_url` and `file`."
    )
    name: str | None = Field(
        default=None, description="The speaker's name. In an interview, `model` marks a question that the model asked."
    )
    tool_calls: list[dict[str, Any]] | None = Field(
        default=None, description="The tool calls that an assistant's message makes."
    )
    tool_call_id: str | None = Field(default=None, description="The id of the call that a tool's message answers.")

    @model_validator(mode="after")
    def _validate_content(self) -> "Message":
        if self.content is None and not self.tool_calls:
            raise ValueError("a message needs content")
        if self.media and self.role != "user":
            raise ValueError("media and prompt embeddings go in a user's message")
        if self.tool_calls or isinstance(self.content, list):
            try:
                hash_structure([self.tool_calls, self.content])
            except ValueError:
                raise ValueError("it holds a number too large to be hashed exactly: send that as text") from None
        return self

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part["text"] for part in self.content if part["type"] == "text")
        return self.content or ""

    @property
    def media(self) -> list[MediaPart]:
        return list(filter(None, map(parse_media_part, self.content))) if isinstance(self.content, list) else []


def media_in(messages: str | Sequence[Message] | None, prompt_embeds: str | None = None) -> list[MediaPart]:
    found = [medium for message in messages for medium in message.media] if isinstance(messages, list) else []
    return [*found, MediaPart("embeddings", prompt_embeds)] if prompt_embeds else found


class QuoteLocation(BaseModel):
    """Where a quote occurs in the job's input."""

    source: str = Field(
        description="Which input has the quote: `case`, `prompt`, `messages`, `inputs.STAGE` or `attachment`."
    )
    turn: int | None = Field(description="The message's index, if the source has messages.")
    start: int = Field(
        description="The offset of the quote's start, in code points of the text as it was sent, or of a letter's "
        "`text`."
    )
    end: int = Field(description="The offset just after the quote's end.")
    speaker: _IfSet[Speaker] = Field(default=None, description="Who said the words, if the case is an interview.")
    answer: _IfSet[str] = Field(default=None, description="The patient's answer, if the quote is from a question.")
    attachment: _IfSet[int] = Field(
        default=None, description="The letter's number among the attachments, from 1, if the quote is from a letter."
    )
    file: _IfSet[str] = Field(default=None, description="The letter's file name, if one was sent.")
    page: _IfSet[int] = Field(
        default=None, description="The page on which the quote begins, from 1, if it is from a PDF."
    )


class QuoteSource(BaseModel):
    """A text that may be quoted."""

    model_config = ConfigDict(extra="forbid")

    name: str
    turn: int | None = None
    text: str
    speaker: Speaker | None = None
    # The patient's answer, if this text is a question.
    answer: str | None = None

    def place(self, start: int, end: int) -> QuoteLocation:
        return QuoteLocation(
            source=self.name, turn=self.turn, start=start, end=end, speaker=self.speaker, answer=self.answer
        )


class PageStart(BaseModel):
    model_config = ConfigDict(extra="forbid")

    page: int = Field(description="The page's number, from 1.")
    start: int = Field(description="The offset in the letter's `text` at which text from this page begins.")


class Letter(BaseModel):
    """The text of an attached PDF, DOCX or text file."""

    model_config = ConfigDict(extra="forbid")

    attachment: int = Field(description="Its number among the request's content parts that are not text, from 1.")
    turn: int = Field(description="The index of the message that holds it.")
    file: str | None = Field(default=None, description="The file's name, if one was sent.")
    sha256: str = Field(description="The hash of the file's bytes.")
    text: str = Field(description="The text that was extracted from the file, as the model got it.")
    pages: list[PageStart] = Field(
        default=[], description="For a PDF, where each page's text begins, in order of `start`. A page may occur twice."
    )
    notes: list[str] = Field(
        default=[],
        description="Remarks on what the file has besides `text`, such as unread pictures. They cannot be quoted.",
    )

    def place(self, start: int, end: int) -> QuoteLocation:
        begun = bisect_right(self.pages, start, key=lambda each: each.start)
        return QuoteLocation(
            source="attachment",
            turn=self.turn,
            start=start,
            end=end,
            attachment=self.attachment,
            file=self.file,
            page=self.pages[begun - 1].page if begun else None,
        )


class Letters(BaseModel):
    letters: list[Letter] = Field(description="The job's letters, in the order in which they were attached.")


class Amendment(BaseModel):
    """The output that a reviewer wrote to replace the model's, and the reason."""

    model_config = ConfigDict(extra="forbid")

    text: str
    reason: str


class InheritedConfidence(BaseModel):
    """An earlier stage's confidence in a value that this job's prompt shows."""

    model_config = ConfigDict(extra="forbid")

    # A string's words in lower case. For any other value, its field's name and the value.
    key: str
    # If the value is in an object in a list, a digest of that object's strings, which identifies the record.
    record: str
    confidence: float


class Generation(BaseModel):
    """Everything in a request that determines its output, with the defaults filled in.

    Schemas, tools and template arguments are JSON text, since the order of their keys changes the output. A new field
    must default to None, which is not hashed, so that stored requests keep their hashes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    stage: str = BASE

    # The input: a chat to render, or a raw prompt as text, tokens or embeddings. In a raw prompt, control tokens take
    # effect.
    messages: list[Message] | None = None
    raw_prompt: str | None = None
    prompt_token_ids: list[int] | None = None
    prompt_embeds: str | None = None
    tools: str | None = None
    chat_template_kwargs: str | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    # The date to give a chat template that prints one. None means the worker's current date.
    today: date | None = None

    # The output's format. "json" with no schema means any object.
    format: Literal["text", "json", "choice"] = "text"
    json_schema: str | None = None
    choices: list[str] | None = None
    choose: Literal["likeliest"] | None = None
    # The texts that `x-quote` may quote, and the hash of each list that `x-list` names. If both are None, those
    # keywords have no effect.
    sources: list[QuoteSource] | None = None
    lists: dict[str, str] | None = None
    # The attached files whose text is in `messages`. With `sources`, they may be quoted too.
    letters: list[Letter] | None = None
    confidence: Literal[True] | None = None
    doubts: list[InheritedConfidence] | None = None
    constrain: bool = True
    on_limit: Literal["fail", "close"] = "fail"
    # Which cut values fail the job: all of them, all except a list that is full, or (with None) none.
    on_cut: Literal["fail", "fail_unless_list"] | None = None
    # If set, free text that runs out of tokens fails the job.
    must_finish: Literal[True] | None = None
    stop: list[str] = []
    # 0 only counts the prompt's tokens. None means the rest of the context.
    max_new_tokens: int | None = 300
    # The end-of-sequence token is suppressed for this many tokens. Only JSON that no grammar constrains uses it.
    min_new_tokens: int = 0
    # The model may use this many of its new tokens for reasoning. With None, reasoning is treated as plain text.
    reasoning_tokens: int | None = None
    # If set, a tool call that begins in free text is constrained to that tool's schema.
    hold_calls: Literal[True] | None = None

    do_sample: bool = False
    temperature: float = 0.0
    top_p: float = 1.0
    # None means the model's own value, or else 50. 0 turns it off.
    top_k: int | None = None
    # None means the model's own value, or else 1.
    repetition_penalty: float | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[str, float] = {}
    seed: int = 42
    # Report each token's log-probability, and this many of the likeliest tokens beside it.
    logprobs: int | None = None
    # Report the prompt's tokens too.
    echo: Literal[True] | None = None
    # If set, no model runs. The other fields then describe the prompt and format of the output that it replaces.
    amendment: Amendment | None = None

    @property
    def is_raw(self) -> bool:
        return self.raw_prompt is not None or self.prompt_token_ids is not None or self.prompt_embeds is not None

    @property
    def media(self) -> list[MediaPart]:
        return media_in(self.messages, self.prompt_embeds)

    @property
    def quotable(self) -> list[QuoteSource | Letter]:
        """Questions come last, so that a quote is attributed to a question only if its words occur nowhere else."""
        if self.sources is None:
            return []
        questions = [source for source in self.sources if source.answer is not None]
        return [*(source for source in self.sources if source.answer is None), *(self.letters or ()), *questions]

    @property
    def hashed_form(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def sha256(self) -> str:
        return hash_structure(self.hashed_form)


class Logprob(BaseModel):
    token: str = Field(description="The token's text.")
    bytes: list[int] = Field(description="The token's bytes, which may be only part of a UTF-8 character.")
    logprob: float = Field(description="The natural logarithm of the token's probability.")


class TokenLogprob(Logprob):
    top_logprobs: list[Logprob] = Field(default=[], description="The likeliest tokens at this position.")


class PromptToken(BaseModel):
    token: str = Field(description="The token's text.")
    bytes: list[int] = Field(description="The token's bytes, which may be only part of a UTF-8 character.")
    logprob: float | None = Field(
        default=None,
        description="The token's log-probability. Null for the first token, or if `logprobs` was not requested.",
    )
    top_logprobs: list[Logprob] = Field(default=[], description="The likeliest tokens at this position.")


class Quote(QuoteLocation):
    """A quote in the output. The location fields repeat those of the first item of `places`."""

    path: str = Field(description="The JSON Pointer of the string in the output.")
    places: list[QuoteLocation] = Field(default=[], description="Every location at which the words occur.")
    places_omitted: int | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="How many more locations there are, if the result has too many to list.",
    )

    @model_validator(mode="after")
    def _default_places(self) -> "Quote":
        """Results that an earlier version stored have no `places`, only the first location."""
        self.places = self.places or [QuoteLocation(source=self.source, turn=self.turn, start=self.start, end=self.end)]
        return self


class Result(BaseModel):
    """The output of a job that succeeded."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    text: str = Field(description="The output exactly as written. The receipt's `output_sha256` is its hash.")
    parsed: Any = Field(default=None, alias="json", description="`text` parsed as JSON, if the output is JSON.")
    finish_reason: FinishReason = Field(
        description="`stop` if the output is complete, `length` if it ran out of tokens, or `closed_early` if it ran "
        "out of tokens and its JSON was closed."
    )
    prompt_tokens: int = Field(description="The number of tokens in the prompt.")
    generated_tokens: int = Field(description="The number of tokens that the model wrote.")
    cached_tokens: int | None = Field(
        default=None,
        description="How many of the prompt's tokens came from the prefix cache. Null if a vLLM server ran the job.",
    )
    logprobs: list[TokenLogprob] | None = Field(
        default=None, description="Each generated token's log-probability, if `logprobs` was requested."
    )
    prompt: list[PromptToken] | None = Field(default=None, description="The prompt's tokens, if `echo` was requested.")
    cut: list[str] | None = Field(
        default=None,
        description="The JSON Pointers of strings, lists and numbers that a limit in the schema ended before the "
        "model had finished them. Null if this was not checked.",
    )
    quotes: list[Quote] | None = Field(
        default=None, description="Where each string marked with `x-quote` occurs in the input."
    )
    probabilities: dict[str, float] | None = Field(
        default=None, description="Each label's probability, if `choose` was `likeliest`."
    )
    confidence: dict[str, float] | None = Field(
        default=None,
        description="The model's confidence from 0 to 1 in each leaf value, by JSON Pointer, if `confidence` was "
        "requested.",
    )
    reasoning_content: str | None = Field(default=None, description="The model's reasoning before its answer.")
    reasoning_tokens: int | None = Field(default=None, description="How many of the generated tokens were reasoning.")
    reasoning_cut: bool | None = Field(
        default=None, description="Whether the reasoning was stopped because it reached its token budget."
    )

    @property
    def reasoning_sha256(self) -> str | None:
        return None if self.reasoning_content is None else hash_text(self.reasoning_content)

    @property
    def json(self) -> Any:
        return self.parsed


def amended_result(generation: Generation, quotes: list[Quote] | None = None) -> Result:
    assert generation.amendment
    text = generation.amendment.text
    parsed = json.loads(text) if generation.format == "json" else None
    return Result(
        text=text, json=parsed, finish_reason="stop", prompt_tokens=0, generated_tokens=0, cut=[], quotes=quotes
    )


class OutputError(JobError):
    """The model's output is not a valid answer. Only its hash is kept."""

    def __init__(self, code: str, message: str, output_sha256: str, param: str | None = None) -> None:
        super().__init__(code, message, param)
        self.output_sha256 = output_sha256
