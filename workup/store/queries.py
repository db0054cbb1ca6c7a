"""Reads jobs and work-ups. The cost of a read does not grow with how many are stored."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from workup.store import keys
from workup.store.database import Database
from workup.store.records import SHOWN_TEXT, JobRecord, WorkupRecord, show_job, show_workup
from workup.types import Generation, Job, JobRequest, Page, Status, Workup

# A filter that few items pass gives a short page and a cursor, not a slow answer.
_MOST_EXAMINED = 1_000
Shown = TypeVar("Shown", Job, Workup)


@dataclass(frozen=True)
class Progress:
    """A job, and its text so far. Text of an earlier epoch has been withdrawn."""

    job: Job
    epoch: int
    text: str


@dataclass(frozen=True)
class Upstream:
    """What a stage draws on: a job with its output, or text that a user's task handed over, which has no record."""

    id: str
    record: JobRecord | None
    request: JobRequest | None
    text: str | None
    sources: list[str]


def sources(db: Database, ids: list[str]) -> list[Upstream]:
    pipe = db.redis.pipeline(transaction=False)
    for each in ids:
        pipe.hgetall(keys.JOB + each).hmget(keys.TEXT + each, "request", "result", "note", "sources")
    replies, found = iter(pipe.execute()), []
    for each, fields, (asked, result, note, behind) in zip(ids, replies, replies, strict=True):
        if fields:
            stored, output = JobRecord.model_validate(fields), json.loads(result)["text"] if result else None
            request = asked and JobRequest.model_validate_json(asked)
            found.append(Upstream(each, stored, request, output, stored.sources))
        else:
            found.append(Upstream(each, None, None, note, json.loads(behind or "[]")))
    return found


def record(db: Database, job_id: str) -> JobRecord | None:
    fields = db.redis.hgetall(keys.JOB + job_id)
    return JobRecord.model_validate(fields) if fields else None


def successors(db: Database, job: JobRecord) -> Iterator[JobRecord]:
    while job.next and (later := record(db, job.next)):
        yield (job := later)


def request(db: Database, job_id: str) -> JobRequest | None:
    text, metadata = db.redis.hmget(keys.TEXT + job_id, "request", "metadata")
    if not text:
        return None
    return JobRequest.model_validate({**json.loads(text), "metadata": metadata and json.loads(metadata)})


def generation(db: Database, job_id: str) -> Generation | None:
    text = db.redis.hget(keys.TEXT + job_id, "generation")
    return Generation.model_validate_json(text) if text else None


def job(db: Database, job_id: str) -> Job | None:
    return next((shown for _, shown in _jobs(db, [job_id])), None)


def progress(db: Database, job_id: str) -> Progress | None:
    # The text is read first: an epoch that is newer than its text is caught by the second look at the epoch.
    while True:
        epoch, streamed = db.redis.pipeline().hget(keys.JOB + job_id, "epoch").get(keys.STREAM + job_id).execute()
        found = _jobs(db, [job_id])
        if not found:
            return None
        stored, shown = found[0]
        if stored.ended:
            return Progress(shown, stored.epoch, shown.result.text if shown.result else "")
        if stored.epoch == int(epoch or 0):
            return Progress(shown, stored.epoch, streamed or "")


def workup_record(db: Database, workup_id: str) -> WorkupRecord | None:
    fields = db.redis.hgetall(keys.WORKUP + workup_id)
    return WorkupRecord.model_validate(fields) if fields else None


def workup(db: Database, workup_id: str) -> Workup | None:
    stored = workup_record(db, workup_id)
    return show_workup(stored, _jobs(db, stored.jobs)) if stored else None


def later_inputs(db: Database, job_id: str) -> dict[str, str]:
    return dict(json.loads(db.redis.hget(keys.TEXT + job_id, "later_inputs") or "{}"))


def group_jobs(db: Database, owner: str | None, group: str) -> list[str]:
    return list(db.redis.zrange(keys.index("jobs", owner, "group", group), 0, -1))


def list_jobs(db: Database, owner: str | None, cursor: int | None, limit: int, **filters: str | None) -> Page[Job]:
    """Newest first, by `status`, `stage` and `group`. No owner is everyone."""
    wanted = {facet: value for facet, value in filters.items() if value}
    indexes = [keys.index("jobs", owner, *facet) for facet in wanted.items() or [("all", "")]]

    def load(ids: list[str]) -> list[Job]:
        return [shown for _, shown in _jobs(db, ids) if all(getattr(shown, f) == v for f, v in wanted.items())]

    smallest = indexes[0] if len(indexes) == 1 else min(indexes, key=db.redis.zcard)
    items, cursor = _page(db, smallest, cursor, limit, load)
    return Page[Job](items=items, next_cursor=cursor)


def list_workups(
    db: Database, owner: str | None, cursor: int | None, limit: int, status: Status | None, group: str | None
) -> Page[Workup]:
    def load(ids: list[str]) -> list[Workup]:
        return [shown for each in ids if (shown := workup(db, each)) and status in (None, shown.status)]

    index = keys.index("workups", owner, "group", group) if group else keys.index("workups", owner)
    items, cursor = _page(db, index, cursor, limit, load)
    return Page[Workup](items=items, next_cursor=cursor)


def _page(
    db: Database, index: str, cursor: int | None, limit: int, load: Callable[[list[str]], list[Shown]]
) -> tuple[list[Shown], int | None]:
    items: list[Shown] = []
    for _ in range(max(1, _MOST_EXAMINED // limit)):
        newest = "+inf" if cursor is None else f"({cursor}"
        found = db.redis.zrevrangebyscore(index, newest, "-inf", 0, limit + 1, withscores=True)
        places = dict(found[:limit])
        items += load(list(places))
        if len(items) > limit:
            return items[:limit], int(places[items[limit - 1].id])
        cursor = int(found[limit - 1][1]) if len(found) > limit else None
        if cursor is None or len(items) == limit:
            break
    return items, cursor


def _jobs(db: Database, ids: list[str]) -> list[tuple[JobRecord, Job]]:
    """One consistent view of several jobs."""
    pipe = db.redis.pipeline()
    for each in ids:
        pipe.hgetall(keys.JOB + each).hmget(keys.TEXT + each, SHOWN_TEXT)
        pipe.exists(keys.TEXT + each).zrank(keys.QUEUED, each)
    replies = iter(pipe.execute())
    found = []
    for fields, text, has_text, place in zip(replies, replies, replies, replies, strict=True):
        if fields:
            stored = JobRecord.model_validate(fields)
            found.append((stored, show_job(stored, dict(zip(SHOWN_TEXT, text, strict=True)), has_text, place)))
    return found
