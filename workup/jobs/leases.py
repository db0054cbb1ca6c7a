"""A job between the queue and its end: claimed under a fenced lease, renewed, and handed back."""

from collections.abc import Collection

from workup.db import Transaction
from workup.jobs import queue, records
from workup.jobs.records import FRONT, JobRecord

_RENEW = """
    UPDATE wu_jobs SET lease_until = :until WHERE status = 'running' AND lease_token IN :tokens RETURNING lease_token"""


def claim(tx: Transaction, job_id: str, token: str, worker: str, passes: Collection[int] = ()) -> JobRecord | None:
    """Leases a queued job if its turn has come, so that no sender can get round the order.

    Returns the record, whoever holds it. `passes` are the ids of the releases whose jobs this worker does not take.
    """
    record = records.get(tx, job_id)
    if record is None or record.status != "queued" or record.release_id in passes:
        return record
    if not (ahead := queue.jobs_ahead(tx, record)) or ahead < queue.free_slots(tx):
        lease = {"lease_token": token, "lease_until": _until(tx), "worker": worker, "attempts": record.attempts + 1}
        records.change(tx, record, **queue.leave(tx, record, starts=True), **lease, status="running", started=tx.now)
        if record.workup:
            tx.run("UPDATE wu_workups SET status = 'running' WHERE id = :id AND status = 'queued'", id=record.workup)
    return record


def renew(tx: Transaction, tokens: list[str]) -> set[str]:
    """Returns the tokens whose leases are lost."""
    return set(tokens) - set(tx.column(_RENEW, tokens=tokens, until=_until(tx)))


def lapsed(tx: Transaction) -> list[JobRecord]:
    return records.select(tx, "WHERE j.status = 'running' AND j.lease_until <= :now ORDER BY j.seq", now=tx.now)


def requeue(tx: Transaction, record: JobRecord, spends_attempt: bool) -> None:
    """Puts a running job at the front of the queue."""
    attempts = record.attempts - (not spends_attempt)
    records.change(tx, record, **queue.join(tx, FRONT, record.owner), attempts=attempts, lease_until=None)


def _until(tx: Transaction) -> int:
    return tx.now + round(tx.settings.lease_seconds * 1000)
