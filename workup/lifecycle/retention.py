"""Deletes text, idempotency keys and blobs whose retention has ended. All of a work-up's text expires together."""

from workup.db import Database, Transaction, blobs, texts
from workup.jobs import records as job_records
from workup.workflows import history, records, steps
from workup.workflows.records import WorkupRecord

_DUE = "SELECT id, kind FROM wu_expiries WHERE due <= :now ORDER BY due LIMIT 100"
_EXPIRED_IDEMPOTENCY_KEYS = "SELECT key_sha256 FROM wu_idempotency WHERE due <= :now LIMIT 1000"
# Imported work-ups that branched share their first jobs. Those jobs stay until the last of the work-ups expires.
_UNSHARED_JOBS = """
    SELECT job_id FROM wu_steps s WHERE workup_id = :id AND NOT EXISTS (
        SELECT 1 FROM wu_steps o JOIN wu_workups w ON w.id = o.workup_id
        WHERE o.job_id = s.job_id AND w.id <> :id AND w.text_state = 'kept')"""


def expire(db: Database) -> int:
    """Deletes everything that is due, in short transactions. Returns how many texts it destroyed."""
    count = 0
    while True:
        with db.read() as tx:
            if not (
                tx.rows(_DUE, now=tx.now)
                or tx.value(_EXPIRED_IDEMPOTENCY_KEYS, now=tx.now)
                or blobs.due_for_deletion(tx)
            ):
                return count
        with db.write() as tx:
            for row in tx.rows(_DUE, now=tx.now):
                _expire(tx, row["id"], row["kind"])
                count += 1
            tx.run(f"DELETE FROM wu_idempotency WHERE key_sha256 IN ({_EXPIRED_IDEMPOTENCY_KEYS})", now=tx.now)
            blobs.delete_due(tx)


def _expire(tx: Transaction, record_id: str, kind: str) -> None:
    workup = records.get(tx, record_id) if kind == "workup" else None
    job_ids = tx.column(_UNSHARED_JOBS, id=record_id) if workup else [record_id]
    texts.destroy(tx, [record_id, *job_ids])
    kept = [job for job in job_records.get_many(tx, job_ids) if job.text_state == "kept"]
    for job in kept:
        job_records.update(tx, job, text_state="expired", in_dataset=False)
    if workup and (kept or workup.text_state == "kept"):
        _record_expiry(tx, workup)
    texts.expire_in(tx, kind, record_id, None)


def _record_expiry(tx: Transaction, workup: WorkupRecord) -> None:
    if workup.text_state == "kept":
        records.update(tx, workup, text_state="expired")
    history.append(tx, workup, "expiry", None)
    steps.advance_workup(tx, workup)
    history.queue_webhook(tx, workup, "expired")
