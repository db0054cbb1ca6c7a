"""What the engine is asked for, and what it answers."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workup.errors import JobError
from workup.types.hashes import hash_structure, hash_text
from workup.types.media import Medium, medium_of

BASE = "base"
FinishReason = Literal["stop", "length", "closed_early"]
Speaker = Literal["patient", "model", "interviewer"]

_Value = TypeVar("_Value")
_IfSet = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]


class Message(BaseModel):
    """One turn of a chat, in OpenAI's shape. A user's content parts may be media."""

    model_config = ConfigDict(extra="forbid")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _has_content(self) -> "Message":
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
    def media(self) -> list[Medium]:
        return list(filter(None, map(medium_of, self.content))) if isinstance(self.content, list) else []


def media_in(messages: str | Sequence[Message] | None, prompt_embeds: str | None = None) -> list[Medium]:
    found = [medium for message in messages for medium in message.media] if isinstance(messages, list) else []
    return [*found, Medium("embeddings", prompt_embeds)] if prompt_embeds else found


class Place(BaseModel):
    source: str = Field(description="`case`, `prompt`, `messages`, `inputs.STAGE` or `attachment`.")
    turn: int | None = Field(description="The message's index, if the source has messages.")
    start: int = Field(description="In code points of the text as it was sent, or of a letter's `text`.")
    end: int
    speaker: _IfSet[Speaker] = Field(default=None, description="Whose words they are, if the case is an interview.")
    answer: _IfSet[str] = Field(default=None, description="If the words are in a question: the patient's answer.")
    attachment: _IfSet[int] = Field(default=None, description="In a letter: its number among the attachments, from 1.")
    file: _IfSet[str] = Field(default=None, description="In a letter: its file's name, if one was sent.")
    page: _IfSet[int] = Field(default=None, description="In a PDF: the page on which the words begin, from 1.")


class Source(BaseModel):
    """A text that may be quoted."""

    model_config = ConfigDict(extra="forbid")

    name: str
    turn: int | None = None
    text: str
    speaker: Speaker | None = None
    # For a question.
    answer: str | None = None

    def place(self, start: int, end: int) -> Place:
        return Place(source=self.name, turn=self.turn, start=start, end=end, speaker=self.speaker, answer=self.answer)


class PageStart(BaseModel):
    model_config = ConfigDict(extra="forbid")

    page: int
    start: int = Field(description="From here on, the text is from that page.")


class Letter(BaseModel):
    """The text of an attached PDF, DOCX or text file."""

    model_config = ConfigDict(extra="forbid")

    attachment: int = Field(description="Its number among the request's content parts that are not text, from 1.")
    turn: int = Field(description="The index of the message that holds it.")
    file: str | None = Field(default=None, description="The file's name, if one was sent.")
    sha256: str = Field(description="Of the file's bytes.")
    text: str
    pages: list[PageStart] = Field(default=[], description="For a PDF, in order of `start`. A page may occur twice.")
    notes: list[str] = Field(default=[], description="What the file has beside `text`. Notes cannot be quoted.")

    def place(self, start: int, end: int) -> Place:
        begun = bisect_right(self.pages, start, key=lambda each: each.start)
        return Place(
            source="attachment",
            turn=self.turn,
            start=start,
            end=end,
            attachment=self.attachment,
            file=self.file,
            page=self.pages[begun - 1].page if begun else None,
        )


class Letters(BaseModel):
    letters: list[Letter]


class Amendment(BaseModel):
    """What a person wrote in the model's place, and why."""

    model_config = ConfigDict(extra="forbid")

    text: str
    reason: str


class Doubt(BaseModel):
    """How sure an earlier stage was of a value that the prompt shows."""

    model_config = ConfigDict(extra="forbid")

    # A string's words in lower case. For any other value, its field's name and the value.
    key: str
    # For a member of an object in a list, a digest of that object's strings.
    record: str
    confidence: float


class Generation(BaseModel):
    """Everything in a request that decides its output, with the defaults filled in.

    Schemas, tools and template arguments are JSON text, since the order of their keys changes the output. A new field
    defaults to None, which is not hashed, so that stored requests keep their hashes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    stage: str = BASE

    # The input: a chat to render, or a raw prompt as text, tokens or embeddings, in which control tokens count.
    messages: list[Message] | None = None
    raw_prompt: str | None = None
    prompt_token_ids: list[int] | None = None
    prompt_embeds: str | None = None
    tools: str | None = None
    chat_template_kwargs: str | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    # What a chat template that prints the date takes for today. None is the worker's clock.
    today: date | None = None

    # The output's form. "json" with no schema is any object.
    format: Literal["text", "json", "choice"] = "text"
    json_schema: str | None = None
    choices: list[str] | None = None
    choose: Literal["likeliest"] | None = None
    # What the schema's `x-quote` and `x-list` hold strings to: texts, and the lists' hashes by name. With neither,
    # those keywords have no effect.
    sources: list[Source] | None = None
    lists: dict[str, str] | None = None
    # The attached files whose text is in `messages`. With `sources`, they may be quoted too.
    letters: list[Letter] | None = None
    confidence: Literal[True] | None = None
    doubts: list[Doubt] | None = None
    constrain: bool = True
    on_limit: Literal["fail", "close"] = "fail"
    # Which cuts fail the job: all, all but a full list, or none.
    on_cut: Literal["fail", "fail_unless_list"] | None = None
    # Free text that runs out of tokens fails.
    must_finish: Literal[True] | None = None
    stop: list[str] = []
    # 0 only counts the prompt's tokens. None is the rest of the context.
    max_new_tokens: int | None = 300
    # EOS is barred for this many tokens. Only JSON that no grammar constrains uses it.
    min_new_tokens: int = 0
    # The model may first think for this many of its new tokens. With None, a thought is text like any other.
    reasoning_tokens: int | None = None
    # In free text, a call of one of the tools is held to that tool's schema once it begins.
    hold_calls: Literal[True] | None = None

    do_sample: bool = False
    temperature: float = 0.0
    top_p: float = 1.0
    # None is the model's own, else 50. 0 turns it off.
    top_k: int | None = None
    # None is the model's own, else 1.
    repetition_penalty: float | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[str, float] = {}
    seed: int = 42
    # Report each token's log-probability, and this many of the likeliest tokens beside it.
    logprobs: int | None = None
    # Report the prompt's tokens too.
    echo: Literal[True] | None = None
    # With this, no model runs. The rest is the prompt and the form of the output that it replaces.
    amendment: Amendment | None = None

    @property
    def is_raw(self) -> bool:
        return self.raw_prompt is not None or self.prompt_token_ids is not None or self.prompt_embeds is not None

    @property
    def media(self) -> list[Medium]:
        return media_in(self.messages, self.prompt_embeds)

    @property
    def quotable(self) -> list[Source | Letter]:
        """Questions come last, so that a quote stands in a question only if its words are nowhere else."""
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
    token: str
    bytes: list[int]
    logprob: float


class TokenLogprob(Logprob):
    top_logprobs: list[Logprob] = []


class PromptToken(BaseModel):
    token: str
    bytes: list[int]
    logprob: float | None = Field(default=None, description="Null for the first token, and without `logprobs`.")
    top_logprobs: list[Logprob] = []


class Quote(Place):
    """It repeats the fields of its first place."""

    path: str = Field(description="The JSON Pointer of the string in the output.")
    places: list[Place] = Field(default=[], description="Every place where the words occur.")
    places_omitted: int | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="How many more places there are, if the result has too many to list.",
    )

    @model_validator(mode="after")
    def _has_a_place(self) -> "Quote":
        """A result that an earlier version stored has only the first."""
        self.places = self.places or [Place(source=self.source, turn=self.turn, start=self.start, end=self.end)]
        return self


class Result(BaseModel):
    """A whole output. `json` is the parsed text, when JSON was asked for."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    text: str
    parsed: Any = Field(default=None, alias="json")
    finish_reason: FinishReason
    prompt_tokens: int
    generated_tokens: int
    cached_tokens: int | None = Field(
        default=None, description="How many of the prompt's tokens came from the prefix cache. Null over vLLM."
    )
    logprobs: list[TokenLogprob] | None = None
    prompt: list[PromptToken] | None = Field(default=None, description="With `echo`.")
    cut: list[str] | None = Field(
        default=None,
        description="JSON Pointers of the strings, lists and numbers that the schema ended while the model would have "
        "gone on. Null if this was not checked.",
    )
    quotes: list[Quote] | None = Field(default=None, description="Where each string with `x-quote` stands.")
    probabilities: dict[str, float] | None = Field(default=None, description="With `choose`: each label's share.")
    confidence: dict[str, float] | None = Field(
        default=None, description="With `confidence`: from 0 to 1, by JSON Pointer, for each value that has no members."
    )
    reasoning_content: str | None = Field(default=None, description="What the model thought before it answered.")
    reasoning_tokens: int | None = Field(default=None, description="How many of the generated tokens that took.")
    reasoning_cut: bool | None = Field(default=None, description="Whether the budget ended the reasoning.")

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
    """The model wrote something that is no valid answer. Only its hash is kept."""

    def __init__(self, code: str, message: str, output_sha256: str, param: str | None = None) -> None:
        super().__init__(code, message, param)
        self.output_sha256 = output_sha256
