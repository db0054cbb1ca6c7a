"""Work-ups, as callers see them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from workup.types.accounts import Names
from workup.types.jobs import Failure, Job, Remains
from workup.types.review import Hold, Review

WorkupStatus = Literal[
    "queued", "running", "needs_review", "needs_input", "succeeded", "failed", "cancelled", "rejected"
]
# In any other status, nothing happens until a person acts.
ACTIVE: frozenset[WorkupStatus] = frozenset({"queued", "running"})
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
    since: datetime = Field(description="An amendment does not move it.")
    reasons: list[Hold] = Field(default=[], description="For a review.")
    question: str | None = Field(default=None, description="In an interview: the model's question. Else use `resume`.")
    turn: int | None = Field(default=None, description="Send it with the answer.")


class HistoryEvent(BaseModel):
    kind: EventKind
    at: datetime
    by: str | None = Field(description="A key's name, or a person's identity. Null for what Workup did by itself.")
    stage: str | None = Field(default=None, description="Of an answer, a hold, an amendment or a failure.")
    job_id: str | None = Field(default=None, description="The job that was answered, held or amended, or that failed.")
    jobs: list[str] = Field(
        default=[],
        description="Those that a signature or a rejection covers, or that an amendment or a resume replaced.",
    )
    turn: int | None = Field(default=None, description="Of an answer, or of an amendment that corrects a question.")
    index: int | None = Field(default=None, description="Of an amendment of one item of a fan-out.")
    reasons: list[Hold] = Field(default=[], description="Of a hold.")
    reason: str | None = Field(default=None, description="Of an amendment or a rejection. It is erased with the text.")
    release: str | None = Field(default=None, description="Of a submission or a resume.")
    ledger_seq: int | None = None


class Rejection(BaseModel):
    by: str
    at: datetime
    reason: str | None = Field(description="Null once the text has expired or been erased.")


class Workup(BaseModel):
    id: str
    status: WorkupStatus = Field(description="`succeeded` means that nothing is left to run or to approve.")
    waiting_for: WaitingFor | None = Field(description="Null unless it waits for a person.")
    jobs: list[Job] = Field(description="The current job of each stage, question and item that could run, in order.")
    stages: list[str] = Field(description="Every stage that was asked for, including those that have no job yet.")
    skipped: list[str] = Field(description="Those that a condition, an empty list or a finished transcript skipped.")
    remaining: list[str] = Field(description="The stages of its chain that follow its last output.")
    error: Failure | None = Field(description="With `failed`: that of the job that failed.")
    history: list[HistoryEvent] = Field(description="Oldest first.")
    owner: str
    group: str | None
    created_at: datetime
    expires_at: datetime | None = Field(description="When its text is due to be deleted. Null if it is not.")
    replay_of: str | None
    release: str | None = Field(description="That its next stages run on. Each job names its own.")
    chain: str | None = Field(description="The named chain that it goes through.")
    engines_differ: bool = Field(description="Whether its stages ran on workers whose engines were not the same.")
    review: Review | None
    rejection: Rejection | None
    names: Names = {}
    remains: Remains = []

    @property
    def ended(self) -> bool:
        """Whether nothing more will happen unless a person acts. That includes a wait for review or input."""
        return self.status not in ACTIVE
