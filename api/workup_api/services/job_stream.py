"""Follows running jobs. The pieces of text and reasoning since a job's last reset join to equal its result."""

import hmac
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from workup.broker import live_text
from workup.db import Transaction, texts
from workup.jobs import JobRecord, records, views
from workup.types import ENDED_STATUSES, Job, JobStatus
from workup.workflows import records as workup_records
from workup_api.services import lookup
from workup_api.services.state import service

TAG_LENGTH = 8


@dataclass
class StreamPosition:
    """How much of one job's output and status has been sent to a client."""

    # The start of the job's id. A work-up's step gets a new job after an amendment or a resume.
    tag: str = ""
    # The number of characters sent, counting the reasoning first and then the text.
    characters: int = 0
    # An HMAC of those characters, which reveals none of them. It detects a restarted job that writes different text.
    digest: str = ""
    status: JobStatus | None = None
    # The characters themselves, unless they were all sent on an earlier connection.
    sent_text: str = field(default="", repr=False)


@dataclass(frozen=True, repr=False)
class JobChange:
    kind: Literal["state", "reasoning", "text", "reset"]
    job: Job
    text: str = ""


def follow_jobs(ids: list[str], positions: list[StreamPosition], seconds: float) -> Iterator[JobChange | None]:
    """Yields the changes since `positions`, and keeps those up to date. There is one position for each job.

    It yields None after each check, at least about once a second. It stops when every job's end has been sent, the time
    is up or the client disconnects. The caller must be inside `Waiters.admit`.
    """
    return _follow(ids, lambda tx: records.get_many(tx, ids), positions, seconds)


def follow_workup(workup_id: str, positions: list[StreamPosition], seconds: float) -> Iterator[JobChange | None]:
    """Like `follow_jobs`, for a work-up. Each job is created as the previous one ends, so none is missed."""
    return _follow([workup_id], lambda tx: workup_records.get_many(tx, [workup_id])[0].steps, positions, seconds)


def all_ends_sent(positions: list[StreamPosition]) -> bool:
    return bool(positions) and all(position.status in ENDED_STATUSES for position in positions)


def _follow(
    topics: list[str], read: Callable[[Transaction], list[JobRecord]], positions: list[StreamPosition], seconds: float
) -> Iterator[JobChange | None]:
    api = service()
    for _ in api.waiters.wakeups(topics, seconds, text=True):
        with api.db.read() as tx:
            jobs = read(tx)
            positions += [StreamPosition() for _ in jobs[len(positions) :]]
            pending = [
                (job, position)
                for job, position in zip(jobs, positions, strict=False)
                if not _is_end_sent(job, position)
            ]
            shown = views.show(tx, [job for job, _ in pending])
            keys = texts.data_keys(tx, [job.id for job, _ in pending])
        # A position beyond the last step keeps its character count, so that the step's next job sends a reset.
        positions[len(jobs) :] = [
            StreamPosition("0" * TAG_LENGTH, each.characters, "", "cancelled") for each in positions[len(jobs) :]
        ]
        for (record, position), job in zip(pending, shown, strict=True):
            key = keys.get(job.id, b"")
            if job.result:
                reasoning, text = job.result.reasoning_content or "", job.result.text
            else:
                so_far = live_text.read(api.broker, record, key) if key and job.status == "running" else ""
                reasoning, text = live_text.split_reasoning(job.id, so_far)
            (lookup.log_read if reasoning or text else lookup.log_jobs_shown)([job])
            yield from _changes(job, reasoning + text, len(reasoning), key, position)
        if all_ends_sent(positions):
            return
        yield None


def _is_end_sent(job: JobRecord, position: StreamPosition) -> bool:
    return position.status in ENDED_STATUSES and position.tag == job.id[:TAG_LENGTH]


def _changes(job: Job, text: str, reasoning_length: int, key: bytes, position: StreamPosition) -> Iterator[JobChange]:
    """`text` is the reasoning followed by the output."""

    def digest(length: int) -> str:
        return hmac.digest(key, f"told {text[:length]}".encode(), "sha256")[:6].hex()

    if position.tag != (tag := job.id[:TAG_LENGTH]):
        had_text, position.tag, position.characters, position.status = position.characters, tag, 0, None
        if had_text:
            yield JobChange("reset", job)
    if not job.ended and job.status != position.status:
        position.status = job.status
        yield JobChange("state", job)
    if (
        len(text) < position.characters
        and not job.ended
        and (not position.sent_text or position.sent_text.startswith(text))
    ):
        # The job has restarted, or Redis has lost its text, and it has not yet caught up with this client.
        return
    if position.characters and digest(position.characters) != position.digest:
        position.characters = 0
        yield JobChange("reset", job)
    for kind, end in (("reasoning", reasoning_length), ("text", len(text))):
        if piece := text[position.characters : end]:
            position.characters, position.digest, position.sent_text = end, digest(end), text[:end]
            yield JobChange("reasoning" if kind == "reasoning" else "text", job, piece)
    if job.ended:
        # Only whether it had text still matters. Dropping the rest keeps a long interview's event ids within a header.
        position.status, position.characters = job.status, min(1, position.characters)
        position.digest = position.sent_text = ""
        yield JobChange("state", job)
