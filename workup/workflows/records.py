"""A row of `wu_workups` with its steps, and how it is read. It holds no text. Times are in milliseconds."""

from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, Field, Json

from workup.db import Transaction
from workup.jobs import JobRecord
from workup.jobs import records as job_records
from workup.jobs.records import CHANGES_CHANNEL, PinnedRecord, TextState, without_nulls
from workup.types import ReleasePin, Signature, WorkupStatus
from workup.types.deliveries import DeliveryCode, DeliveryState
from workup.workflows.advance import Step, WorkupState, unfinished_stages

_SELECT = """
    SELECT w.*, r.name AS release, r.sha256 AS release_sha256
    FROM wu_workups w LEFT JOIN wu_releases r ON r.id = w.release_id WHERE w.id IN :ids"""
_STEPS = "SELECT workup_id, job_id FROM wu_steps WHERE workup_id IN :ids AND is_current ORDER BY step"


class NoteVersion(BaseModel):
    """The outputs and signatures of one note. New outputs make a new note version, and a co-signature does not."""

    id: str
    jobs: list[str]
    # The numbers of the signatures' ledger entries.
    signatures: list[int]
    skipped: list[str]
    # The stages of the stage chain that have not finished.
    missing: list[str]
    # Every output was signed, and nothing was left to run.
    is_final: bool


class DeliveryRecord(BaseModel):
    state: DeliveryState = "pending"
    code: DeliveryCode | None = None
    http_status: int | None = None
    tries: int = 0
    next_try: int | None = None
    # Goes up with each change that the server must be told of.
    revision: int = 0
    # The note versions that the server may have, oldest first, each with whether it may still be current there.
    documents: dict[str, bool] = {}
    delivered: str | None = None
    delivered_at: int | None = None
    # Set while an attempt is under way.
    leased_until: int | None = None
    leased_revision: int = 0
    # Until `late_until`, the server may still carry out an unanswered post of `late_revision` or a later revision.
    late_until: int | None = None
    late_revision: int = 0


class WorkupRecord(PinnedRecord):
    id: str
    seq: int
    owner: str
    # What `advance` last decided.
    status: WorkupStatus
    group: str | None = None
    webhook: str | None = None
    # The stage chain's name, if it has one, and all of its stages.
    chain: str | None = None
    chain_stages: Json[list[str]]
    # The stages that the caller asked for.
    stages: Json[list[str]]
    # The hashes of the releases whose review rules apply: its own and the default, at its submission and each resume.
    # If no release existed at submission, they are set when the first job ends.
    ruled_by: Json[list[str]] | None = None
    skips_review: bool = False
    replay_of: str | None = None
    # For optimistic locking: it goes up with each change, so a change that was based on an older read is refused.
    version: int = 0
    created: int
    deadline: int | None = None
    # When the work-up began to wait for a signature.
    waiting_since: int | None = None
    # When the status last changed and, with `needs_input`, which stage waits.
    stopped: int | None = None
    awaited: str | None = None
    # `advance.WorkupState` describes these.
    skipped: Json[list[str]] = Field(default_factory=list)
    closed: Json[list[str]] = Field(default_factory=list)
    interviewed: bool = False
    needs_signature: bool = False
    withdrawn: bool = False
    # A signature covers every step, and the work-up has not been rejected.
    signed: bool = False
    # The state of the work-up's own text, which is removed when the text of any of its jobs is.
    text_state: TextState = "kept"
    # Each note version that has been fully signed, oldest first.
    signed_notes: Json[list[NoteVersion]] = Field(default_factory=list)
    delivery: Json[DeliveryRecord] | None = None
    # Not a column: the current job of each step, from `wu_steps`.
    steps: list[JobRecord] = Field(default_factory=list)

    @property
    def state(self) -> WorkupState:
        return WorkupState(
            self.stages,
            [
                Step(job.stage, job.status, job.held, bool(job.signatures), bool(job.turn), bool(job.answer_seq))
                for job in self.steps
            ],
            self.skipped,
            self.closed,
            needs_signature=self.needs_signature,
            is_stopped=self.withdrawn or self.text_state != "kept",
            is_rejected=self.status == "rejected",
            is_replay=bool(self.replay_of),
            is_interviewed=self.interviewed,
            chain=self.chain,
        )

    @property
    def finished_stages(self) -> list[str]:
        """The stages that a resume would not run again."""
        kept = replace(self.state, steps=self.state.steps[: len(self.outputs)])
        return self.stages[: len(self.stages) - len(unfinished_stages(kept))]

    @property
    def next_turn(self) -> int:
        return 1 + sum(bool(job.turn) for job in self.steps)

    @property
    def open_question(self) -> JobRecord | None:
        """The job whose question waits for its answer."""
        return next((job for job in self.steps[-1:] if job.turn and job.stage == self.awaited), None)

    @property
    def outputs(self) -> list[JobRecord]:
        """The steps before the first that has not succeeded. A fan-out counts only as a whole."""
        broken = {job.stage for job in self.steps if job.status != "succeeded" and job.index is not None}
        return list(takewhile(lambda job: job.status == "succeeded" and job.stage not in broken, self.steps))

    @property
    def signatures(self) -> list[Signature]:
        """The signatures whose outputs are all still current."""
        current = {job.id for job in self.steps}
        return [each for job in self.steps[:1] for each in job.signatures if each.seen.keys() <= current]

    def note_release(self, jobs: list[JobRecord]) -> ReleasePin | None:
        """Returns the release whose template renders the note of these outputs.

        That is the release under which they were first signed or, if they are unsigned, the work-up's own.
        """
        ids = [job.id for job in jobs]
        for signature in jobs[0].signatures if jobs else ():
            if list(signature.seen) == ids and signature.release and signature.release_sha256:
                return ReleasePin(signature.release, signature.release_sha256)
        return self.pin


def get(tx: Transaction, workup_id: str) -> WorkupRecord | None:
    """Finds a work-up by its id, or by an alias that an earlier version gave it."""
    alias = "SELECT workup_id FROM wu_aliases WHERE id = :id"
    return next(iter(get_many(tx, [workup_id]) or get_many(tx, tx.column(alias, id=workup_id))), None)


def get_many(tx: Transaction, ids: list[str]) -> list[WorkupRecord]:
    """Returns the work-ups that exist, in the order of `ids`."""
    found = {row["id"]: WorkupRecord.model_validate(without_nulls(row)) for row in tx.rows(_SELECT, ids=ids)}
    if not found:
        return []
    steps, by_workup = tx.rows(_STEPS, ids=list(found)), defaultdict(list)
    for row, job in zip(steps, job_records.get_many(tx, [row["job_id"] for row in steps]), strict=True):
        by_workup[row["workup_id"]].append(job)
    for workup in found.values():
        workup.steps = by_workup[workup.id]
    return [found[each] for each in ids if each in found]


def all_jobs(tx: Transaction, workup_id: str) -> list[str]:
    """Returns the ids of every job that the work-up has had, oldest first."""
    sql = "SELECT job_id FROM wu_steps JOIN wu_jobs j ON j.id = job_id WHERE workup_id = :id ORDER BY j.seq"
    return tx.column(sql, id=workup_id)


def update(tx: Transaction, workup: WorkupRecord, **columns: Any) -> None:
    """Updates both the row and `workup`, and notifies anyone who waits for the work-up."""
    columns["version"] = workup.version + 1
    tx.update("wu_workups", workup.id, **columns)
    vars(workup).update(columns)
    tx.notifications.append((CHANGES_CHANNEL, workup.id))
