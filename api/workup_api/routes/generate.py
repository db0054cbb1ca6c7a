"""`/generate` and `/health`, which stay compatible with the earlier single-process service."""

from contextlib import suppress
from typing import Literal

from flask import Response
from pydantic import BaseModel, ConfigDict, Field

from workup.errors import WorkupError
from workup.jobs import activity
from workup.types import Failure, Job, JobRequest, legacy, limits
from workup.types.requests import Seed
from workup_api.http import IDEMPOTENCY_HEADER, Router, as_json, errors, validation
from workup_api.services import service, submit

router = Router("Single-process service", error_format="plain")

_INCOMPLETE_JSON_MESSAGE = "Structured generation ended before a complete JSON object was produced; output_sha256="


class Turn(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class GenerateRequest(BaseModel):
    """Unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    prompt: str | None = Field("", description="The prompt. `messages` is used instead if both are given.")
    messages: list[Turn] | None = Field(None, max_length=limits.MESSAGES, description="A chat, in place of `prompt`.")
    adapter_key: str | None = Field(legacy.HPI, max_length=64, description="The stage to run.")
    max_new_tokens: int = Field(300, ge=1, le=limits.NEW_TOKENS, description="The most tokens to generate.")
    response_format: Literal["auto", "text", "json"] = Field(
        "auto", description="`auto` follows the single-process service's rule for the stage."
    )
    do_sample: bool = Field(False, description="Whether to sample. Otherwise decoding is greedy.")
    temperature: float = Field(0, description="Used only with `do_sample`.")
    top_p: float = Field(1, description="Used only with `do_sample`.")
    seed: Seed = Field(42, description="The same seed gives the same sample.")


class Generated(BaseModel):
    text: str
    adapter_key: str | None
    deterministic: bool
    generated_tokens: int


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    model_status: Literal["ready", "load_failed", "not_loaded"]
    model_id: str | None
    base_model_id: str | None = None
    tokenizer_source: str | None = None
    tokenizer_is_fast: bool | None = None
    configured_adapters: dict[str, bool]
    hpi_generation_route: Literal["adapter", "base"]
    loaded_adapters: list[str] = []
    active_adapter: str | None = None
    model_load_error: str | None
    package_versions: dict[str, str | None] = {}
    runner: Literal["fast", "plain"] | None = None
    backend: str | None = Field(None, description="The fast runner's back end.")
    runner_note: str | None = Field(None, description="Why the best runner or back end for the device is not used.")
    vllm_version: str | None = Field(None, description="Set if a vLLM server generates. `runner` is then null.")
    warnings: list[str] = Field([], description="Any tokenizer or GPU that could not be used, and why.")


@router.route("POST", "/generate", access="generation", returns=Generated, headers=(IDEMPOTENCY_HEADER,))
def generate(body: GenerateRequest) -> Response:
    """Generate text, and wait for the result.

    This route is compatible with the earlier single-process service. Give `prompt` or `messages`. It runs an ordinary
    job, whose id and receipt hashes are in the `X-Workup-` response headers. If no worker is ready, the status is 503.
    """
    asked = validation.validate(JobRequest, body.model_dump(exclude_none=True))
    if not asked.has_prompt:
        raise WorkupError("invalid_request", "prompt or messages is required")
    with submit.synchronous([asked]) as (job_id,):
        job = submit.wait_for(job_id)
    if job.result is None:
        response = errors.error_response(_failure(job))
        response.headers.update(submit.receipt_headers(job))
        return response
    answer = Generated(
        text=job.result.text,
        adapter_key=body.adapter_key,
        deterministic=not body.do_sample,
        generated_tokens=job.result.generated_tokens,
    )
    return as_json(answer, headers=submit.receipt_headers(job))


def _failure(job: Job) -> WorkupError:
    failure = job.error or Failure(code="text_gone", message="The result was erased before it could be read.")
    error = WorkupError(failure.code, failure.message)
    if errors.status_of(error) == 502 and job.receipt:
        return WorkupError(error.code, f"{_INCOMPLETE_JSON_MESSAGE}{job.receipt.output_sha256}")
    if errors.status_of(error) == 500:
        return WorkupError(error.code, f"Inference generation failed: {error.message}")
    return error


@router.route("GET", "/health", access="open")
def health() -> Health:
    """Report which model and adapters the workers have loaded.

    The status is always 200. Use `/ready` for a load balancer.
    """
    manifest, ready, active, pin, problem = service().fleet.own_manifest, False, None, None, None
    with suppress(WorkupError):
        view = service().fleet.view(fresh=True)
        manifest = service().release_resolver.manifest(pin := service().release_resolver.pin_for())
        problem = service().fleet.default_problem(view)
        with service().db.read() as tx:
            ready, active = view.ready and not problem, activity.latest_stage(tx)
    configured = {stage.name: stage.adapter is not None for stage in manifest.stages}
    answer = Health(
        model_status="load_failed" if problem or manifest.status == "load_failed" else "not_loaded",
        model_id=manifest.model_id,
        base_model_id=service().settings.base_model_id,
        configured_adapters=configured,
        hpi_generation_route="adapter" if configured.get(legacy.HPI) else "base",
        model_load_error=problem or manifest.load_error,
    )
    if not (ready and (engine := manifest.engine)):
        return answer
    adapters = [stage for stage, has_one in configured.items() if has_one] if pin else engine.adapters
    loaded = {
        "model_status": "ready",
        "model_id": manifest.model_id or engine.base_model_id,
        "loaded_adapters": sorted(adapters),
        "active_adapter": active if active in adapters else None,
        "runner": None if engine.vllm_version else engine.runner,
    }
    return answer.model_copy(update={**engine.model_dump(include=set(Health.model_fields)), **loaded})
