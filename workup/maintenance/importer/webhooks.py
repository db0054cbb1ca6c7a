"""Imports the webhooks that had not been delivered. Each keeps its webhook-id and its body."""

import json
from collections.abc import Iterator
from typing import Any

from workup.db import Transaction, to_datetime
from workup.maintenance.importer import old_redis_keys
from workup.maintenance.importer.old_records import OldJob, OldRun
from workup.maintenance.importer.old_store import OldStore
from workup.types import Receipt

_INSERT = "INSERT INTO wu_outbox VALUES (:id, :address, :about, :body, :due, :tries) ON CONFLICT DO NOTHING"


def import_all(tx: Transaction, old: OldStore) -> None:
    for item in _items(old):
        kind, _, record_id = item.partition(":")
        if kind == "job" and (job := old.job(record_id)):
            address, body = job.webhook, _message(f"job.{job.status}", job.finished or job.created, _job_payload(job))
        elif workup := old.workup(record_id):
            run = OldRun(workup, list(filter(None, map(old.job, workup.jobs))))
            address, body = workup.webhook, _workup_message(run, is_signature=kind == "signed")
        else:
            continue
        tries = int(old.redis.hget(old_redis_keys.OUTBOX_TRIES, item) or 0)
        tx.run(_INSERT, id=item.replace(":", "_"), address=address, about=item, body=body, due=tx.now, tries=tries)


def _items(old: OldStore) -> Iterator[str]:
    for key in (
        old_redis_keys.OUTBOX,
        *(old_redis_keys.OUTBOX_TO + address for address in old.ids(old_redis_keys.OUTBOX_TO)),
    ):
        yield from (item for item, _ in old.redis.zscan_iter(key))


def _workup_message(run: OldRun, is_signature: bool) -> str:
    status = run.stopped_at.status if run.stopped_at else "succeeded"
    data = {
        "id": run.workup.id,
        "status": status,
        "group": run.workup.group,
        "jobs": list(map(_job_payload, run.reached_jobs)),
    }
    if is_signature and (signature := next(iter(run.signatures), None)):
        signed = data | {"signature": signature.model_dump(mode="json")}
        return _message("workup.signed", round(signature.at.timestamp() * 1000), signed)
    if run.reasons:
        review = {"stage": run.reached_jobs[-1].stage, "reasons": run.reasons}
        return _message("workup.review_needed", run.finished, data | {"review": review})
    return _message(f"workup.{status}", run.finished, data)


def _message(kind: str, at: int, data: dict[str, Any]) -> str:
    return json.dumps({"type": kind, "timestamp": to_datetime(at).isoformat(), "data": data})


def _job_payload(job: OldJob) -> dict[str, Any]:
    receipt = job.receipt and Receipt.model_validate_json(job.receipt).model_dump()
    return job.model_dump(include={"id", "status", "stage", "group", "ledger_seq", "error_code"}) | {"receipt": receipt}
