"""Jobs, as callers see them."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from workup.types.accounts import Names
from workup.types.generation import FinishReason, Result
from workup.types.hashes import hash_text
from workup.types.requests import Priority
from workup.types.review import Hold, Signature

Status = Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled"]
ENDED: frozenset[Status] = frozenset({"succeeded", "failed", "cancelled"})
Item = TypeVar("Item")
Remains = Annotated[
    list[str], Field(description="In an erasure's answer: a sentence for each copy that the erasure did not reach.")
]
TrainedReleases = Annotated[
    list[str], Field(description="In an erasure's answer: the releases that were trained on any of the erased text.")
]
IfPinned = Annotated[str | None, Field(description="Absent with no release.", exclude_if=lambda value: value is None)]


class Failure(BaseModel):
    code: str
    message: str
    param: str | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="With too few tokens: `max_new_tokens` if that must change, or `prompt` if the input is too long.",
    )


PUBLIC_IN_RECEIPT = ("engine_sha256", "release", "release_sha256")


class Parent(BaseModel):
    job_id: str
    output_sha256: str | None


class Receipt(BaseModel):
    """A hash is null where the job ended before that thing existed. Those of its text are null once it is erased."""

    input_sha256: str | None = None
    input_tokens_sha256: str | None = None
    output_sha256: str | None = None
    reasoning_sha256: str | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Only if the result has reasoning."
    )
    request_sha256: str | None = None
    engine_sha256: str | None = None
    parent: Parent | None = None
    release: IfPinned = None
    release_sha256: IfPinned = None

    def covers(self, result: Result) -> bool:
        return (self.output_sha256, self.reasoning_sha256) == (hash_text(result.text), result.reasoning_sha256)

    def without_text_hashes(self) -> "Receipt":
        parent = self.parent and Parent(job_id=self.parent.job_id, output_sha256=None)
        return Receipt(**self.model_dump(include=set(PUBLIC_IN_RECEIPT)), parent=parent)

    def opening(self, salt: str) -> dict[str, Any]:
        """The ledger has the hash of this, from which nobody can guess the text without the salt."""
        return {"receipt": self.model_dump(), "salt": salt}


class Difference(BaseModel):
    original: Any
    replay: Any


class Replay(BaseModel):
    of: str
    identical: bool | None = Field(default=None, description="Whether the output is the same. Null until it ends.")
    differences: dict[str, Difference] = Field(default={}, description="What differs in the engine and in the receipt.")
    notice: str | None = Field(default=None, description="Set if either job ran where the same bytes are not promised.")


class Job(BaseModel):
    id: str
    status: Status
    stage: str
    attempts: int
    queue_position: int | None = Field(description="1 is next. Null unless queued.")
    priority: Priority
    owner: str
    group: str | None
    workup_id: str | None
    release: str | None = Field(default=None, description="The release that it runs on.")
    worker: str | None
    created_at: datetime
    queued_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    error: Failure | None
    result: Result | None
    finish_reason: FinishReason | None = Field(default=None, description="The result's. It outlives the text.")
    receipt: Receipt | None
    ledger_seq: int | None
    replay: Replay | None
    metadata: dict[str, Any] | None
    text_state: Literal["kept", "erased", "expired"]
    turn: int | None = Field(default=None, description="In an interview: the question's number, from 1.")
    question: str | None = Field(default=None, description="The model's words, as the patient was asked them.")
    answer: str | None = Field(default=None, description="The patient's words, in answer to that question.")
    correction: str | None = Field(default=None, description="The job in which a reviewer corrected the question.")
    index: int | None = Field(default=None, description="In a stage with `for_each`: its item's place, from 0.")
    item: Any = Field(default=None, description="That item.")
    held: list[Hold] = Field(default=[], description="Why no later stage may read its output before it is signed.")
    amends: str | None = Field(default=None, description="The job whose output this one replaces.")
    amended_by: str | None = Field(default=None, description="Who wrote it, if a model did not.")
    reason: str | None = Field(default=None, description="The amendment's. It is erased with the text.")
    superseded_by: str | None = Field(default=None, description="The amendment of it, or of what it was made from.")
    signatures: list[Signature] = []
    rejected: bool = Field(default=False, description="Whether a reviewer has rejected its work-up.")
    names: Names = {}
    remains: Remains = []
    trained_releases: TrainedReleases = []

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class JobInput(BaseModel):
    request: dict[str, Any] | None = Field(description="As in the job's evidence. Null if no worker took the job up.")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: int | None = Field(description="Pass it as `cursor` for more. A page may be short and still have one.")


class Erased(BaseModel):
    jobs: list[str] = Field(description="Every job whose text is gone, those made from the named ones included.")
    owner: str | None = Field(default=None, description="Only this owner's jobs were covered. Null is everyone's.")
    notice: str | None = Field(default=None, description="The same, as a sentence.")
    remains: Remains = []
    trained_releases: TrainedReleases = []
