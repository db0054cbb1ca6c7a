"""A row of `wu_workups` with its steps, and how it is read. It holds no text. Times are in milliseconds."""

from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, Field, Json

from workup.db import Transaction
from workup.jobs import JobRecord
from workup.jobs import records as job_records
from workup.jobs.records import CHANGED, Pinned, TextState, without_nulls
from workup.types import Pin, Signature, WorkupStatus
from workup.types.deliveries import DeliveryCode, DeliveryState
from workup.workflows.advance import State, Step, unfinished

_SELECT = """
    SELECT w.*, r.name AS release, r.sha256 AS release_sha256
    FROM wu_workups w LEFT JOIN wu_releases r ON r.id = w.release_id WHERE w.id IN :ids"""
_STEPS = "SELECT workup_id, job_id FROM wu_steps WHERE workup_id IN :ids AND is_current ORDER BY step"


class NoteVersion(BaseModel):
    """What one note is made of. Other outputs make another version, and a co-signature does not."""

    id: str
    jobs: list[str]
    # By their ledger entries.
    signatures: list[int]
    skipped: list[str]
    # The stages of its chain that have not finished.
    missing: list[str]
    # It was wholly signed, with nothing left to run.
    is_final: bool


class DeliveryRecord(BaseModel):
    state: DeliveryState = "pending"
    code: DeliveryCode | None = None
    http_status: int | None = None
    tries: int = 0
    next_try: int | None = None
    # Goes up with each change that the server must be told of.
    revision: int = 0
    # The versions that the server may have, oldest first, each with whether it may still be current there.
    documents: dict[str, bool] = {}
    delivered: str | None = None
    delivered_at: int | None = None
    # While a try is under way.
    leased_until: int | None = None
    leased_revision: int = 0
    # Until then, a post of this revision or a later one that got no answer may still be carried out.
    late_until: int | None = None
    late_revision: int = 0


class WorkupRecord(Pinned):
    id: str
    seq: int
    owner: str
    # What `advance` last decided.
    status: WorkupStatus
    group: str | None = None
    webhook: str | None = None
    # The chain's name, if it has one, and all of its stages.
    chain: str | None = None
    chain_stages: Json[list[str]]
    # Those that were asked for.
    stages: Json[list[str]]
    # The hashes of the releases whose review rules apply: its own and the default, at its submission and each resume.
    # If no release was known yet, they are those of the time when its first job ends.
    ruled_by: Json[list[str]] | None = None
    skips_review: bool = False
    replay_of: str | None = None
    # Goes up with each change, so that a change that was planned on an earlier reading is refused.
    version: int = 0
    created: int
    deadline: int | None = None
    # Since when it has waited for a signature.
    waiting_since: int | None = None
    # When its status last changed, and with `needs_input` which stage waits.
    stopped: int | None = None
    awaited: str | None = None
    # As in `State`.
    skipped: Json[list[str]] = Field(default_factory=list)
    closed: Json[list[str]] = Field(default_factory=list)
    interviewed: bool = False
    needs_signature: bool = False
    withdrawn: bool = False
    # A signature covers every step, and it has not been rejected.
    signed: bool = False
    # Of its own text, which goes when that of any of its jobs does.
    text_state: TextState = "kept"
    # Each version of its note that has been wholly signed, oldest first.
    signed_notes: Json[list[NoteVersion]] = Field(default_factory=list)
    delivery: Json[DeliveryRecord] | None = None
    # From `wu_steps`: the current job of each.
    steps: list[JobRecord] = Field(default_factory=list)

    @property
    def state(self) -> State:
        return State(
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
        """Those that a resume leaves as they are."""
        kept = replace(self.state, steps=self.state.steps[: len(self.outputs)])
        return self.stages[: len(self.stages) - len(unfinished(kept))]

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
        """Those whose outputs are all still current."""
        current = {job.id for job in self.steps}
        return [each for job in self.steps[:1] for each in job.signatures if each.seen.keys() <= current]

    def note_release(self, jobs: list[JobRecord]) -> Pin | None:
        """Whose template renders these outputs: the release that they were first signed under, else its own."""
        ids = [job.id for job in jobs]
        for signature in jobs[0].signatures if jobs else ():
            if list(signature.seen) == ids and signature.release and signature.release_sha256:
                return Pin(signature.release, signature.release_sha256)
        return self.pin


def get(tx: Transaction, workup_id: str) -> WorkupRecord | None:
    """By its id, or by another that it once had."""
    alias = "SELECT workup_id FROM wu_aliases WHERE id = :id"
    return next(iter(get_many(tx, [workup_id]) or get_many(tx, tx.column(alias, id=workup_id))), None)


def get_many(tx: Transaction, ids: list[str]) -> list[WorkupRecord]:
    """Those that exist, in the same order."""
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
    """The ids of every job that it has had, oldest first."""
    sql = "SELECT job_id FROM wu_steps JOIN wu_jobs j ON j.id = job_id WHERE workup_id = :id ORDER BY j.seq"
    return tx.column(sql, id=workup_id)


def change(tx: Transaction, workup: WorkupRecord, **columns: Any) -> None:
    """In the database and in `workup`. Whoever waits for it is told."""
    columns["version"] = workup.version + 1
    tx.update("wu_workups", workup.id, **columns)
    vars(workup).update(columns)
    tx.notices.append((CHANGED, workup.id))
