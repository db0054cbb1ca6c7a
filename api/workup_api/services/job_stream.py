"""Follows jobs as they run. A job's pieces of text and of reasoning since its last reset join to its result's."""

import hmac
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from workup.broker import live_text
from workup.db import Transaction, texts
from workup.jobs import JobRecord, records, views
from workup.types import ENDED, Job, Status
from workup.workflows import records as workup_records
from workup_api.services import lookup
from workup_api.services.state import service

TAG_LENGTH = 8


@dataclass
class Mark:
    """How much of one job a reader has been told."""

    # The start of the job's id. A step of a work-up may get another job.
    tag: str = ""
    # Of the reasoning, and then of the text.
    characters: int = 0
    # Of those characters, keyed so that it gives none away. A job that starts again may write other text.
    digest: str = ""
    status: Status | None = None
    # Those characters themselves, unless they were all told on an earlier connection.
    told: str = field(default="", repr=False)


@dataclass(frozen=True, repr=False)
class Change:
    kind: Literal["state", "reasoning", "text", "reset"]
    job: Job
    text: str = ""


def follow_jobs(ids: list[str], marks: list[Mark], seconds: float) -> Iterator[Change | None]:
    """What has happened since `marks`, one for each job, which are kept up to date with each change that is yielded.

    None comes after each look, about once a second at least. It stops when every job's end has been told, time is up
    or the client has gone. The caller holds a place among the waiters.
    """
    return _follow(ids, lambda tx: records.get_many(tx, ids), marks, seconds)


def follow_workup(workup_id: str, marks: list[Mark], seconds: float) -> Iterator[Change | None]:
    """The same for a work-up's steps. The next one is created as the last ends, so none is missed."""
    return _follow([workup_id], lambda tx: workup_records.get_many(tx, [workup_id])[0].steps, marks, seconds)


def all_told(marks: list[Mark]) -> bool:
    return bool(marks) and all(mark.status in ENDED for mark in marks)


def _follow(
    topics: list[str], read: Callable[[Transaction], list[JobRecord]], marks: list[Mark], seconds: float
) -> Iterator[Change | None]:
    here = service()
    for _ in here.waiters.moments(topics, seconds, text=True):
        with here.db.read() as tx:
            jobs = read(tx)
            marks += [Mark() for _ in jobs[len(marks) :]]
            untold = [(job, mark) for job, mark in zip(jobs, marks, strict=False) if not _is_told(job, mark)]
            shown = views.show(tx, [job for job, _ in untold])
            keys = texts.data_keys(tx, [job.id for job, _ in untold])
        # A mark beyond the last step is kept if it has text, which the step's next job will reset.
        marks[len(jobs) :] = [Mark("0" * TAG_LENGTH, each.characters, "", "cancelled") for each in marks[len(jobs) :]]
        for (record, mark), job in zip(untold, shown, strict=True):
            key = keys.get(job.id, b"")
            if job.result:
                reasoning, text = job.result.reasoning_content or "", job.result.text
            else:
                so_far = live_text.read(here.broker, record, key) if key and job.status == "running" else ""
                reasoning, text = live_text.parted(job.id, so_far)
            (lookup.note_read if reasoning or text else lookup.note_shown)([job])
            yield from _changes(job, reasoning + text, len(reasoning), key, mark)
        if all_told(marks):
            return
        yield None


def _is_told(job: JobRecord, mark: Mark) -> bool:
    return mark.status in ENDED and mark.tag == job.id[:TAG_LENGTH]


def _changes(job: Job, text: str, thought: int, key: bytes, mark: Mark) -> Iterator[Change]:
    """The first `thought` characters of the text are the reasoning."""

    def digest(length: int) -> str:
        return hmac.digest(key, f"told {text[:length]}".encode(), "sha256")[:6].hex()

    if mark.tag != (tag := job.id[:TAG_LENGTH]):
        was_told, mark.tag, mark.characters, mark.status = mark.characters, tag, 0, None
        if was_told:
            yield Change("reset", job)
    if not job.ended and job.status != mark.status:
        mark.status = job.status
        yield Change("state", job)
    if len(text) < mark.characters and not job.ended and (not mark.told or mark.told.startswith(text)):
        # It has started again, or Redis has lost its text. It has still to catch up with this reader.
        return
    if mark.characters and digest(mark.characters) != mark.digest:
        mark.characters = 0
        yield Change("reset", job)
    for kind, end in (("reasoning", thought), ("text", len(text))):
        if piece := text[mark.characters : end]:
            mark.characters, mark.digest, mark.told = end, digest(end), text[:end]
            yield Change("reasoning" if kind == "reasoning" else "text", job, piece)
    if job.ended:
        # Only whether it had text still matters, and the ids of a long interview's events must fit in a header.
        mark.status, mark.characters, mark.digest, mark.told = job.status, min(1, mark.characters), "", ""
        yield Change("state", job)
