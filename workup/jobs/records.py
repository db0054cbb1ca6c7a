"""A row of `wu_jobs`. It holds no text, and `receipts` encrypts its hashes. Times are in milliseconds."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Json

from workup.db import Transaction, to_datetime
from workup.jobs import receipts
from workup.types import (
    ENDED_STATUSES,
    FinishReason,
    HoldReason,
    JobStatus,
    Priority,
    Receipt,
    ReleasePin,
    Replay,
    Signature,
)

# A lower rank starts first. The front rank is for jobs that were requeued after a worker died or stopped.
FRONT_RANK = 0
RANKS: dict[Priority, int] = {"high": 3, "normal": 6, "low": 9}
DEFAULT_OWNER = "default"
# The Redis channels that are notified after a commit. Each message is the id of a job or a work-up.
CHANGES_CHANNEL, CANCELS_CHANNEL = "workup:changes", "workup:cancels"
TextState = Literal["kept", "erased", "expired"]

SELECT = f"""
    SELECT j.*, k.wrapped, r.name AS release, r.sha256 AS release_sha256
    FROM wu_jobs j LEFT JOIN wu_releases r ON r.id = j.release_id {receipts.JOIN_KEY}"""
_MODEL_COLUMNS = ("original", "receipt", "replay")
_SIGNATURES = """
    SELECT DISTINCT e.seq, e.workup_id, e.at, e.actor, e.details
    FROM wu_steps s JOIN wu_events e ON e.workup_id = s.workup_id
    WHERE s.job_id IN :ids AND e.kind = 'signature' ORDER BY e.seq"""


class ReplayOriginal(BaseModel):
    """The job that a replay is compared with."""

    id: str
    receipt: Receipt
    fingerprint: dict[str, Any]


class PinnedRecord(BaseModel):
    # None only for records that were stored before every job had a release.
    release_id: int | None = None
    # These come from the release's row, which exists once the first worker has loaded its model.
    release: str | None = None
    release_sha256: str | None = None

    @property
    def pin(self) -> ReleasePin | None:
        return ReleasePin(self.release, self.release_sha256) if self.release and self.release_sha256 else None


class JobRecord(PinnedRecord):
    id: str
    seq: int
    owner: str
    stage: str
    status: JobStatus
    rank: int
    group: str | None = None
    webhook: str | None = None
    # The hash of the request as it was submitted. The receipt uses it if no worker resolved the request.
    submitted_sha256: str | None = None

    workup: str | None = None
    # The jobs and canvas notes whose text this job's template can read.
    sources: Json[list[str]] = []
    original: ReplayOriginal | None = None
    skips_review: bool = False

    on_canvas: bool = False
    # A canvas job with no case or prompt of its own, which takes its input from the task before it.
    draws_on_earlier: bool = False
    # A Celery message that was already sent names this job as a later stage.
    announced: bool = False
    # A token that tells the saved message from a later one that the program sends for the same Celery signature.
    delivery: str | None = None

    # While the job is queued: which queue it is in, and its position there.
    queue_rank: int | None = None
    queue_owner: str | None = None
    queue_seq: int | None = None
    attempts: int = 0
    # The fencing token: only the worker that made the latest claim may write to a running job.
    lease_token: str | None = None
    lease_until: int | None = None
    worker: str | None = None
    created: int
    queued: int | None = None
    started: int | None = None
    finished: int | None = None
    deadline: int | None = None

    error_code: str | None = None
    error_param: str | None = None
    finish_reason: FinishReason | None = None
    receipt: Receipt | None = None
    # The salt of the receipt's commitment in the ledger. Entries of format 2 or older hold the receipt itself.
    salt: str | None = None
    prompt_tokens: int = 0
    generated_tokens: int = 0
    replay: Replay | None = None
    ledger_seq: int | None = None
    # A hash over the fingerprints of all the worker's stages, which shows whether two stages ran on the same engine.
    worker_engine: str | None = None
    text_state: TextState = "kept"

    # In an interview: the turn's number, whether the patient saw the question, and the answer's ledger entry.
    turn: int | None = None
    asked: bool = False
    answer_seq: int | None = None
    # The job that holds a reviewer's latest correction of this question.
    correction: str | None = None
    # In a stage with `for_each`: the position of this job's item.
    index: int | None = None

    held: Json[list[HoldReason]] = []
    amends: str | None = None
    amended_by: str | None = None
    superseded_by: str | None = None
    # The job has been signed or amended.
    reviewed: bool = False
    # The job's work-up was rejected.
    rejected: bool = False
    # Not a column: these are read from the work-up's history.
    signatures: list[Signature] = []

    @property
    def ended(self) -> bool:
        return self.status in ENDED_STATUSES

    @property
    def may_be_held(self) -> bool:
        """Whether the work-up would stop for review after this job if a review rule applied."""
        return bool(self.workup) and not (self.original or self.skips_review)

    def is_leased_to(self, token: str | None) -> bool:
        return self.status == "running" and self.lease_token == token


def select(tx: Transaction, clauses: str, /, **values: Any) -> list[JobRecord]:
    """Returns the jobs that match `clauses`, which follow the FROM clause and call the job `j`."""
    found = _select_without_signatures(tx, clauses, **values)
    if reviewed := {record.id: record for record in found if record.reviewed}:
        for signature in {each.ledger_seq: each for each in _signatures(tx, reviewed)}.values():
            for job_id in signature.seen.keys() & reviewed.keys():
                reviewed[job_id].signatures.append(signature)
    return found


def get(tx: Transaction, job_id: str) -> JobRecord | None:
    return next(iter(select(tx, "WHERE j.id = :id", id=job_id)), None)


def get_many(tx: Transaction, ids: list[str]) -> list[JobRecord]:
    """Returns the jobs that exist, in the order of `ids`."""
    found = {record.id: record for record in select(tx, "WHERE j.id IN :ids", ids=ids)} if ids else {}
    return [found[each] for each in ids if each in found]


def update(tx: Transaction, record: JobRecord, **columns: Any) -> None:
    """Updates both the row and `record`, and notifies anyone who waits for the job or its work-up."""
    vars(record).update(columns)
    if not receipts.PRIVATE_FIELDS.isdisjoint(columns):
        stored = receipts.encrypted_columns(
            record.id, _private_fields(record), receipts.get_or_create_key(tx, record.id)
        )
        columns = {name: value for name, value in columns.items() if name not in receipts.PRIVATE_FIELDS} | stored
    tx.update("wu_jobs", record.id, **columns)
    tx.notifications += [(CHANGES_CHANNEL, each) for each in (record.id, record.workup) if each]


def clear_private_fields(tx: Transaction, record: JobRecord) -> None:
    """Leaves only the fields that may survive an erasure, which destroys the key of the others."""
    tx.update("wu_jobs", record.id, **receipts.public_columns(_private_fields(record)), private=None)


def output_hashes(tx: Transaction, ids: list[str], known: Iterable[JobRecord] = ()) -> dict[str, str | None]:
    found = {record.id: record for record in known}
    if missing := [each for each in ids if each not in found]:
        found |= {record.id: record for record in _select_without_signatures(tx, "WHERE j.id IN :ids", ids=missing)}
    hashes = {record.id: record.receipt.output_sha256 for record in found.values() if record.receipt}
    return {each: hashes.get(each) for each in ids}


def without_nulls(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if value is not None}


def _private_fields(record: JobRecord) -> dict[str, Any]:
    return {name: getattr(record, name) for name in receipts.PRIVATE_FIELDS}


def _select_without_signatures(tx: Transaction, clauses: str, /, **values: Any) -> list[JobRecord]:
    found = []
    for row in tx.rows(f"{SELECT} {clauses}", **values):
        private = receipts.decrypt_fields(tx, row)
        plain = {name: json.loads(row[name]) for name in _MODEL_COLUMNS if row[name] and name not in private}
        found.append(JobRecord.model_validate(without_nulls(row) | plain | private))
    return found


def _signatures(tx: Transaction, jobs: dict[str, JobRecord]) -> list[Signature]:
    """Builds signatures from history events. An event names the signed jobs, and their receipts supply the hashes."""
    events = [
        {"workup_id": row["workup_id"], **json.loads(row["details"]), "by": row["actor"], "at": to_datetime(row["at"])}
        for row in tx.rows(_SIGNATURES, ids=list(jobs))
    ]
    hashes = output_hashes(tx, list({job_id for event in events for job_id in event["seen"]}), jobs.values())
    return [Signature(**event | {"seen": {each: hashes[each] for each in event["seen"]}}) for event in events]
