"""Imports jobs and notes with their text, and puts what had not ended back in the queue."""

import json
from contextlib import suppress

from workup.broker.references import NOT_A_REFERENCE
from workup.db import Transaction, blobs, texts
from workup.jobs import DEFAULT_OWNER, FRONT_RANK, endings, idempotency, queue, receipts, records
from workup.jobs.creation import UNSENT_CANVAS_TTL_MS
from workup.jobs.records import TextState
from workup.lifecycle import handoffs
from workup.maintenance.importer import decisions, logs, old_redis_keys
from workup.maintenance.importer.old_records import OldJob, OldText
from workup.maintenance.importer.old_store import OldStore
from workup.maintenance.importer.releases import ImportedReleases

_NOT_COLUMNS = {"release", "release_sha256", "message", "erased", "erasure", "signatures", "review"}
_PROMPTS = {"case", "prompt", "messages", "prompt_token_ids", "prompt_embeds"}
_UNFINISHED_JOBS = """
    SELECT id, owner, rank, status, attempts FROM wu_jobs j
    WHERE status IN ('queued', 'running')
       OR status = 'waiting' AND EXISTS (SELECT 1 FROM wu_steps WHERE job_id = j.id AND is_current)
    ORDER BY coalesce(queued, created), seq"""
_REPLACED_MESSAGE = "An upgrade replaced this job. Its work-up creates a new job for this stage when the stage can run."


def insert(tx: Transaction, job: OldJob, text: OldText, releases: ImportedReleases) -> TextState:
    """Stores an old job and its text, and returns the text's state. The caller sets the text's expiry."""
    state: TextState = "erased" if job.erased else "kept" if text.parts else "expired"
    columns = job.model_dump(exclude=_NOT_COLUMNS, exclude_none=True) | {
        "release_id": releases.id_of(job.release, job.release_sha256),
        "text_state": state,
        "reviewed": job.reviewed or bool(job.signatures),
        "in_dataset": job.review == "accepted" and state == "kept" and not job.superseded_by,
    }
    if job.on_canvas and state == "kept":
        with suppress(ValueError):
            columns["draws_on_earlier"] = _PROMPTS.isdisjoint(request_fields(text.parts.get("request", "")))
    if not job.ended:
        columns["give_up_at"] = (
            tx.now + UNSENT_CANVAS_TTL_MS if job.on_canvas and job.status == "waiting" else job.deadline
        )
    tx.insert("wu_jobs", **columns)
    if state == "kept":
        parts = {name: part for name, part in text.parts.items() if name != "later_inputs"}
        texts.put(tx, job.id, parts, texts.create_key(tx, job.id))
    # If Redis was lost, the archive may lack the latest links to the jobs that it holds.
    origins = [*json.loads(job.sources or "[]"), *([json.loads(job.original)["id"]] if job.original else [])]
    texts.link_copy(tx, [each for each in origins if each != NOT_A_REFERENCE], job.id)
    if job.message:
        texts.put(tx, handoffs.message_id(job.id), {"message": job.message})
        tx.insert("wu_handoffs", job_id=job.id, ended=job.finished)
    return state


def request_fields(request: str) -> dict[str, object]:
    """Parses a stored request, leaving its media as references. Raises `ValueError` if it was altered."""
    return dict(json.loads(request.replace("\x02", '"')))


def import_remaining(tx: Transaction, old: OldStore, releases: ImportedReleases) -> None:
    """Imports the jobs that belong to no imported work-up."""
    for ids in logs.batches(old.job_ids()):
        new = set(ids) - set(tx.column("SELECT id FROM wu_jobs WHERE id IN :ids", ids=ids))
        for job in decisions.apply(tx, list(filter(None, map(old.job, new)))):
            text = old.text(job.id)
            if insert(tx, job, text, releases) == "kept":
                expire_at(tx, "job", job.id, text.expires)


def import_notes(tx: Transaction, old: OldStore) -> None:
    """Imports canvas notes, which were texts with no job.

    Canvas programs had no key, so the default owner gets them.
    """
    known = "SELECT id FROM wu_jobs WHERE id IN :ids UNION ALL SELECT id FROM wu_notes WHERE id IN :ids"
    for ids in logs.batches(old.ids(old_redis_keys.TEXT)):
        for note in set(ids) - set(tx.column(known, ids=ids)):
            if "note" in (parts := (text := old.text(note)).parts):
                sources = [] if parts.get("sources") == texts.ALTERED else json.loads(parts.get("sources", "[]"))
                tx.insert("wu_notes", id=note, owner=DEFAULT_OWNER, group=parts.get("group"), sources=sources)
                texts.put(tx, note, {"note": parts["note"]})
                expire_at(tx, "note", note, text.expires)


def import_links(tx: Transaction, old: OldStore) -> None:
    for batch in logs.batches(old.copies()):
        sql = "INSERT INTO wu_copies VALUES (:origin, :copy) ON CONFLICT DO NOTHING"
        tx.run_many(sql, ({"origin": origin, "copy": copy} for origin, copy in batch))
    # A canvas's later stages were linked when a message named them.
    linked = "id IN (SELECT copy FROM wu_copies)"
    tx.run(f"UPDATE wu_jobs SET announced = TRUE WHERE status = 'waiting' AND on_canvas AND {linked}")


def import_choices(tx: Transaction, old: OldStore) -> None:
    blobs.claim(tx, [blobs.put(tx, listed.encode()) for listed in old.hash(old_redis_keys.CHOICES).values()])


def import_idempotency_keys(tx: Transaction, old: OldStore) -> None:
    sql = "INSERT INTO wu_idempotency VALUES (:key, :body, :id, :due) ON CONFLICT DO NOTHING"
    for key in old.ids(old_redis_keys.IDEMPOTENCY):
        value, left = (
            old.redis.pipeline(transaction=False)
            .get(old_redis_keys.IDEMPOTENCY + key)
            .pttl(old_redis_keys.IDEMPOTENCY + key)
            .execute()
        )
        if value:
            body, _, made = value.partition(":")
            made = tx.value("SELECT workup_id FROM wu_aliases WHERE id = :id", id=made) or made
            body = idempotency.body_hmac(receipts.get_or_create_key(tx, made), body)
            tx.run(sql, key=key, body=body, id=made, due=tx.now + left)


def requeue(tx: Transaction) -> None:
    """Queues unfinished jobs in their order of arrival.

    A running job goes to the front, and is not charged an attempt.
    """
    for row in tx.rows(_UNFINISHED_JOBS):
        queue_columns = queue.enqueue(tx, FRONT_RANK if row["attempts"] else row["rank"], row["owner"])
        tx.update("wu_jobs", row["id"], **queue_columns, attempts=row["attempts"] - (row["status"] == "running"))
    tx.run("UPDATE wu_jobs SET queued = :now WHERE status = 'queued' AND queued IS NULL", now=tx.now)
    # Earlier versions created a work-up's later jobs in advance. Their inputs are now in the work-up's own text.
    for job_id in tx.column("SELECT id FROM wu_jobs WHERE status = 'waiting' AND NOT on_canvas ORDER BY seq"):
        (record,) = records.get_many(tx, [job_id])
        endings.end(tx, record, endings.cancelled("replaced", _REPLACED_MESSAGE))


def expire_at(tx: Transaction, kind: str, record_id: str, due: int | None) -> None:
    if due is not None:
        texts.expire_in(tx, kind, record_id, due - tx.now)
