"""Leases on running jobs: claiming a job with a fencing token, renewing its lease and requeueing it."""

from collections.abc import Collection

from workup.db import Transaction
from workup.jobs import queue, records
from workup.jobs.records import FRONT_RANK, JobRecord

_RENEW = """
    UPDATE wu_jobs SET lease_until = :until WHERE status = 'running' AND lease_token IN :tokens RETURNING lease_token"""


def claim(
    tx: Transaction, job_id: str, token: str, worker: str, excluded_release_ids: Collection[int] = ()
) -> JobRecord | None:
    """Leases a queued job, but only if its turn has come, so that sending a message cannot jump the queue.

    Returns the job's record even if another worker holds the lease. Jobs of `excluded_release_ids` are not claimed.
    """
    record = records.get(tx, job_id)
    if record is None or record.status != "queued" or record.release_id in excluded_release_ids:
        return record
    if not (ahead := queue.jobs_ahead(tx, record)) or ahead < queue.free_slots(tx):
        lease = {
            "lease_token": token,
            "lease_until": _lease_expiry(tx),
            "worker": worker,
            "attempts": record.attempts + 1,
        }
        records.update(tx, record, **queue.dequeue(tx, record, starts=True), **lease, status="running", started=tx.now)
        if record.workup:
            tx.run("UPDATE wu_workups SET status = 'running' WHERE id = :id AND status = 'queued'", id=record.workup)
    return record


def renew(tx: Transaction, tokens: list[str]) -> set[str]:
    """Extends these leases, and returns the tokens of those that were lost."""
    return set(tokens) - set(tx.column(_RENEW, tokens=tokens, until=_lease_expiry(tx)))


def expired(tx: Transaction) -> list[JobRecord]:
    return records.select(tx, "WHERE j.status = 'running' AND j.lease_until <= :now ORDER BY j.seq", now=tx.now)


def requeue(tx: Transaction, record: JobRecord, spends_attempt: bool) -> None:
    """Puts a running job at the front of the queue."""
    attempts = record.attempts - (not spends_attempt)
    records.update(tx, record, **queue.enqueue(tx, FRONT_RANK, record.owner), attempts=attempts, lease_until=None)


def _lease_expiry(tx: Transaction) -> int:
    return tx.now + round(tx.settings.lease_seconds * 1000)
