"""What a webhook says: ids, states and hashes, all of which outlive erasure. So every try has the same body."""

import json
from typing import Any

from workup.store import Database, queries
from workup.types import Job

_OF_A_JOB = {"id", "status", "stage", "group", "receipt", "ledger_seq"}


def body_of(db: Database, item: str) -> bytes | None:
    """None if Redis no longer has the job or the work-up."""
    kind, _, its_id = item.partition(":")
    if kind == "job" and (job := queries.job(db, its_id)):
        jobs, data = [job], _facts(job)
    elif kind == "workup" and (workup := queries.workup(db, its_id)):
        jobs = workup.jobs
        data = {**workup.model_dump(include={"id", "status", "group"}), "jobs": [_facts(each) for each in jobs]}
    else:
        return None
    ended = max(each.finished_at or each.created_at for each in jobs)
    return json.dumps({"type": f"{kind}.{data['status']}", "timestamp": ended.isoformat(), "data": data}).encode()


def _facts(job: Job) -> dict[str, Any]:
    return {**job.model_dump(include=_OF_A_JOB), "error_code": job.error.code if job.error else None}
