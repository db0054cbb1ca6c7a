"""What a webhook says: ids, states and hashes, all of which outlive erasure. So every try has the same body."""

import json
from datetime import datetime
from typing import Any

from workup.store import Database, queries
from workup.types import Job

_OF_A_JOB = {"id", "status", "stage", "group", "receipt", "ledger_seq"}


def body_of(db: Database, item: str) -> bytes | None:
    """None if Redis no longer has the job or the work-up."""
    kind, _, its_id = item.partition(":")
    if kind == "job" and (job := queries.job(db, its_id)):
        return _message(f"job.{job.status}", job.finished_at or job.created_at, _facts(job))
    if kind == "job" or not (workup := queries.workup(db, its_id)):
        return None
    data = {**workup.model_dump(include={"id", "status", "group"}), "jobs": [_facts(each) for each in workup.jobs]}
    if kind == "signed":
        signature = next(each for each in workup.jobs[0].signatures if each.workup_id == its_id)
        return _message("workup.signed", signature.at, data | {"signature": signature.model_dump(mode="json")})
    ended = max(each.finished_at or each.created_at for each in workup.jobs)
    if workup.review and workup.review.reasons:
        why = workup.review.model_dump(include={"stage", "reasons"})
        return _message("workup.review_needed", ended, data | {"review": why})
    return _message(f"workup.{workup.status}", ended, data)


def _message(kind: str, time: datetime, data: dict[str, Any]) -> bytes:
    return json.dumps({"type": kind, "timestamp": time.isoformat(), "data": data}).encode()


def _facts(job: Job) -> dict[str, Any]:
    return {**job.model_dump(include=_OF_A_JOB), "error_code": job.error.code if job.error else None}
