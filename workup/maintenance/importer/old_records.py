"""A job and a work-up as formats 1 and 2 stored them. Times are in milliseconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Json

from workup.types import ENDED_STATUSES, HoldReason, JobStatus, Signature

# The error code of the jobs that followed one that was held.
HELD_ERROR_CODE = "held_for_review"


class OldJob(BaseModel):
    """A job of format 1 or 2. JSON fields that the import only copies are left unparsed."""

    id: str
    seq: int
    owner: str
    stage: str
    status: JobStatus
    rank: int
    group: str | None = None
    webhook: str | None = None
    release: str | None = None
    release_sha256: str | None = None
    submitted_sha256: str
    workup: str | None = None
    sources: str | None = None
    original: str | None = None
    skips_review: bool = False
    on_canvas: bool = False
    # A canvas job's Celery message, until the task that follows it has been sent.
    message: str | None = None
    delivery: str | None = None

    attempts: int = 0
    worker: str | None = None
    created: int
    queued: int | None = None
    started: int | None = None
    finished: int | None = None
    deadline: int | None = None
    error_code: str | None = None
    error_param: str | None = None
    finish_reason: str | None = None
    receipt: str | None = None
    replay: str | None = None
    ledger_seq: int | None = None
    worker_engine: str | None = None
    erased: bool = False
    # When and by whom the job was erased, from the ledger.
    erasure: tuple[int, str] | None = None

    held: Json[list[HoldReason]] = []
    amends: str | None = None
    amended_by: str | None = None
    superseded_by: str | None = None
    signatures: Json[list[Signature]] = []
    reviewed: bool = False
    # `accepted` if it was signed or is an amendment.
    review: str | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED_STATUSES


class OldWorkup(BaseModel):
    """A work-up of format 1 or 2. Each resume, amendment or signature made a new one, which shared its first jobs."""

    id: str
    seq: int
    owner: str
    # Every stage that was asked for had its job from the start.
    jobs: Json[list[str]]
    created: int
    group: str | None = None
    webhook: str | None = None
    release: str | None = None
    release_sha256: str | None = None
    resumes: str | None = None
    replay_of: str | None = None
    chain: str | None = None
    skips_review: bool = False
    # The work-up has an amendment, so it needs a signature when it ends. The stages in `held_back` then run.
    unsigned: bool = False
    held_back: Json[list[str]] = []


@dataclass(frozen=True, repr=False)
class OldText:
    # The decrypted parts. There are none if the text has expired or was erased.
    parts: dict[str, str]
    expires: int | None = None


@dataclass(frozen=True, repr=False)
class OldRun:
    """An old work-up with those of its jobs that still exist."""

    workup: OldWorkup
    jobs: Sequence[OldJob]

    @property
    def own(self) -> list[OldJob]:
        """The jobs that this work-up does not share with the one that it resumed."""
        return [job for job in self.jobs if job.workup == self.workup.id]

    @property
    def reached_jobs(self) -> Sequence[OldJob]:
        """The jobs up to and including the first held one. The jobs after that never ran."""
        held = (end for end, job in enumerate(self.jobs, 1) if job.held and job.workup == self.workup.id)
        return self.jobs[: next(held, None)]

    @property
    def stopped_at(self) -> OldJob | None:
        """The first job that has not succeeded."""
        return next((job for job in self.reached_jobs if job.status != "succeeded"), None)

    @property
    def reasons(self) -> list[HoldReason]:
        """Why the work-up needed a signature when it ended."""
        if self.stopped_at or not self.jobs:
            return []
        return [*self.reached_jobs[-1].held, "amended"] if self.workup.unsigned else self.reached_jobs[-1].held

    @property
    def remaining(self) -> list[str]:
        """The stages that a signature would run."""
        return [
            job.stage for job in self.jobs[len(self.reached_jobs) :] if job.error_code == HELD_ERROR_CODE
        ] + self.workup.held_back

    @property
    def signatures(self) -> list[Signature]:
        return [each for job in self.jobs[:1] for each in job.signatures if each.workup_id == self.workup.id]

    @property
    def finished(self) -> int:
        return max([self.workup.created, *(job.finished or 0 for job in self.own)])
