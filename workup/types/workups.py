"""Work-ups, as callers see them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from workup.types.accounts import DisplayNames
from workup.types.deliveries import NoteDelivery
from workup.types.jobs import Failure, Job, RemainingCopies, TrainedReleases
from workup.types.patients import Patient
from workup.types.review import HoldReason, Review

WorkupStatus = Literal[
    "queued", "running", "needs_review", "needs_input", "succeeded", "failed", "cancelled", "rejected"
]
# In any other status, nothing happens until a person acts.
ACTIVE_STATUSES: frozenset[WorkupStatus] = frozenset({"queued", "running"})
EventKind = Literal[
    "submission",
    "answer",
    "interview_end",
    "hold",
    "amendment",
    "signature",
    "rejection",
    "resume",
    "failure",
    "cancellation",
    "erasure",
    "expiry",
]


class WaitingFor(BaseModel):
    stage: str = Field(description="The first stage that needs a signature, or the one that needs input.")
    since: datetime = Field(description="When the wait began. An amendment does not reset it.")
    reasons: list[HoldReason] = Field(default=[], description="If it waits for review: why it is held.")
    question: str | None = Field(
        default=None,
        description="If it waits for an answer: the model's question. Any other input is given through `resume`.",
    )
    turn: int | None = Field(
        default=None, description="If it waits for an answer: the question's number, to send with the answer."
    )


class HistoryEvent(BaseModel):
    kind: EventKind = Field(description="What happened.")
    at: datetime = Field(description="When it happened.")
    by: str | None = Field(
        description="Who did it: a key's name or a person's identity. Null if Workup did it automatically."
    )
    stage: str | None = Field(default=None, description="The stage, for an answer, a hold, an amendment or a failure.")
    job_id: str | None = Field(
        default=None, description="The id of the job that was answered, held or amended, or that failed."
    )
    jobs: list[str] = Field(
        default=[],
        description="The ids of the jobs that a signature or a rejection covers, or that an amendment or a resume "
        "replaced.",
    )
    turn: int | None = Field(
        default=None, description="The question's number, for an answer or for an amendment that corrects a question."
    )
    index: int | None = Field(
        default=None, description="The item's index, for an amendment in a stage with `for_each`."
    )
    reasons: list[HoldReason] = Field(default=[], description="Why the work-up was held, for a hold.")
    reason: str | None = Field(
        default=None, description="The reviewer's reason, for an amendment or a rejection. It is erased with the text."
    )
    release: str | None = Field(default=None, description="The release, for a submission or a resume.")
    ledger_seq: int | None = Field(
        default=None, description="The sequence number of the event's entry in the ledger, if it has one."
    )


class Rejection(BaseModel):
    by: str = Field(description="Who rejected the work-up.")
    at: datetime = Field(description="When it was rejected.")
    reason: str | None = Field(description="The reviewer's reason. Null once the text has expired or been erased.")


class Workup(BaseModel):
    """One case's run through a chain of stages."""

    id: str = Field(description="The work-up's id, which stays the same when it is resumed, amended or signed.")
    status: WorkupStatus = Field(
        description="`needs_review` and `needs_input` mean that it waits for a person. `succeeded` means that nothing "
        "is left to run or to sign."
    )
    waiting_for: WaitingFor | None = Field(description="What it waits for, if it waits for a person.")
    jobs: list[Job] = Field(
        description="The current job of each stage, question and item that has been reached, in order."
    )
    stages: list[str] = Field(description="Every stage that was asked for, including those that have no job yet.")
    skipped: list[str] = Field(
        description="The stages that were skipped because of a condition, an empty list or a finished transcript."
    )
    remaining: list[str] = Field(description="The stages of its chain that come after its last output.")
    error: Failure | None = Field(description="If it failed: the error of the job that failed.")
    history: list[HistoryEvent] = Field(description="Everything that has happened to it, oldest first.")
    patient: Patient | None = Field(
        default=None,
        description="The patient's details. Null if none were given, or once the text has expired or been erased.",
    )
    owner: str = Field(description="The name of the key, or the identity of the person, that submitted it.")
    group: str | None = Field(description="The group that it was submitted with.")
    created_at: datetime = Field(description="When it was submitted.")
    expires_at: datetime | None = Field(description="When its text is due to be deleted. Null if no deletion is due.")
    replay_of: str | None = Field(description="The id of the work-up that this one replays, if it is a replay.")
    release: str | None = Field(
        description="The release that its next stages will run on. Each job names the release that it ran on."
    )
    chain: str | None = Field(description="The name of its stage chain. Null for the default chain.")
    engines_differ: bool = Field(description="Whether its stages ran on workers with different engines.")
    review: Review | None = Field(description="Its review state and signatures, if it has any.")
    rejection: Rejection | None = Field(description="Set if a reviewer rejected it.")
    delivery: NoteDelivery | None = Field(
        default=None, description="The delivery of its signed note, if a FHIR server is configured."
    )
    names: DisplayNames = {}
    remains: RemainingCopies = []
    trained_releases: TrainedReleases = []

    @property
    def ended(self) -> bool:
        """Whether nothing more will happen unless a person acts. That includes a wait for review or input."""
        return self.status not in ACTIVE_STATUSES
