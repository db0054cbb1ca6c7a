"""`/generate` and `/health`, as the callers of the single-process service know them."""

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

router = Router("Single-process service", dialect="plain")

_NO_OBJECT = "Structured generation ended before a complete JSON object was produced; output_sha256="


class Turn(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class GenerateRequest(BaseModel):
    """Unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    prompt: str | None = ""
    messages: list[Turn] | None = Field(None, max_length=limits.MESSAGES)
    adapter_key: str | None = Field(legacy.HPI, max_length=64)
    max_new_tokens: int = Field(300, ge=1, le=limits.NEW_TOKENS)
    response_format: Literal["auto", "text", "json"] = "auto"
    do_sample: bool = False
    temperature: float = 0
    top_p: float = 1
    seed: Seed = 42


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
    warnings: list[str] = Field([], description="A tokenizer or a GPU that was passed over, and why.")


@router.route("POST", "/generate", access="generation", returns=Generated, headers=(IDEMPOTENCY_HEADER,))
def generate(body: GenerateRequest) -> Response:
    """Make a job, and wait for it. Its id and hashes come in `X-Workup-` headers."""
    asked = validation.validate(JobRequest, body.model_dump(exclude_none=True))
    if not asked.has_prompt:
        raise WorkupError("invalid_request", "prompt or messages is required")
    with submit.synchronous([asked]) as (job_id,):
        job = submit.wait_for(job_id)
    if job.result is None:
        response = errors.respond(_failure(job))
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
        return WorkupError(error.code, f"{_NO_OBJECT}{job.receipt.output_sha256}")
    if errors.status_of(error) == 500:
        return WorkupError(error.code, f"Inference generation failed: {error.message}")
    return error


@router.route("GET", "/health", access="open")
def health() -> Health:
    """What the workers have loaded. Always 200: `/ready` is the one for a load balancer."""
    manifest, ready, active, pin, problem = service().fleet.own, False, None, None, None
    with suppress(WorkupError):
        view = service().fleet.view(fresh=True)
        manifest = service().pins.manifest(pin := service().pins.named())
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
