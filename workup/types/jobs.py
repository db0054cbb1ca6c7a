"""Jobs, as callers see them."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from workup.types.accounts import DisplayNames
from workup.types.generation import FinishReason, Result
from workup.types.hashes import hash_text
from workup.types.requests import Priority
from workup.types.review import HoldReason, Signature

JobStatus = Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled"]
ENDED_STATUSES: frozenset[JobStatus] = frozenset({"succeeded", "failed", "cancelled"})
Item = TypeVar("Item")
RemainingCopies = Annotated[
    list[str],
    Field(
        description="Only in the response to an erasure: a sentence for each copy of the text that it could not erase."
    ),
]
TrainedReleases = Annotated[
    list[str],
    Field(description="Only in the response to an erasure: the releases that were trained on any of the erased text."),
]
_OmittedIfNone = Annotated[str | None, Field(exclude_if=lambda value: value is None)]


class Failure(BaseModel):
    code: str = Field(description="A stable code for the cause, such as `incomplete_json`.")
    message: str = Field(description="The cause, for people. It may change between versions.")
    param: str | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="If the job ran out of tokens, the field to change: `max_new_tokens`, or `prompt` if the input is "
        "too long.",
    )


# The receipt fields that reveal nothing about the text, and so survive an erasure.
PUBLIC_IN_RECEIPT = ("engine_sha256", "release", "release_sha256")


class ParentJob(BaseModel):
    job_id: str = Field(description="The id of the job that came before this one.")
    output_sha256: str | None = Field(description="The hash of that job's output.")


class Receipt(BaseModel):
    """The hashes of what went into a job and what came out.

    A hash is null if the job ended before the thing that it covers existed. Hashes of text are null after an erasure.
    """

    input_sha256: str | None = Field(
        default=None, description="The hash of the rendered prompt, including any decoded media."
    )
    input_tokens_sha256: str | None = Field(default=None, description="The hash of the prompt's token ids.")
    output_sha256: str | None = Field(default=None, description="The hash of the output's text.")
    reasoning_sha256: str | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="The hash of the model's reasoning. Absent if there is none.",
    )
    request_sha256: str | None = Field(
        default=None, description="The hash of everything in the request that determines the output."
    )
    engine_sha256: str | None = Field(
        default=None,
        description="The hash of the engine's fingerprint: its weights, adapter, tokenizer, device and libraries.",
    )
    parent: ParentJob | None = Field(default=None, description="The job that came before this one, if any.")
    release: _OmittedIfNone = Field(default=None, description="The release that the job ran on. Absent if it had none.")
    release_sha256: _OmittedIfNone = Field(default=None, description="The hash of that release's stages and adapters.")

    def covers(self, result: Result) -> bool:
        return (self.output_sha256, self.reasoning_sha256) == (hash_text(result.text), result.reasoning_sha256)

    def without_text_hashes(self) -> "Receipt":
        parent = self.parent and ParentJob(job_id=self.parent.job_id, output_sha256=None)
        return Receipt(**self.model_dump(include=set(PUBLIC_IN_RECEIPT)), parent=parent)

    def opening(self, salt: str) -> dict[str, Any]:
        """The value that opens the ledger's commitment to this receipt. The salt prevents guessing the text from it."""
        return {"receipt": self.model_dump(), "salt": salt}


class Difference(BaseModel):
    original: Any = Field(description="The value in the original job.")
    replay: Any = Field(description="The value in the replay.")


class Replay(BaseModel):
    of: str = Field(description="The id of the job that this one replays.")
    identical: bool | None = Field(
        default=None, description="Whether the output is identical to the original's. Null until the replay ends."
    )
    differences: dict[str, Difference] = Field(
        default={}, description="The facts about the engine and the receipt fields that differ, by name."
    )
    notice: str | None = Field(
        default=None, description="A warning, if either job ran on an engine that does not guarantee identical output."
    )


class Job(BaseModel):
    """One generation by the model, or one amendment by a reviewer."""

    id: str = Field(description="The job's id.")
    status: JobStatus = Field(
        description="A job goes from `queued` to `running` to one of the last three. A canvas stage is first "
        "`waiting` for earlier tasks."
    )
    stage: str = Field(description="The stage that it runs, or `base` for the model with no adapter.")
    attempts: int = Field(
        description="How many times a worker has started it. An attempt that ends through no fault of the job is not "
        "counted."
    )
    queue_position: int | None = Field(
        description="Its position in the queue, where 1 is next. Null unless it is queued."
    )
    priority: Priority = Field(description="Jobs with a higher priority leave the queue first.")
    owner: str = Field(description="The name of the key, or the identity of the person, that submitted it.")
    group: str | None = Field(description="The group that it was submitted with.")
    workup_id: str | None = Field(description="The id of the work-up that it is part of, if any.")
    release: str | None = Field(default=None, description="The release that it runs on.")
    worker: str | None = Field(description="The name of the worker that took it.")
    created_at: datetime = Field(description="When it was created.")
    queued_at: datetime | None = Field(description="When it joined the queue.")
    started_at: datetime | None = Field(description="When a worker started it.")
    finished_at: datetime | None = Field(description="When it ended.")
    error: Failure | None = Field(
        description="Why it failed or was cancelled, or why its stored output cannot be used."
    )
    result: Result | None = Field(description="Its output. Null unless it succeeded and its text is still stored.")
    finish_reason: FinishReason | None = Field(
        default=None, description="The result's `finish_reason`, which is kept after the text is deleted."
    )
    receipt: Receipt | None = Field(description="The hashes of its input, output and engine, once it has ended.")
    ledger_seq: int | None = Field(description="The sequence number of its entry in the ledger, once it has ended.")
    replay: Replay | None = Field(description="The comparison with the original, if this job is a replay.")
    metadata: dict[str, Any] | None = Field(
        description="The `metadata` that it was submitted with. It is erased with the text."
    )
    text_state: Literal["kept", "erased", "expired"] = Field(
        description="Whether its text is still stored, was erased on request, or expired."
    )
    turn: int | None = Field(default=None, description="In an interview: the question's number, from 1.")
    question: str | None = Field(default=None, description="In an interview: the question that the patient was asked.")
    answer: str | None = Field(default=None, description="In an interview: the patient's answer.")
    correction: str | None = Field(
        default=None, description="In an interview: the id of the job in which a reviewer amended the question."
    )
    index: int | None = Field(default=None, description="In a stage with `for_each`: the index of its item, from 0.")
    item: Any = Field(default=None, description="In a stage with `for_each`: its item.")
    held: list[HoldReason] = Field(
        default=[], description="Why its output must be signed before later stages may use it. Empty if it need not be."
    )
    amends: str | None = Field(default=None, description="In an amendment: the id of the job whose output it replaces.")
    amended_by: str | None = Field(default=None, description="In an amendment: the reviewer who wrote it.")
    reason: str | None = Field(
        default=None, description="In an amendment: the reviewer's reason. It is erased with the text."
    )
    superseded_by: str | None = Field(
        default=None,
        description="The id of the amendment that replaced this output, or an earlier output that it was made from.",
    )
    signatures: list[Signature] = Field(default=[], description="The signatures that cover its output.")
    rejected: bool = Field(default=False, description="Whether a reviewer has rejected its work-up.")
    names: DisplayNames = {}
    remains: RemainingCopies = []
    trained_releases: TrainedReleases = []

    @property
    def ended(self) -> bool:
        return self.status in ENDED_STATUSES


class JobInput(BaseModel):
    request: dict[str, Any] | None = Field(
        description="The resolved request, as in the job's evidence. Null if no worker started the job."
    )


class Page(BaseModel, Generic[Item]):
    items: list[Item] = Field(description="This page's items.")
    next_cursor: int | None = Field(
        description="Pass it as `cursor` to get the next page. Null on the last page. A short page is not always the "
        "last."
    )


class ErasureReport(BaseModel):
    jobs: list[str] = Field(
        description="The id of every job whose text is now gone, including jobs that were made from the named ones."
    )
    owner: str | None = Field(
        default=None, description="Set if only this owner's jobs were erased. Null if everyone's were."
    )
    notice: str | None = Field(
        default=None, description="A sentence that says so, if only one owner's jobs were erased."
    )
    remains: RemainingCopies = []
    trained_releases: TrainedReleases = []
