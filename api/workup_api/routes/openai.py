"""OpenAI's routes. `model` is a stage or `base`, with `@RELEASE` if it names one."""

from typing import Literal

from flask import Response
from pydantic import BaseModel, Field

from workup.errors import WorkupError
from workup_api.http import IDEMPOTENCY_HEADER, Router
from workup_api.openai import exchange, jobs, plan
from workup_api.openai.parameters import ChatRequest, CompletionRequest, CountRequest
from workup_api.openai.replies import ChatCompletion, ChatWriter, Completion, TextWriter
from workup_api.openai.responses.output import ModelResponse
from workup_api.openai.responses.request import STATELESS, ResponseRequest
from workup_api.services import service

router = Router("OpenAI", dialect="openai")


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "workup"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class TokenCount(BaseModel):
    id: str = Field(description="The job that counted.")
    prompt_tokens: int
    context_size: int | None = Field(description="The most tokens of a prompt and its output together.")


@router.route("GET", "/v1/models", access="generation")
def list_models() -> Models:
    """List `base` and the stages that can run."""
    return Models(data=[Model(id=name) for name in plan.models()])


@router.route("GET", "/v1/models/<path:model>", access="generation")
def get_model(model: str) -> Model:
    """Read one of them."""
    stage, release = plan.stage_of(model)
    if release:
        service().pins.catalog().ready(release)
    return Model(id=f"{stage}@{release}" if release else stage)


@router.route(
    "POST",
    "/v1/completions",
    access="generation",
    returns=Completion,
    headers=(IDEMPOTENCY_HEADER,),
    media_in=plan.media_of,
)
def complete(body: CompletionRequest) -> Response:
    """Complete a raw prompt, or several. With `stream`, the answer is OpenAI's chunks, as server-sent events."""
    return exchange.answer(plan.completion(body), TextWriter(body))


@router.route(
    "POST",
    "/v1/chat/completions",
    access="generation",
    returns=ChatCompletion,
    headers=(IDEMPOTENCY_HEADER,),
    media_in=plan.media_of,
)
def complete_chat(body: ChatRequest) -> Response:
    """Answer a chat. With `stream`, the answer is OpenAI's chunks, as server-sent events."""
    return exchange.answer(plan.chat(body), ChatWriter(body))


@router.route(
    "POST",
    "/v1/responses",
    access="generation",
    returns=ModelResponse,
    headers=(IDEMPOTENCY_HEADER,),
    media_in=lambda body: plan.media_of(body.chat),
)
def create_response(body: ResponseRequest) -> Response:
    """Answer as the Responses API does, without stored state. With `stream`, the answer is its server-sent events."""
    return exchange.respond(body)


@router.route("GET", "/v1/responses/<path:rest>", access="generation", listed=False)
@router.route("POST", "/v1/responses/<path:rest>", access="generation", listed=False)
@router.route("DELETE", "/v1/responses/<path:rest>", access="generation", listed=False)
def refuse_stored_response(rest: str) -> Response:
    message = f"Only POST /v1/responses is supported: {STATELESS}. /v1/jobs reads or erases a response's job by its id."
    raise WorkupError("not_found", message)


@router.route("POST", "/v1/count_tokens", access="generation", headers=(IDEMPOTENCY_HEADER,), media_in=plan.media_of)
def count_tokens(body: CountRequest) -> TokenCount:
    """Count a prompt's tokens, as a completion or a chat would. A prompt that is too long is counted too."""
    ((job, result),) = jobs.run([plan.count(body)])
    engine = service().fleet.view().manifest.engine
    return TokenCount(id=job.id, prompt_tokens=result.prompt_tokens, context_size=engine and engine.context_size)
