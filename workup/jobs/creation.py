"""Stores new jobs. Once the transaction is committed, they will run, whether or not a message is sent for them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from workup.db import Database, Transaction, new_id, texts
from workup.errors import JobError
from workup.jobs import queue, receipts, records
from workup.jobs.media import MediaDeduplicator
from workup.jobs.records import RANKS, JobRecord, ReplayOriginal
from workup.releases import catalog
from workup.types import Generation, JobRequest, ReleasePin, hash_text

# A canvas job is cancelled if its program does not send it within this time.
UNSENT_CANVAS_TTL_MS = 7 * 86_400_000


@dataclass(repr=False)
class NewJob:
    request: JobRequest
    id: str = field(default_factory=new_id)
    sources: list[str] = field(default_factory=list)
    # A replay runs the original's generation, whatever the stage file now says.
    generation: Generation | None = None
    original: ReplayOriginal | None = None
    # Jobs whose text this one repeats. Erasing any of them erases this job too.
    copied_from: list[str] = field(default_factory=list)
    # Like `copied_from`, but the caller supplies the text, so these jobs may have been erased already.
    copied_by_caller_from: list[str] = field(default_factory=list)
    # None selects the default release.
    release: ReleasePin | None = None
    # For an amendment: who wrote it and, unless this is a replay, the job that it replaces.
    amended_by: str | None = None
    amends: str | None = None
    # `turn` and `index` are described in `JobRecord`. The extra parts are a fan-out's `item`, or a replay's `answer`.
    turn: int | None = None
    index: int | None = None
    extra_parts: dict[str, str] = field(default_factory=dict)
    # `serialise` fills in these two.
    parts: dict[str, str] = field(default_factory=dict)
    submitted_sha256: str = ""

    def serialise(self, media: MediaDeduplicator) -> None:
        request, generation = self.request, self.generation
        submitted = request.model_dump_json(exclude_defaults=True, exclude={"metadata"})
        self.submitted_sha256 = hash_text(submitted)
        self.parts = media.detach(self.id, "request", submitted, request.media) | self.extra_parts
        if request.metadata:
            self.parts["metadata"] = json.dumps(request.metadata)
        if generation:
            self.parts |= media.detach(self.id, "generation", generation.model_dump_json(), generation.media)
        if generation and generation.amendment and generation.amendment.reason:
            self.parts["reason"] = generation.amendment.reason


@contextmanager
def insert_transaction(db: Database, jobs: list[NewJob]) -> Iterator[Transaction]:
    """Opens the transaction in which to `insert` these jobs. Large media are stored first, to keep it short."""
    media = MediaDeduplicator()
    for job in jobs:
        job.serialise(media)
    with texts.uploading_large_media(db, {job.id: job.parts for job in jobs}), db.write() as tx:
        yield tx


def submit(tx: Transaction, owner: str, job: NewJob, on_canvas: bool = False) -> JobRecord:
    """Stores a job that belongs to no work-up. A canvas job stays `waiting` until its program sends it."""
    queue.require_capacity(tx, owner)
    request, release_id = job.request, catalog.id_for_new_work(tx, job.release)
    draws_on_earlier = on_canvas and not request.has_prompt and request.case is None
    columns = {"webhook": request.webhook, "on_canvas": on_canvas, "draws_on_earlier": draws_on_earlier}
    return insert(tx, owner, job, release_id, deadline_in(tx, request.deadline_seconds), on_canvas, **columns)


def insert(
    tx: Transaction,
    owner: str,
    job: NewJob,
    release_id: int | None,
    deadline: int | None,
    waiting: bool = False,
    **columns: Any,
) -> JobRecord:
    """Stores a job with its text, and queues it unless `waiting` is set."""
    if not job.parts:
        job.serialise(MediaDeduplicator())
    require_not_erased(tx, job.sources + job.copied_from)
    request, rank = job.request, RANKS[job.request.priority]
    if waiting:
        state = {"status": "waiting", "give_up_at": tx.now + UNSENT_CANVAS_TTL_MS}
    else:
        state = {**queue.enqueue(tx, rank, owner), "queued": tx.now, "give_up_at": deadline}
    given = {"sources": job.sources or None, "amends": job.amends, **columns}
    private = {"submitted_sha256": job.submitted_sha256, "original": job.original}
    given |= receipts.encrypted_columns(job.id, private, texts.create_key(tx, receipts.key_id(job.id)))
    tx.append(
        "wu_jobs",
        id=job.id,
        owner=owner,
        stage=request.stage,
        rank=rank,
        group=request.group,
        release_id=release_id,
        created=tx.now,
        deadline=deadline,
        amended_by=job.amended_by,
        turn=job.turn,
        index=job.index,
        **state,
        **given,
    )
    texts.put(tx, job.id, job.parts)
    texts.expire_in(tx, "job", job.id, None)
    texts.link_copy(tx, job.sources + job.copied_from + job.copied_by_caller_from, job.id)
    record = records.get(tx, job.id)
    assert record
    return record


def deadline_in(tx: Transaction, seconds: float | None) -> int | None:
    return tx.now + round(seconds * 1000) if seconds else None


def require_not_erased(tx: Transaction, job_ids: list[str]) -> None:
    if job_ids and tx.value("SELECT 1 FROM wu_jobs WHERE id IN :ids AND text_state = 'erased'", ids=job_ids):
        raise JobError("text_gone", "The text that this needs has been erased.")
