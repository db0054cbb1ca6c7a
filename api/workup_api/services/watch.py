"""Follows jobs as they run. A job's pieces of text and of reasoning since its last reset join to its result's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from workup.errors import WorkupError
from workup.store import queries
from workup.types import ENDED, Job, Status
from workup_api.services import lookup
from workup_api.services.state import service


@dataclass
class Mark:
    """How much of one job a reader has been told."""

    epoch: int = 0
    # Of the reasoning, and then of the text.
    characters: int = 0
    status: Status | None = None


@dataclass(frozen=True, repr=False)
class Change:
    kind: Literal["state", "reasoning", "text", "reset"]
    job: Job
    text: str = ""


def follow(marks: dict[str, Mark], seconds: float) -> Iterator[Change | None]:
    """What has happened since `marks`, which are by job id and are kept up to date with each change that is yielded.

    None comes after each look, about once a second at least. It stops when every job's end has been told, time is up
    or the client has gone. The caller holds a place among the waiters.
    """
    here = service()
    for _ in here.waiters.moments(list(marks), seconds, text=True):
        untold = [job_id for job_id, mark in marks.items() if mark.status not in ENDED]
        # The last stage is read first, so that none is seen to have begun before the one ahead of it has ended.
        for progress in [queries.progress(here.db, job_id) for job_id in untold[::-1]][::-1]:
            if progress is None:
                raise WorkupError("not_found", "The job is no longer stored.")
            (lookup.note_read if progress.reasoning or progress.text else lookup.note_shown)([progress.job])
            yield from _changes(progress, marks[progress.job.id])
        if all_told(marks):
            return
        yield None


def all_told(marks: dict[str, Mark]) -> bool:
    return all(mark.status in ENDED for mark in marks.values())


def _changes(progress: queries.Progress, mark: Mark) -> Iterator[Change]:
    job, thought, text = progress.job, len(progress.reasoning), progress.reasoning + progress.text
    if not job.ended and job.status != mark.status:
        mark.status = job.status
        yield Change("state", job)
    # Erasure and expiry take the text away without a new epoch.
    withdrawn = mark.characters and (progress.epoch != mark.epoch or len(text) < mark.characters)
    mark.epoch = progress.epoch
    if withdrawn:
        mark.characters = 0
        yield Change("reset", job)
    if piece := text[mark.characters : thought]:
        mark.characters = thought
        yield Change("reasoning", job, piece)
    if piece := text[mark.characters :]:
        mark.characters = len(text)
        yield Change("text", job, piece)
    if job.ended:
        mark.status = job.status
        yield Change("state", job)
