"""Stores new jobs. When `create` returns, Redis has them, and no message is needed for them to run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from redis.exceptions import OutOfMemoryError

from workup.errors import JobError, WorkupError
from workup.store import keys, media, recall, room, texts
from workup.store.database import Database
from workup.store.records import RANKS, JobRecord, Original, as_fields, new_id
from workup.store.views import show_job
from workup.types import Generation, Job, JobRequest, Pin, hash_text, limits

DAY_MS = 86_400_000
UNSENT_MS = 7 * DAY_MS
IDEMPOTENCY_MS = 30 * DAY_MS
# Takes the arguments of `create.lua`, and answers as that does.
Script = Callable[..., Any]


@dataclass
class NewJob:
    request: JobRequest
    id: str = field(default_factory=new_id)
    sources: list[str] = field(default_factory=list)
    # A replay runs the original's generation, whatever the stage file now says.
    generation: Generation | None = None
    original: Original | None = None
    # Jobs whose text this one repeats, so that it is erased with them.
    copied_from: list[str] = field(default_factory=list)
    # As those, but the caller brings the text, so they may have been erased already.
    brought_from: list[str] = field(default_factory=list)
    # With none it runs on its worker's own stage file.
    release: Pin | None = None
    # For a person's output: who wrote it, and unless this is a replay, the job that it replaces.
    amended_by: str | None = None
    amends: str | None = None


@dataclass
class NewWorkup:
    id: str = field(default_factory=new_id)
    # A resumed work-up starts with the jobs that had succeeded.
    earlier_jobs: list[str] = field(default_factory=list)
    resumes: str | None = None
    replay_of: str | None = None
    chain: str | None = None
    # For stages that do not run now. They wait for a resume with the last job, which any job's erasure takes along.
    later_inputs: dict[str, str] = field(default_factory=dict)
    # As in `WorkupRecord`.
    skips_review: bool = False
    unsigned: bool = False
    held_back: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Idempotency:
    # With its caller's name.
    key: str
    body_sha256: str


@dataclass(frozen=True)
class Created:
    # Of the work-up if there is one, else of the job.
    id: str
    # The first job as it was stored. None if an earlier request with the same idempotency key made it.
    first: Job | None


def create(
    db: Database,
    owner: str,
    jobs: list[NewJob],
    workup: NewWorkup | None = None,
    idempotency: Idempotency | None = None,
    on_canvas: bool = False,
    script: Script | None = None,
) -> Created:
    """One job, or the stages of a work-up in order. A `script` stores them in one step with a change of its own."""
    made = workup.id if workup else jobs[0].id
    stored, shelf = [], media.Shelf()
    for place, job in enumerate(jobs):
        sources = [jobs[place - 1].id] if place else job.sources
        successor = jobs[place + 1].id if place + 1 < len(jobs) else None
        links = {"next": successor, "on_canvas": on_canvas, "workup": workup and workup.id}
        links["skips_review"] = workup and workup.skips_review
        stored.append(_job(db, job, owner, sources, shelf, **links))
    stored[-1]["text"] |= texts.sealed(as_fields(later_inputs=workup and workup.later_inputs))
    recall.pin_with_sources(db, [source for job in jobs for source in job.sources])
    recall.pin(db, "job", [origin for job in jobs for origin in job.copied_from + job.brought_from])
    recall.pin(db, "workup", [workup.resumes] if workup and workup.resumes else [])
    no_room = room.refusal(db)
    verdict, *details = _new_work(
        script or partial(db.run, "create"),
        follows=jobs[0].sources if workup else [],
        jobs=[job | {"text": texts.to_store(job["id"], job["text"])} for job in stored],
        workup=workup and _workup(workup, owner, jobs),
        no_room=bool(no_room),
        max_queued=db.settings.max_queued,
        owners_queued=keys.index("jobs", owner, "status", "queued"),
        reserve=limits.reserve(db.settings.max_queued),
        unsent_ms=UNSENT_MS if on_canvas else None,
        idempotency=idempotency
        and {
            "key": keys.IDEMPOTENCY + hash_text(idempotency.key),
            "value": f"{idempotency.body_sha256}:{made}",
            "ms": IDEMPOTENCY_MS,
        },
    )
    if no_room and verdict == "no_room":
        raise no_room
    if verdict == "full":
        raise WorkupError("queue_full", f"The queue holds its limit of {db.settings.max_queued} jobs. Try again soon.")
    if verdict == "erased":
        raise _gone()
    if verdict == "superseded":
        raise WorkupError("stale", "An output of this work-up has been amended. Go on from its `continued_by`.")
    if verdict == "retired":
        raise WorkupError("release_gone", f"The release {details[0]} has just been retired. Name another.")
    if verdict == "known":
        body_sha256, earlier = details[0].split(":")
        if idempotency and body_sha256 != idempotency.body_sha256:
            raise WorkupError("idempotency_conflict", "This Idempotency-Key was used with another request.")
        return Created(earlier, None)
    return Created(made, show_job(JobRecord.from_pairs(details[0]), stored[0]["text"], True, details[1]))


def _job(db: Database, job: NewJob, owner: str, sources: list[str], shelf: media.Shelf, **links: Any) -> dict[str, Any]:
    request, pinned = job.request, _pinned(job)
    submitted = request.model_dump_json(exclude_defaults=True, exclude={"metadata"})
    amendment = job.generation and job.generation.amendment
    stored = {
        "id": job.id,
        "fields": as_fields(
            id=job.id,
            owner=owner,
            stage=request.stage,
            rank=RANKS[request.priority],
            group=request.group,
            webhook=None if links["workup"] else request.webhook,
            submitted_sha256=hash_text(submitted),
            sources=sources,
            original=job.original,
            amends=job.amends,
            amended_by=job.amended_by,
            draws_on_earlier=links["on_canvas"] and not request.has_prompt and request.case is None,
            **links,
            **pinned,
        ),
        "text": as_fields(metadata=request.metadata, reason=amendment and amendment.reason)
        | shelf.detach(job.id, "request", submitted, request.media)
        | texts.of_generation(db, job.id, job.generation, shelf),
        "needs": job.sources + job.copied_from,
        "made_from": sources + job.copied_from + job.brought_from,
        "indexes": keys.indexes("jobs", owner, stage=request.stage, group=request.group, release=pinned.get("release")),
    }
    if request.deadline_seconds:
        return {**stored, "deadline_ms": round(request.deadline_seconds * 1000)}
    return stored


def _workup(workup: NewWorkup, owner: str, jobs: list[NewJob]) -> dict[str, Any]:
    request, pinned = jobs[0].request, _pinned(jobs[-1])
    fields = as_fields(
        id=workup.id,
        owner=owner,
        jobs=workup.earlier_jobs + [job.id for job in jobs],
        group=request.group,
        webhook=request.webhook,
        resumes=workup.resumes,
        replay_of=workup.replay_of,
        chain=workup.chain,
        skips_review=workup.skips_review,
        unsigned=workup.unsigned,
        held_back=workup.held_back,
        **pinned,
    )
    indexes = keys.indexes("workups", owner, group=request.group, release=pinned.get("release"))
    return {"id": workup.id, "fields": fields, "indexes": indexes}


def _pinned(job: NewJob) -> dict[str, str]:
    return {"release": job.release.name, "release_sha256": job.release.sha256} if job.release else {}


def _new_work(script: Script, **arguments: Any) -> Any:
    try:
        return script(new_work=True, **arguments)
    except OutOfMemoryError:
        raise room.redis_full() from None


def put_text(db: Database, text: str, sources: list[str]) -> str:
    """Stores text that a user's task hands to the next stage."""
    note = new_id()
    fields = texts.sealed({"note": text}) | as_fields(sources=sources)
    if not db.run("note", id=note, text=texts.to_store(note, fields), sources=sources, keep_ms=note_ms(db)):
        raise _gone()
    return note


def note_ms(db: Database) -> int | None:
    """How long such text is kept."""
    return db.settings.retention_ms and max(UNSENT_MS, db.settings.retention_ms)


def _gone() -> JobError:
    return JobError("text_gone", "The text that this needs has been erased.")
