"""A hand-off is the sending of the Celery task that follows a canvas job.

The job's message is saved until its hand-off is complete, so that it can be sent again. The message may hold the
arguments of the user's own tasks, so it is encrypted like patient text.
"""

import json
from itertools import takewhile
from typing import Any

from workup.db import Transaction, texts
from workup.jobs import JobRecord, canvas_notes, endings, parts, queue, records
from workup.lifecycle import completion, erasure

_NOT_A_REFERENCE = (
    "The task before this stage returned something other than a reference to this key's own work. "
    "Return canvas.put(text)."
)


def save_and_enqueue(
    tx: Transaction, job: JobRecord, message: dict[str, Any], delivery: str | None, sources: list[str], later: list[str]
) -> None:
    """Saves the message that a canvas is sending, and queues its job. `later` lists the stages that follow it."""
    if job.status != "waiting" or not job.on_canvas:
        return
    texts.put(tx, message_id(job.id), {"message": json.dumps(message)})
    tx.insert("wu_handoffs", job_id=job.id)
    found = canvas_notes.resolve_references(tx, job.owner, sources)
    for source in found or ():
        _link_to_origin(tx, source.id, source.group, job)
        # No route erases a canvas note by its id, so it is erased with the job that reads it.
        if not source.is_job:
            texts.link_copy(tx, [job.id], source.id)
    mark_announced(tx, job.owner, later)
    _link_later_stages(tx, job, later)
    queued = {**queue.enqueue(tx, job.rank, job.owner), "queued": tx.now, "give_up_at": job.deadline}
    records.update(tx, job, **queued, delivery=delivery, sources=sources if found else [])
    if found is None:
        completion.finish(tx, job.id, endings.failed("invalid_reference", _NOT_A_REFERENCE))
    elif any(source.is_erased for source in found or ()):
        completion.finish(tx, job.id, endings.failed("text_gone", "The text that this stage reads was erased."))
        erasure.erase_batch(tx, [job.id], set(), job.owner)


def saved_message(tx: Transaction, job_id: str) -> dict[str, Any] | None:
    """Returns the job's saved message as arguments for `send_task`, or None once the hand-off is complete."""
    record_id = message_id(job_id)
    found: dict[str, Any] | None = json.loads(
        parts.unhashed_part(job_id, texts.get(tx, [record_id], ["message"])[record_id], "message") or "null"
    )
    return found


def acquire_lock(tx: Transaction, job_id: str, is_copy: bool) -> int | None:
    """Returns a lock for `complete`, or None if this delivery must not send the task that follows the job.

    A job can have several messages, and only one may make the hand-off. A program may also send a completed job again
    on purpose. That message is not a copy, and always proceeds.
    """
    if (locked_until := tx.value("SELECT locked_until FROM wu_handoffs WHERE job_id = :id", id=job_id)) is None:
        return None if is_copy else tx.now
    if locked_until > tx.now:
        return None
    until = tx.now + round(tx.settings.lease_seconds * 500)
    tx.run("UPDATE wu_handoffs SET locked_until = :until WHERE job_id = :id", until=until, id=job_id)
    return until


def complete(tx: Transaction, job_id: str, lock: int) -> None:
    """Records that Celery has sent the next task. If the lock was lost meanwhile, another delivery sends it again."""
    if tx.value("SELECT 1 FROM wu_handoffs WHERE job_id = :id AND locked_until = :lock", id=job_id, lock=lock):
        discard(tx, job_id)


def discard(tx: Transaction, job_id: str) -> None:
    tx.run("DELETE FROM wu_handoffs WHERE job_id = :id", id=job_id)
    texts.destroy(tx, [message_id(job_id)])


def unlock_all(tx: Transaction) -> list[str]:
    """Unlocks every hand-off after Redis has lost its data, and returns the ids of the jobs with a saved message.

    A hand-off that was under way may have sent a message that Redis then lost.
    """
    tx.run("UPDATE wu_handoffs SET locked_until = 0 WHERE locked_until > 0")
    return pending(tx)


def pending(tx: Transaction) -> list[str]:
    return tx.column("SELECT job_id FROM wu_handoffs")


def mark_announced(tx: Transaction, owner: str, job_ids: list[str]) -> None:
    """Records that a message names these later stages, so that recovery can fail them if Redis loses that message."""
    sql = "UPDATE wu_jobs SET announced = TRUE WHERE id IN :ids AND owner = :owner AND on_canvas AND NOT announced"
    tx.run(sql, ids=job_ids, owner=owner)


def overdue(tx: Transaction) -> list[JobRecord]:
    """Returns the jobs that ended at least a lease ago, and whose hand-off is not complete."""
    stale = tx.now - round(tx.settings.lease_seconds * 1000)
    return records.get_many(
        tx, tx.column("SELECT job_id FROM wu_handoffs WHERE ended <= :stale LIMIT 512", stale=stale)
    )


def _link_later_stages(tx: Transaction, job: JobRecord, later: list[str]) -> None:
    """Links the later stages for erasure now. They hold their inputs already, and after a failure are never sent."""
    for each in takewhile(lambda each: each.draws_on_earlier, records.get_many(tx, later)):
        if each.status == "waiting" and each.owner == job.owner:
            _link_to_origin(tx, job.id, job.group, each)


def _link_to_origin(tx: Transaction, origin: str, group: str | None, job: JobRecord) -> None:
    """Makes a job be erased with its origin. It also joins the origin's group, unless it has its own."""
    texts.link_copy(tx, [origin], job.id)
    if group and not job.group:
        records.update(tx, job, group=group)


def message_id(job_id: str) -> str:
    return f"{job_id} message"
