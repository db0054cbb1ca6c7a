"""A response and its output items, written from a chat's choice."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from workup.types import Job, Quote, Result, TokenLogprob
from workup_api.openai.replies import ChatWriter
from workup_api.openai.responses.request import ResponseRequest

ItemStatus = Literal["in_progress", "completed", "incomplete"]
_ECHOED = {
    *("model", "instructions", "max_output_tokens", "metadata", "temperature", "top_p"),
    *("tools", "tool_choice", "parallel_tool_calls"),
}


class ReasoningText(BaseModel):
    type: Literal["reasoning_text"] = "reasoning_text"
    text: str = ""


class OutputText(BaseModel):
    type: Literal["output_text"] = "output_text"
    text: str = ""
    annotations: list[Any] = []
    logprobs: list[TokenLogprob] = []


class OutputReasoning(BaseModel):
    type: Literal["reasoning"] = "reasoning"
    id: str
    status: ItemStatus = "in_progress"
    summary: list[Any] = []
    content: list[ReasoningText] = []

    @classmethod
    def of(cls, job_id: str, **fields: Any) -> "OutputReasoning":
        return cls(id=f"rs_{job_id}", **fields)


class OutputMessage(BaseModel):
    type: Literal["message"] = "message"
    id: str
    status: ItemStatus = "in_progress"
    role: Literal["assistant"] = "assistant"
    content: list[OutputText] = []

    @classmethod
    def of(cls, job_id: str, **fields: Any) -> "OutputMessage":
        return cls(id=f"msg_{job_id}", **fields)


class OutputCall(BaseModel):
    type: Literal["function_call"] = "function_call"
    id: str
    status: ItemStatus
    call_id: str
    name: str
    arguments: str = Field(description="A JSON object, as text.")


OutputItem = OutputReasoning | OutputMessage | OutputCall


class InputTokensDetails(BaseModel):
    cached_tokens: int = Field(description="From the prefix cache. 0 over vLLM, which does not say.")
    cache_write_tokens: int = 0


class OutputTokensDetails(BaseModel):
    reasoning_tokens: int


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: InputTokensDetails
    output_tokens: int
    output_tokens_details: OutputTokensDetails
    total_tokens: int


class IncompleteDetails(BaseModel):
    reason: Literal["max_output_tokens"] = Field(
        default="max_output_tokens", description="Also for a value that the schema cut, for which OpenAI has no name."
    )


class ResponseError(BaseModel):
    code: str
    message: str


class ModelResponse(BaseModel):
    id: str = Field(description="The job's id.")
    object: Literal["response"] = "response"
    created_at: int
    status: ItemStatus | Literal["failed"] = "in_progress"
    incomplete_details: IncompleteDetails | None = None
    error: ResponseError | None = Field(default=None, description="Only in a stream's last event.")
    output: list[OutputItem] = []
    usage: ResponseUsage | None = None
    cut: list[str] | None = Field(default=None, description="As in a chat's choice.")
    quotes: list[Quote] | None = None
    reasoning_cut: bool | None = None

    model: str
    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, Any] | None
    temperature: float
    top_p: float
    tools: list[dict[str, Any]]
    tool_choice: str | dict[str, Any]
    parallel_tool_calls: bool


def initial_response(params: ResponseRequest, job: Job) -> ModelResponse:
    return ModelResponse(id=job.id, created_at=int(job.created_at.timestamp()), **params.model_dump(include=_ECHOED))


def final_response(params: ResponseRequest, job: Job, result: Result) -> ModelResponse:
    choice, response = ChatWriter(params.chat).choice(0, job.id, result), initial_response(params, job)
    status: ItemStatus = "incomplete" if choice.finish_reason == "length" else "completed"
    response.status, response.incomplete_details = status, IncompleteDetails() if status == "incomplete" else None
    response.cut, response.quotes, response.reasoning_cut = choice.cut, choice.quotes, choice.reasoning_cut
    response.usage = _usage(result)
    if thought := choice.message.reasoning_content:
        response.output.append(OutputReasoning.of(job.id, status="completed", content=[ReasoningText(text=thought)]))
    if (text := choice.message.content) is not None:
        content = [OutputText(text=text, logprobs=result.logprobs or [])]
        response.output.append(OutputMessage.of(job.id, status=status, content=content))
    for call in choice.message.tool_calls or ():
        item_id = call.id.replace("call_", "fc_")
        response.output.append(OutputCall(id=item_id, status=status, call_id=call.id, **call.function.model_dump()))
    return response


def _usage(result: Result) -> ResponseUsage:
    return ResponseUsage(
        input_tokens=result.prompt_tokens,
        input_tokens_details=InputTokensDetails(cached_tokens=result.cached_tokens or 0),
        output_tokens=result.generated_tokens,
        output_tokens_details=OutputTokensDetails(reasoning_tokens=result.reasoning_tokens or 0),
        total_tokens=result.prompt_tokens + result.generated_tokens,
    )
