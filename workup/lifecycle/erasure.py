"""Erases text and every copy of it, with a ledger entry for each job."""

from workup.audit import ledger
from workup.db import Database, Transaction, texts
from workup.jobs import JobRecord, endings, metrics, receipts
from workup.jobs import records as job_records
from workup.lifecycle import completion
from workup.workflows import history, records, steps

# The most jobs erased in one transaction, so that erasing a large group does not block other writers for long.
_BATCH_SIZE = 200


def erase(db: Database, job_ids: list[str], by: str) -> list[str]:
    """Erases these jobs and everything made from them, and cancels those that have not ended. Returns their ids.

    If it fails partway, calling it again completes the erasure.
    """
    pending, seen, erased = job_ids[::-1], set[str](), list[str]()
    while pending:
        with db.write() as tx:
            erased += erase_batch(tx, pending, seen, by, _BATCH_SIZE)
    return erased


def erase_batch(tx: Transaction, pending: list[str], seen: set[str], by: str, limit: float = float("inf")) -> list[str]:
    """Erases up to `limit` jobs from the end of `pending`, and adds the copies that it finds to `pending`."""
    erased: list[str] = []
    while pending and len(erased) < limit:
        if (record_id := pending.pop()) in seen:
            continue
        seen.add(record_id)
        outcome = endings.cancelled(message="The job was erased before it ended.")
        if job := completion.finish(tx, record_id, outcome, by=by):
            erased.append(record_id)
            if job.text_state != "erased":
                _mark_erased(tx, job, by)
        texts.destroy(tx, [record_id, receipts.key_id(record_id)])
        texts.expire_in(tx, "job", record_id, None)
        pending += tx.column("SELECT copy FROM wu_copies WHERE origin = :id", id=record_id)
    request_scrub(tx)
    return erased


def request_scrub(tx: Transaction) -> None:
    """Asks for destroyed keys to be cleared from the database's files, and erased text from the processes' caches.

    The `scrub` setting counts the scrubs that were `asked` for and that are `done`. `since` is when one became due.
    """
    state = tx.setting("scrub") or {"asked": 0, "done": 0, "since": 0}
    since = tx.now if state["asked"] == state["done"] else state["since"]
    tx.set_setting("scrub", state | {"asked": state["asked"] + 1, "since": since})


def _mark_erased(tx: Transaction, job: JobRecord, by: str) -> None:
    ledger.append(tx, {"kind": "erasure", "job_id": job.id, "owner": job.owner, "by": by})
    job_records.update(tx, job, text_state="erased", in_dataset=False)
    job_records.clear_private_fields(tx, job)
    tx.add_to_counters(metrics.erasure_padding(job.prompt_tokens, job.generated_tokens))
    # A work-up's own text repeats the inputs of its jobs.
    for workup in records.get_many(tx, tx.column("SELECT workup_id FROM wu_steps WHERE job_id = :id", id=job.id)):
        if workup.text_state != "erased":
            texts.destroy(tx, [workup.id, receipts.key_id(workup.id)])
            records.update(tx, workup, text_state="erased")
            history.append(tx, workup, "erasure", by)
            steps.advance_workup(tx, workup, by)
