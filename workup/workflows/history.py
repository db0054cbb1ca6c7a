"""A work-up's append-only history, and the webhooks that report its events."""

import json
from collections import defaultdict
from typing import Any

from workup.db import Transaction, to_datetime
from workup.jobs import outbox
from workup.types import HistoryEvent
from workup.types.workups import EventKind
from workup.workflows.records import WorkupRecord


def append(tx: Transaction, workup: WorkupRecord, kind: EventKind, by: str | None, **details: Any) -> None:
    tx.append("wu_events", workup_id=workup.id, kind=kind, at=tx.now, actor=by, details=details)
    if kind == "signature":
        index_signers(tx, workup.id)


def index_signers(tx: Transaction, workup_id: str) -> None:
    sql = """
        INSERT INTO wu_signers SELECT actor, w.created, w.seq FROM wu_workups w JOIN wu_events ON workup_id = w.id
        WHERE w.id = :id AND kind = 'signature' ON CONFLICT DO NOTHING"""
    tx.run(sql, id=workup_id)


def read(tx: Transaction, ids: list[str]) -> defaultdict[str, list[HistoryEvent]]:
    """Returns each work-up's events. Reviewers' reasons are left out, because they are stored as encrypted text."""
    found = defaultdict(list)
    for row in tx.rows("SELECT * FROM wu_events WHERE workup_id IN :ids ORDER BY seq", ids=ids):
        details = json.loads(row["details"])
        details.setdefault("jobs", list(details.get("seen", ())))
        found[row["workup_id"]].append(
            HistoryEvent(kind=row["kind"], at=to_datetime(row["at"]), by=row["actor"], **details)
        )
    return found


def has_event(tx: Transaction, workup: WorkupRecord, *kinds: EventKind) -> bool:
    sql = "SELECT 1 FROM wu_events WHERE workup_id = :id AND kind IN :kinds"
    return bool(tx.value(sql, id=workup.id, kinds=list(kinds)))


def rejections_of(tx: Transaction, job_ids: list[str]) -> list[int]:
    """Returns the numbers of the ledger entries that rejected these jobs' work-ups."""
    sql = """
        SELECT details FROM wu_events
        WHERE kind = 'rejection' AND workup_id IN (SELECT workup_id FROM wu_steps WHERE job_id IN :ids)"""
    return [json.loads(details)["ledger_seq"] for details in tx.column(sql, ids=job_ids)]


def queue_webhook(tx: Transaction, workup: WorkupRecord, event: str, **more: Any) -> None:
    if workup.webhook:
        facts = {"id": workup.id, "status": workup.status, "group": workup.group}
        jobs = [outbox.job_payload(job) for job in workup.steps]
        outbox.add(tx, workup.webhook, f"workup.{event}", {**facts, "jobs": jobs, **more})
