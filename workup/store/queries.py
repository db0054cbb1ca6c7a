"""Reads jobs and work-ups, from Redis or else the archive. A read's cost does not grow with how many are stored."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workup.store import keys, streams, texts
from workup.store.database import Database
from workup.store.records import JobRecord, WorkupRecord
from workup.store.views import SHOWN_TEXT, show_job, show_workup
from workup.types import Generation, Job, JobRequest, Result, Workup

_DRAWN_ON = ("request", "result", "note", f"note:{texts.SEAL}", "sources")


@dataclass(frozen=True)
class Progress:
    """A job, and its text so far. Text of an earlier epoch has been withdrawn."""

    job: Job
    epoch: int
    reasoning: str
    text: str


@dataclass(frozen=True)
class Upstream:
    """What a stage draws on: a job with its output, or text that a user's task handed over, which has no record."""

    id: str
    record: JobRecord | None
    request: JobRequest | None
    text: str | None
    sources: list[str]
    result: Result | None = None


@dataclass(frozen=True, repr=False)
class _Found:
    record: JobRecord | None
    parts: texts.Parts
    has_text: bool
    place: int | None = None
    streamed: str = ""

    def shown(self) -> Job | None:
        return show_job(self.record, self.parts, self.has_text, self.place) if self.record else None


def sources(db: Database, ids: list[str]) -> list[Upstream]:
    upstream = []
    for each, found in zip(ids, _read(db, ids, _DRAWN_ON), strict=True):
        if stored := found.record:
            asked, output = texts.request(db, stored, found.parts), texts.result(stored, found.parts)
            upstream.append(Upstream(each, stored, asked, output.text if output else None, stored.sources, output))
        else:
            note, earlier = (texts.part(each, found.parts, name) for name in ("note", "sources"))
            upstream.append(Upstream(each, None, None, note, json.loads(earlier or "[]")))
    return upstream


def record(db: Database, job_id: str) -> JobRecord | None:
    return records(db, [job_id])[0]


def records(db: Database, ids: list[str]) -> list[JobRecord | None]:
    return [found.record for found in _read(db, ids, [])]


def successors(db: Database, job: JobRecord) -> Iterator[JobRecord]:
    while job.next and (later := record(db, job.next)):
        yield (job := later)


def request(db: Database, job_id: str) -> JobRequest | None:
    (found,) = _read(db, [job_id], ["request", "metadata"])
    if not (found.record and (asked := texts.request(db, found.record, found.parts))):
        return None
    metadata = json.loads(texts.part(job_id, found.parts, "metadata") or "null")
    return asked.model_copy(update={"group": found.record.group, "metadata": metadata})


def generation(db: Database, job_id: str) -> Generation | None:
    (found,) = _read(db, [job_id], texts.GENERATION)
    return texts.generation(db, found.record, found.parts) if found.record else None


def later_inputs(db: Database, job_id: str) -> dict[str, str]:
    (found,) = _read(db, [job_id], ["later_inputs", f"later_inputs:{texts.SEAL}"])
    return dict(json.loads(texts.part(job_id, found.parts, "later_inputs") or "{}"))


def job(db: Database, job_id: str) -> Job | None:
    return next(iter(jobs(db, [job_id])), None)


def jobs(db: Database, ids: list[str]) -> list[Job]:
    return [shown for found in _read(db, ids, SHOWN_TEXT) if (shown := found.shown())]


def progress(db: Database, job_id: str) -> Progress | None:
    (found,) = _read(db, [job_id], SHOWN_TEXT, streamed=True)
    if not (found.record and (shown := found.shown())):
        return None
    if result := shown.result:
        return Progress(shown, found.record.epoch, result.reasoning_content or "", result.text)
    return Progress(shown, found.record.epoch, *streams.parted(job_id, found.streamed))


def workup_record(db: Database, workup_id: str) -> WorkupRecord | None:
    return next(iter(_workup_records(db, [workup_id])), None)


def workup(db: Database, workup_id: str) -> Workup | None:
    return next(iter(workups(db, [workup_id])), None)


def workups(db: Database, ids: list[str]) -> list[Workup]:
    stored = _workup_records(db, ids)
    found = _read(db, [job_id for each in stored for job_id in each.jobs], SHOWN_TEXT)
    stages = {shown.id: (each.record, shown) for each in found if each.record and (shown := each.shown())}
    return [show_workup(each, [stages[job_id] for job_id in each.jobs if job_id in stages]) for each in stored]


def _workup_records(db: Database, ids: list[str]) -> list[WorkupRecord]:
    pipe = db.redis.pipeline()
    for each in ids:
        pipe.hgetall(keys.WORKUP + each)
    found = dict(zip(ids, pipe.execute(), strict=True))
    if db.archive and (missing := [each for each in ids if not found[each]]):
        found |= {each: filed.fields for each, filed in db.archive.find("workup", missing).items()}
    return [WorkupRecord.model_validate(fields) for fields in found.values() if fields]


def _read(db: Database, ids: list[str], names: Sequence[str], streamed: bool = False) -> list[_Found]:
    """The drain removes a job from Redis only once the archive has it, so in this order none is missed."""
    found, replies = {}, db.run("read", ids=ids, names=names, streamed=streamed)
    for each, (fields, values, has_text, place, so_far) in zip(ids, replies, strict=True):
        if fields or has_text:
            stored = JobRecord.from_pairs(fields) if fields else None
            parts = texts.decrypted(db, each, dict(zip(names, values, strict=True)))
            found[each] = _Found(stored, parts, has_text, place, streams.text_of(db, each, so_far))
    if db.archive and (missing := [each for each in ids if each not in found]):
        for each, filed in db.archive.find("job", missing).items():
            found[each] = _Found(JobRecord.model_validate(filed.fields), filed.text, bool(filed.text))
    return [found.get(each) or _Found(None, {}, False) for each in ids]
