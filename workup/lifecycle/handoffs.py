"""A canvas job's Celery message, which is saved until the task that follows the job has been sent.

The message may hold the arguments of the user's own tasks, so it is encrypted as text is.
"""

import json
from itertools import takewhile
from typing import Any

from workup.db import Transaction, texts
from workup.jobs import JobRecord, endings, notes, parts, queue, records
from workup.lifecycle import completion, erasure

_NOT_A_REFERENCE = (
    "The task before this stage returned something other than a reference to this key's own work. "
    "Return canvas.put(text)."
)


def attach(
    tx: Transaction, job: JobRecord, message: dict[str, Any], delivery: str | None, sources: list[str], later: list[str]
) -> None:
    """A canvas is sending this job, so it is queued. `later` are the stages that the message says will follow."""
    if job.status != "waiting" or not job.on_canvas:
        return
    texts.put(tx, message_id(job.id), {"message": json.dumps(message)})
    tx.insert("wu_handoffs", job_id=job.id)
    found = notes.referents(tx, job.owner, sources)
    for source in found or ():
        _follow(tx, source.id, source.group, job)
        # A note cannot be named for erasure, so it goes with the job that took it.
        if not source.is_job:
            texts.link(tx, [job.id], source.id)
    announce(tx, job.owner, later)
    _link_later(tx, job, later)
    queued = {**queue.join(tx, job.rank, job.owner), "queued": tx.now, "give_up_at": job.deadline}
    records.change(tx, job, **queued, delivery=delivery, sources=sources if found else [])
    if found is None:
        completion.finish(tx, job.id, endings.failed("invalid_reference", _NOT_A_REFERENCE))
    elif any(source.is_erased for source in found or ()):
        completion.finish(tx, job.id, endings.failed("text_gone", "The text that this stage draws on has gone."))
        erasure.erase_some(tx, [job.id], set(), job.owner)


def message_of(tx: Transaction, job_id: str) -> dict[str, Any] | None:
    """As arguments for `send_task`. None once the job has been handed on."""
    its_id = message_id(job_id)
    found: dict[str, Any] | None = json.loads(
        parts.unhashed(job_id, texts.get(tx, [its_id], ["message"])[its_id], "message") or "null"
    )
    return found


def begin(tx: Transaction, job_id: str, is_copy: bool) -> int | None:
    """A lock for `complete`, if this delivery of an ended job is the one to send what follows it.

    A job can have several messages. One that a program sends anew, for a job that was handed on, needs no lock.
    """
    if (locked_until := tx.value("SELECT locked_until FROM wu_handoffs WHERE job_id = :id", id=job_id)) is None:
        return None if is_copy else tx.now
    if locked_until > tx.now:
        return None
    until = tx.now + round(tx.settings.lease_seconds * 500)
    tx.run("UPDATE wu_handoffs SET locked_until = :until WHERE job_id = :id", until=until, id=job_id)
    return until


def complete(tx: Transaction, job_id: str, lock: int) -> None:
    """Celery has sent whatever follows the job. If the lock was lost meanwhile, another delivery sends it again."""
    if tx.value("SELECT 1 FROM wu_handoffs WHERE job_id = :id AND locked_until = :lock", id=job_id, lock=lock):
        discard(tx, job_id)


def discard(tx: Transaction, job_id: str) -> None:
    tx.run("DELETE FROM wu_handoffs WHERE job_id = :id", id=job_id)
    texts.destroy(tx, [message_id(job_id)])


def reopen_all(tx: Transaction) -> list[str]:
    """Redis has lost its data, perhaps with what a hand-off had just sent. Returns the jobs that have a message."""
    tx.run("UPDATE wu_handoffs SET locked_until = 0 WHERE locked_until > 0")
    return pending(tx)


def pending(tx: Transaction) -> list[str]:
    return tx.column("SELECT job_id FROM wu_handoffs")


def announce(tx: Transaction, owner: str, job_ids: list[str]) -> None:
    """A message that is being sent names these stages, so they are lost if Redis loses it."""
    sql = "UPDATE wu_jobs SET announced = TRUE WHERE id IN :ids AND owner = :owner AND on_canvas AND NOT announced"
    tx.run(sql, ids=job_ids, owner=owner)


def overdue(tx: Transaction) -> list[JobRecord]:
    """The jobs that ended more than a lease ago, and have not been handed on."""
    stale = tx.now - round(tx.settings.lease_seconds * 1000)
    return records.get_many(
        tx, tx.column("SELECT job_id FROM wu_handoffs WHERE ended <= :stale LIMIT 512", stale=stale)
    )


def _link_later(tx: Transaction, job: JobRecord, later: list[str]) -> None:
    """They are linked now, since a failure may keep them from ever being sent, with the inputs that they hold."""
    for each in takewhile(lambda each: each.draws_on_earlier, records.get_many(tx, later)):
        if each.status == "waiting" and each.owner == job.owner:
            _follow(tx, job.id, job.group, each)


def _follow(tx: Transaction, origin: str, group: str | None, job: JobRecord) -> None:
    """What follows a job is erased with it, and is in its group too unless it names its own."""
    texts.link(tx, [origin], job.id)
    if group and not job.group:
        records.change(tx, job, group=group)


def message_id(job_id: str) -> str:
    return f"{job_id} message"
