"""OpenAI's replies, and the writers that build them from jobs, either whole or as a stream's chunks."""

import json
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from workup.errors import WorkupError
from workup.schemas.checker import SchemaChecker
from workup.types import Job, Quote, Result, TokenLogprob, hash_text
from workup_api.openai import calls, constraints, plan, text_logprobs
from workup_api.openai.parameters import CalledFunction, ChatRequest, CompletionRequest, ToolCall

Delta = dict[str, Any]


class PromptDetails(BaseModel):
    cached_tokens: int


class CompletionDetails(BaseModel):
    reasoning_tokens: int


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails | None = Field(default=None, exclude_if=lambda value: value is None)
    completion_tokens_details: CompletionDetails | None = Field(default=None, exclude_if=lambda value: value is None)


class Choice(BaseModel):
    index: int
    job_id: str
    finish_reason: Literal["stop", "length", "tool_calls"]
    cut: list[str] | None = Field(description="As in a job's result: the values that the schema ended early.")
    quotes: list[Quote] | None = Field(default=None, exclude_if=lambda value: value is None)


class TextChoice(Choice):
    text: str
    logprobs: text_logprobs.TextLogprobs | None


class AssistantMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None
    tool_calls: list[ToolCall] | None
    reasoning_content: str | None = Field(default=None, exclude_if=lambda value: value is None)


class ChatLogprobs(BaseModel):
    content: list[TokenLogprob]


class ChatChoice(Choice):
    message: AssistantMessage
    logprobs: ChatLogprobs | None
    reasoning_cut: bool | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Whether the budget ended the reasoning."
    )


ChoiceT = TypeVar("ChoiceT", bound=Choice)


class Reply(BaseModel, Generic[ChoiceT]):
    id: str = Field(description="The id of the first choice's job.")
    object: str
    created: int
    model: str
    system_fingerprint: str | None = Field(description="That job's `engine_sha256`.")
    choices: list[ChoiceT]
    usage: Usage


class Completion(Reply[TextChoice]):
    pass


class ChatCompletion(Reply[ChatChoice]):
    pass


class TextWriter:
    reply = Completion
    object = chunk_object = "text_completion"

    def __init__(self, params: CompletionRequest) -> None:
        self.params = params
        # A prompt of token ids is decoded only in the result, so a stream that echoes it must wait for that.
        self._waits_for_result = params.echo and not all(isinstance(prompt, str) for prompt in params.prompt)

    def choice(self, index: int, job_id: str, result: Result) -> TextChoice:
        echo = self._echo(index, result)
        return TextChoice(
            index=index,
            job_id=job_id,
            finish_reason="stop" if _is_complete(result, []) else "length",
            cut=result.cut,
            quotes=result.quotes,
            text=echo + result.text + self.params.suffix,
            logprobs=None if result.logprobs is None else text_logprobs.from_result(result, echo),
        )

    def opening(self, index: int) -> list[Delta]:
        return [self.text_delta(echo)] if not self._waits_for_result and (echo := self._echo(index)) else []

    def safe_prefix_length(self, text: str) -> int:
        return 0 if self._waits_for_result else len(text)

    def text_delta(self, text: str) -> Delta:
        return {"text": text}

    def closing(self, index: int, job_id: str, result: Result, sent: int) -> list[Delta]:
        choice = self.choice(index, job_id, result)
        rest = choice.text if self._waits_for_result else result.text[sent:] + self.params.suffix
        return [*([self.text_delta(rest)] if rest else []), {**choice.model_dump(), "text": ""}]

    def _echo(self, index: int, result: Result | None = None) -> str:
        if not self.params.echo:
            return ""
        prompt = self.params.prompt[index // self.params.n]
        return prompt if isinstance(prompt, str) else text_logprobs.decode_prompt(result.prompt or [] if result else [])


class ChatWriter:
    reply = ChatCompletion
    object, chunk_object = "chat.completion", "chat.completion.chunk"

    def __init__(self, params: ChatRequest) -> None:
        self.params = params
        self._functions = {function.name: function for function in plan.callable_functions(params)}

    def choice(self, index: int, job_id: str, result: Result) -> ChatChoice:
        text, called = calls.split_tool_calls(result.text, self._functions) if self._functions else (result.text, [])
        made = [
            ToolCall(id=f"call_{hash_text(f'{job_id} {place}')[:24]}", function=function)
            for place, function in enumerate(called if self.params.parallel_tool_calls else called[:1])
        ]
        for call in made:
            self._check(call)
        if not (is_complete := _is_complete(result, called)):
            # The arguments are left incomplete, as OpenAI's are, because some clients run any call that parses.
            for call in made:
                call.function.arguments = call.function.arguments.removesuffix("}")
        return ChatChoice(
            index=index,
            job_id=job_id,
            finish_reason=("tool_calls" if made else "stop") if is_complete else "length",
            cut=result.cut,
            quotes=result.quotes,
            message=AssistantMessage(
                content=(text or None) if made else text,
                tool_calls=made or None,
                reasoning_content=result.reasoning_content,
            ),
            reasoning_cut=result.reasoning_cut,
            logprobs=None if result.logprobs is None else ChatLogprobs(content=result.logprobs),
        )

    def opening(self, index: int) -> list[Delta]:
        return [{"delta": {"role": "assistant"}}]

    def safe_prefix_length(self, text: str) -> int:
        return calls.safe_prefix_length(text, self._functions) if self._functions else len(text)

    def text_delta(self, text: str) -> Delta:
        return {"delta": {"content": text}}

    def closing(self, index: int, job_id: str, result: Result, sent: int) -> list[Delta]:
        choice = self.choice(index, job_id, result)
        content, made = choice.message.content, choice.message.tool_calls or []
        # An empty answer is sent too, so that a client which joins the pieces has "" and not null.
        pieces = [self.text_delta(content[sent:])] if content is not None and (content[sent:] or not sent) else []
        pieces += [{"delta": {"tool_calls": [{"index": at, **call.model_dump()}]}} for at, call in enumerate(made)]
        return [*pieces, {**choice.model_dump(exclude={"message"}), "delta": {}}]

    def _check(self, call: ToolCall) -> None:
        """A grammar cannot enforce every keyword, and under `auto` it recognises a call only by its beginning."""
        function, arguments = self._functions[call.function.name], call.function.arguments
        if function.strict or self.params.tool_choice != "auto":
            checker = SchemaChecker(json.dumps(constraints.arguments_of(function)), len(arguments))
            if path := checker.violation(json.loads(arguments)):
                raise WorkupError("schema_violation", f"The call of {function.name} breaks its schema at {path}.")


Writer = TextWriter | ChatWriter


def reply_header(first: Job, kind: str, writer: Writer) -> dict[str, Any]:
    return {"id": first.id, "object": kind, "created": int(first.created_at.timestamp()), "model": writer.params.model}


def usage(results: list[Result], choices: int) -> Usage:
    """A prompt counts once, however many choices it has."""
    read = sum(result.prompt_tokens for result in results[::choices])
    written = sum(result.generated_tokens for result in results)
    thought = sum(result.reasoning_tokens or 0 for result in results)
    cached = [result.cached_tokens for result in results if result.cached_tokens is not None]
    # The choice that ran first computed the prompt, and the others reused it.
    reused = sum(min(cached[first : first + choices]) for first in range(0, len(cached), choices))
    return Usage(
        prompt_tokens=read,
        completion_tokens=written,
        total_tokens=read + written,
        prompt_tokens_details=PromptDetails(cached_tokens=reused) if len(cached) == len(results) else None,
        completion_tokens_details=CompletionDetails(reasoning_tokens=thought) if thought else None,
    )


def _is_complete(result: Result, called: list[CalledFunction]) -> bool:
    """A string or number that the schema cut may have changed its meaning. A full list's items are all complete."""
    # In free text, the pointers lead into the list of calls.
    output = result.json
    if output is None and called:
        output = [{"arguments": json.loads(each.arguments)} for each in called]
    cut = [_value_at(output, pointer) for pointer in result.cut or ()]
    # Where there are quotes, an empty list was cut because its first quote was too long. It is not full.
    is_full = [isinstance(value, list) and (bool(value) or result.quotes is None) for value in cut]
    return result.finish_reason == "stop" and all(is_full)


def _value_at(value: Any, pointer: str) -> Any:
    """Returns None if the pointer leads nowhere."""
    try:
        for step in pointer.split("/")[1:]:
            value = value[int(step) if isinstance(value, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return value
