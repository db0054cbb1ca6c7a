"""The OpenAI-compatible routes. `model` is a stage or `base`, optionally followed by `@RELEASE`."""

from typing import Literal

from flask import Response
from pydantic import BaseModel, Field

from workup.errors import WorkupError
from workup_api.http import IDEMPOTENCY_HEADER, Router
from workup_api.openai import jobs, plan, responder
from workup_api.openai.parameters import ChatRequest, CompletionRequest, CountRequest
from workup_api.openai.replies import ChatCompletion, ChatWriter, Completion, TextWriter
from workup_api.openai.responses.output import ModelResponse
from workup_api.openai.responses.request import STATELESS, ResponseRequest
from workup_api.services import service

router = Router("OpenAI", error_format="openai")


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "workup"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class TokenCount(BaseModel):
    id: str = Field(description="The id of the job that counted the tokens.")
    prompt_tokens: int
    context_size: int | None = Field(description="The most tokens of a prompt and its output together.")


@router.route("GET", "/v1/models", access="generation")
def list_models() -> Models:
    """List the models, which are `base` and each stage that can run.

    Once an admin has added a release, the list also has each ready release's stages, as `STAGE@RELEASE`.
    """
    return Models(data=[Model(id=name) for name in plan.models()])


@router.route("GET", "/v1/models/<path:model>", access="generation")
def get_model(model: str) -> Model:
    """Get one model from the list of models."""
    stage, release = plan.stage_of(model)
    if release:
        service().release_resolver.catalog().ready(release)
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
    """Complete one or more raw prompts, as OpenAI's Completions API does.

    No chat template is applied. Each choice runs as a job. With `stream`, the response is OpenAI's chunks as
    server-sent events.
    """
    return responder.answer(plan.completion(body), TextWriter(body))


@router.route(
    "POST",
    "/v1/chat/completions",
    access="generation",
    returns=ChatCompletion,
    headers=(IDEMPOTENCY_HEADER,),
    media_in=plan.media_of,
)
def complete_chat(body: ChatRequest) -> Response:
    """Answer a chat, as OpenAI's Chat Completions API does.

    Each choice runs as a job, and the response's `id` is the first job's id. An unsupported parameter is refused by
    name. With `stream`, the response is OpenAI's chunks as server-sent events.
    """
    return responder.answer(plan.chat(body), ChatWriter(body))


@router.route(
    "POST",
    "/v1/responses",
    access="generation",
    returns=ModelResponse,
    headers=(IDEMPOTENCY_HEADER,),
    media_in=lambda body: plan.media_of(body.chat),
)
def create_response(body: ResponseRequest) -> Response:
    """Create a response, as OpenAI's Responses API does.

    No conversation state is stored, so send the whole conversation as `input`. With `stream`, the response is that
    API's server-sent events.
    """
    return responder.respond(body)


@router.route("GET", "/v1/responses/<path:rest>", access="generation", documented=False)
@router.route("POST", "/v1/responses/<path:rest>", access="generation", documented=False)
@router.route("DELETE", "/v1/responses/<path:rest>", access="generation", documented=False)
def refuse_stored_response(rest: str) -> Response:
    message = f"Only POST /v1/responses is supported: {STATELESS}. /v1/jobs reads or erases a response's job by its id."
    raise WorkupError("not_found", message)


@router.route("POST", "/v1/count_tokens", access="generation", headers=(IDEMPOTENCY_HEADER,), media_in=plan.media_of)
def count_tokens(body: CountRequest) -> TokenCount:
    """Count the tokens of a raw `prompt`, or of `messages` with the chat template applied.

    A prompt that is too long for the context is counted too.
    """
    ((job, result),) = jobs.run([plan.count(body)])
    engine = service().fleet.view().manifest.engine
    return TokenCount(id=job.id, prompt_tokens=result.prompt_tokens, context_size=engine and engine.context_size)
