"""What is stored for a job and for a work-up. Times are in milliseconds."""

import json
import uuid
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Json

from workup.store.connection import paired
from workup.types import (
    ENDED,
    FinishReason,
    Hold,
    Pin,
    Priority,
    Receipt,
    Replay,
    Signature,
    Status,
)

# A lower rank starts first. The front is for jobs that a worker has lost or handed back.
FRONT = 0
RANKS: dict[Priority, int] = {"high": 3, "normal": 6, "low": 9}
DEFAULT_OWNER = "default"


class Original(BaseModel):
    """The job that a replay is compared with."""

    id: str
    receipt: Receipt
    fingerprint: dict[str, Any]


class Pinned(BaseModel):
    release: str | None = None
    release_sha256: str | None = None

    @property
    def pin(self) -> Pin | None:
        return Pin(self.release, self.release_sha256) if self.release and self.release_sha256 else None


class JobRecord(Pinned):
    id: str
    seq: int
    owner: str
    stage: str
    status: Status
    rank: int
    group: str | None = None
    webhook: str | None = None
    # Of the request as it was sent. It stands in the receipt of a job that no worker came to resolve.
    submitted_sha256: str

    workup: str | None = None
    next: str | None = None
    # The jobs, and the texts from a user's tasks, that this job's template draws on.
    sources: Json[list[str]] = []
    on_canvas: bool = False
    # On a canvas: it has no case or prompt of its own.
    draws_on_earlier: bool = False
    # The Celery message of a canvas job, until its next task has been sent.
    message: Json[dict[str, Any]] | None = None
    # Tells that message from one that the program sends later for the same signature.
    delivery: str | None = None
    original: Json[Original] | None = None

    attempts: int = 0
    # The fence: a token for the latest claim. Only its holder may write to a running job.
    holder: str = ""
    worker: str | None = None
    # Goes up when streamed text is withdrawn.
    epoch: int = 0
    created: int
    queued: int | None = None
    started: int | None = None
    finished: int | None = None
    deadline: int | None = None

    error_code: str | None = None
    error_param: str | None = None
    finish_reason: FinishReason | None = None
    receipt: Json[Receipt] | None = None
    replay: Json[Replay] | None = None
    ledger_seq: int | None = None
    # Over the fingerprints of all the worker's stages, so that stages can be compared.
    worker_engine: str | None = None
    erased: bool = False

    skips_review: bool = False
    held: Json[list[Hold]] = []
    amends: str | None = None
    amended_by: str | None = None
    superseded_by: str | None = None
    signatures: Json[list[Signature]] = []

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def may_be_held(self) -> bool:
        """Whether its stage's `review` applies to it."""
        return bool(self.workup) and not (self.original or self.skips_review)

    @classmethod
    def from_pairs(cls, flat: list[str]) -> "JobRecord":
        return cls.model_validate(paired(flat))


class WorkupRecord(Pinned):
    id: str
    seq: int
    owner: str
    jobs: Json[list[str]]
    created: int
    group: str | None = None
    webhook: str | None = None
    resumes: str | None = None
    continued_by: str | None = None
    replay_of: str | None = None
    chain: str | None = None
    skips_review: bool = False
    # It has an amendment that needs a signature, so it waits for one at its end. Then `held_back` runs.
    unsigned: bool = False
    held_back: Json[list[str]] = []


def new_id() -> str:
    return str(uuid.uuid4())


def as_fields(**values: Any) -> dict[str, str]:
    """Values as a Redis hash holds them. What is empty is left out."""
    fields = {}
    for name, value in values.items():
        if isinstance(value, BaseModel):
            fields[name] = value.model_dump_json()
        elif value:
            fields[name] = value if isinstance(value, str) else json.dumps(value)
    return fields


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
