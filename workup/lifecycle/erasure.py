"""Erases text and every copy of it, with a ledger entry for each job."""

from workup.audit import ledger
from workup.db import Database, Transaction, texts
from workup.jobs import JobRecord, endings, metrics, receipts
from workup.jobs import records as job_records
from workup.lifecycle import completion
from workup.workflows import history, records, steps

# In one transaction, so that the erasure of a large group holds no other writer up for long.
_BATCH = 200


def erase(db: Database, job_ids: list[str], by: str) -> list[str]:
    """Erases these jobs and all that was made from them, and cancels what has not ended. Returns the jobs.

    If it fails partway, calling it again finishes it.
    """
    pending, seen, erased = job_ids[::-1], set[str](), list[str]()
    while pending:
        with db.write() as tx:
            erased += erase_some(tx, pending, seen, by, _BATCH)
    return erased


def erase_some(tx: Transaction, pending: list[str], seen: set[str], by: str, most: float = float("inf")) -> list[str]:
    """Works through `pending` from its end, and adds the copies that it finds."""
    erased: list[str] = []
    while pending and len(erased) < most:
        if (its_id := pending.pop()) in seen:
            continue
        seen.add(its_id)
        outcome = endings.cancelled(message="The job was erased before it ended.")
        if job := completion.finish(tx, its_id, outcome, by=by):
            erased.append(its_id)
            if job.text_state != "erased":
                _mark_erased(tx, job, by)
        texts.destroy(tx, [its_id, receipts.key_id(its_id)])
        texts.expire_in(tx, "job", its_id, None)
        pending += tx.column("SELECT copy FROM wu_copies WHERE origin = :id", id=its_id)
    request_scrub(tx)
    return erased


def request_scrub(tx: Transaction) -> None:
    """Destroyed keys may still be in the database's files, and erased text in the workers' caches.

    The setting counts the scrubs that were `asked` for and that are `done`, and has the time `since` one has been due.
    """
    state = tx.setting("scrub") or {"asked": 0, "done": 0, "since": 0}
    since = tx.now if state["asked"] == state["done"] else state["since"]
    tx.set_setting("scrub", state | {"asked": state["asked"] + 1, "since": since})


def _mark_erased(tx: Transaction, job: JobRecord, by: str) -> None:
    ledger.append(tx, {"kind": "erasure", "job_id": job.id, "owner": job.owner, "by": by})
    job_records.change(tx, job, text_state="erased", in_dataset=False)
    job_records.forget_hashes(tx, job)
    tx.count(metrics.padding(job.prompt_tokens, job.generated_tokens))
    # A work-up's own text repeats the inputs of its jobs.
    for workup in records.get_many(tx, tx.column("SELECT workup_id FROM wu_steps WHERE job_id = :id", id=job.id)):
        if workup.text_state != "erased":
            texts.destroy(tx, [workup.id, receipts.key_id(workup.id)])
            records.change(tx, workup, text_state="erased")
            history.append(tx, workup, "erasure", by)
            steps.settle(tx, workup, by)
