"""Reads jobs and work-ups. The cost of a read does not grow with how many are stored."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from workup.store import keys, texts
from workup.store.database import Database
from workup.store.records import JobRecord, WorkupRecord
from workup.store.views import SHOWN_TEXT, show_job, show_workup
from workup.types import Generation, Job, JobRequest, Page, Status, Workup

# A filter that few items pass gives a short page and a cursor, not a slow answer.
_MOST_EXAMINED = 1_000
_DRAWN_ON = ("request", "result", "note", f"note:{texts.SEAL}", "sources")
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
    found = []
    for each, (stored, text) in zip(ids, _with_text(db, ids, *_DRAWN_ON), strict=True):
        if stored:
            asked, output = texts.request(stored, text["request"]), texts.result(stored, text["result"])
            found.append(Upstream(each, stored, asked, output.text if output else None, stored.sources))
        else:
            note = texts.unsealed(each, text, "note")
            found.append(Upstream(each, None, None, note, json.loads(text["sources"] or "[]")))
    return found


def record(db: Database, job_id: str) -> JobRecord | None:
    fields = db.redis.hgetall(keys.JOB + job_id)
    return JobRecord.model_validate(fields) if fields else None


def successors(db: Database, job: JobRecord) -> Iterator[JobRecord]:
    while job.next and (later := record(db, job.next)):
        yield (job := later)


def request(db: Database, job_id: str) -> JobRequest | None:
    ((stored, text),) = _with_text(db, [job_id], "request", "metadata")
    if not (stored and (asked := texts.request(stored, text["request"]))):
        return None
    return asked.model_copy(update={"group": stored.group, "metadata": json.loads(text["metadata"] or "null")})


def generation(db: Database, job_id: str) -> Generation | None:
    ((stored, text),) = _with_text(db, [job_id], "generation")
    return texts.generation(stored, text["generation"]) if stored else None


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
    ((_, text),) = _with_text(db, [job_id], "later_inputs", f"later_inputs:{texts.SEAL}")
    return dict(json.loads(texts.unsealed(job_id, text, "later_inputs") or "{}"))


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


def _with_text(db: Database, ids: list[str], *names: str) -> list[tuple[JobRecord | None, texts.Stored]]:
    pipe = db.redis.pipeline()
    for each in ids:
        pipe.hgetall(keys.JOB + each).hmget(keys.TEXT + each, names)
    replies = iter(pipe.execute())
    return [
        (JobRecord.model_validate(fields) if fields else None, dict(zip(names, text, strict=True)))
        for fields, text in zip(replies, replies, strict=True)
    ]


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
