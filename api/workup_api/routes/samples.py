"""The examples in the OpenAPI document. They are made from the types, so they cannot fall behind them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from workup.types import (
    HistoryEvent,
    Job,
    JobRequest,
    Page,
    Receipt,
    Result,
    ResumeRequest,
    Workup,
    WorkupRequest,
    hash_text,
)

_START = datetime(2026, 1, 5, 9, 30, tzinfo=UTC)
_WORKUP_ID = "7c1e4b0a-9d2f-4e6b-8a3c-5d7e9f102b4d"
_REQUESTS: dict[type[BaseModel], BaseModel] = {
    JobRequest: JobRequest(stage="base", prompt="Is chest pain urgent?", choices=["yes", "no"]),
    WorkupRequest: WorkupRequest(case="A 58-year-old woman has had watery diarrhoea for two days."),
    ResumeRequest: ResumeRequest(inputs={"ddx": "Diffuse tenderness. No guarding."}),
}


def example_of(model: type[BaseModel], just_accepted: bool) -> dict[str, Any] | None:
    """A job or a work-up is shown as queued if it was `just_accepted`, and otherwise as finished."""
    if model in _REQUESTS:
        return _REQUESTS[model].model_dump(mode="json", exclude_unset=True)
    job, workup = _job("base", "yes", None, just_accepted), _workup(just_accepted)
    answers = (job, workup, Page[Job](items=[job], next_cursor=None), Page[Workup](items=[workup], next_cursor=None))
    return next((answer.model_dump(mode="json") for answer in answers if type(answer) is model), None)


def _job(stage: str, text: str, parsed: Any, queued: bool) -> Job:
    job = Job(
        **{name: None for name, field in Job.model_fields.items() if field.is_required()}
        | {"id": "3f9a6c2e-8b1d-4a7f-9c0e-2d4b6a8c1e35", "stage": stage, "priority": "normal", "owner": "default"}
        | {"status": "queued", "attempts": 0, "queue_position": 1, "text_state": "kept"}
        | {"created_at": _START, "queued_at": _START, "release": "initial"}
    )
    if queued:
        return job
    job.status, job.attempts, job.queue_position, job.worker = "succeeded", 1, None, "workup-41@host"
    job.started_at, job.finished_at = _START, _START + timedelta(seconds=1)
    job.result = Result(text=text, json=parsed, finish_reason="stop", prompt_tokens=36, generated_tokens=9, cut=[])
    hashes = {name: hash_text(name) for name in Receipt.model_fields if name.endswith("sha256")}
    job.receipt = Receipt.model_validate(hashes | {"output_sha256": hash_text(text)})
    job.finish_reason, job.ledger_seq = "stop", 1
    return job


def _workup(queued: bool) -> Workup:
    """The example has only one stage, to keep it short."""
    job = _job("hpi", '{"chief_complaint": "Diarrhoea"}', {"chief_complaint": "Diarrhoea"}, queued)
    job.workup_id = _WORKUP_ID
    shared = job.model_dump(include={"status", "owner", "group", "created_at"})
    empty = dict.fromkeys(("waiting_for", "expires_at", "replay_of", "chain", "error", "review", "rejection"))
    history = [HistoryEvent(kind="submission", at=_START, by=job.owner, release=job.release)]
    plan = {
        "stages": ["hpi"],
        "skipped": [],
        "remaining": ["hpi", "pe", "ddx", "cdf"][not queued :],
        "release": job.release,
    }
    return Workup.model_validate(
        {**shared, **empty, **plan, "id": _WORKUP_ID, "jobs": [job], "history": history, "engines_differ": False}
    )
