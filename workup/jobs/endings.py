"""Ends a job: its result, its receipt, its ledger entry and its webhook, in one transaction."""

import json
import secrets
from dataclasses import dataclass
from typing import Any

from workup.audit import ledger
from workup.db import Transaction, blobs, texts
from workup.jobs import metrics, outbox, queue, records
from workup.jobs.media import MediaDeduplicator
from workup.jobs.records import CANCELS_CHANNEL, JobRecord, ReplayOriginal
from workup.types import (
    Difference,
    Failure,
    Generation,
    HoldReason,
    JobStatus,
    ParentJob,
    Receipt,
    Replay,
    Result,
    hash_structure,
    hash_text,
)
from workup.types.jobs import PUBLIC_IN_RECEIPT

PAST_DEADLINE = {"code": "deadline_exceeded", "message": "The job did not end by its deadline."}
_LONG_CHOICES_BYTES = 4_096
_NOT_REPRODUCIBLE_NOTICE = (
    "A vLLM server generated one or both. Its weights are not hashed, and the same bytes are not promised."
)


@dataclass(repr=False)
class Outcome:
    """How a job ended. A failed job has only the fields that were known when it failed."""

    status: JobStatus
    failure: Failure | None = None
    result: Result | None = None
    generation: Generation | None = None
    # The generation's choices come from the stage file and not from the caller, so they hold no patient text.
    choices_from_stage_file: bool = False
    # The earlier job that stores the case's media, if this job's own request does not.
    case_job: str | None = None
    input_sha256: str | None = None
    input_tokens_sha256: str | None = None
    # For the dataset: a `TemplateInput` as JSON, if the generation's own messages would give other tokens.
    template_input: str | None = None
    # The hash of an output that was incomplete or invalid.
    partial_sha256: str | None = None
    fingerprint: dict[str, Any] | None = None
    engine_sha256: str | None = None
    worker_engine: str | None = None
    parent: ParentJob | None = None
    first_token_seconds: float | None = None
    # The tokens that the model read and wrote, even if the job produced no result.
    prompt_tokens: int = 0
    generated_tokens: int = 0
    # The hash of `generation`, cached by `hash_request`.
    request_sha256: str | None = None

    def hash_request(self) -> str | None:
        """Hashes the generation once. That is slow with media, so a worker calls it before its transaction."""
        self.request_sha256 = self.request_sha256 or (self.generation.sha256 if self.generation else None)
        return self.request_sha256

    def serialise(self, job_id: str) -> tuple[dict[str, str], bytes | None]:
        """Returns the generation's text parts, and separately a stage's long list of choices, which all jobs share."""
        if not (generation := self.generation):
            return {}, None
        choices = json.dumps(generation.choices).encode() if self.choices_from_stage_file else b""
        is_shared = len(choices) > _LONG_CHOICES_BYTES
        text = generation.model_dump_json(exclude={"choices"} if is_shared else None)
        parts = MediaDeduplicator(self.case_job or job_id).detach(job_id, "generation", text, generation.media)
        return parts, choices if is_shared else None


def failed(code: str, message: str) -> Outcome:
    return Outcome("failed", Failure(code=code, message=message))


def cancelled(code: str = "cancelled", message: str = "The job was cancelled.") -> Outcome:
    return Outcome("cancelled", Failure(code=code, message=message))


def upstream_failed() -> Outcome:
    return cancelled("upstream_failed", "An earlier stage did not succeed.")


def end(tx: Transaction, record: JobRecord, outcome: Outcome, held: list[HoldReason] | None = None) -> None:
    """Ends a job that has not ended yet. `held` says why its output needs a signature before a stage may read it."""
    result, failure = outcome.result, outcome.failure
    receipt = Receipt(
        input_sha256=outcome.input_sha256,
        input_tokens_sha256=outcome.input_tokens_sha256,
        output_sha256=hash_text(result.text) if result else outcome.partial_sha256,
        reasoning_sha256=result.reasoning_sha256 if result else None,
        request_sha256=outcome.hash_request() or record.submitted_sha256,
        engine_sha256=outcome.engine_sha256,
        parent=outcome.parent,
        release=record.release,
        release_sha256=record.release_sha256,
    )
    salt = secrets.token_hex(16)
    _store_text(tx, record, outcome)
    if record.on_canvas:
        # No worker will tell the canvas about a job that ended in the queue, so its hand-off is overdue at once.
        ended = 0 if record.status == "queued" else tx.now
        tx.run("UPDATE wu_handoffs SET ended = :ended WHERE job_id = :id", ended=ended, id=record.id)
    if record.status == "running" and outcome.status != "succeeded":
        tx.notifications.append((CANCELS_CHANNEL, record.id))
    records.update(
        tx,
        record,
        **queue.dequeue(tx, record, starts=False),
        status=outcome.status,
        finished=tx.now,
        give_up_at=None,
        held=held or [],
        error_code=failure and failure.code,
        error_param=failure and failure.param,
        finish_reason=result and result.finish_reason,
        prompt_tokens=outcome.prompt_tokens,
        generated_tokens=outcome.generated_tokens,
        receipt=receipt,
        salt=salt,
        worker_engine=outcome.worker_engine,
        replay=record.original and _compare_with_original(record.original, receipt, outcome.fingerprint),
        ledger_seq=_append_ledger_entry(tx, record, outcome, receipt, salt, held),
    )
    # Amendments are left out of the metrics, which describe the queue and the engine.
    if not record.amends:
        tx.add_to_counters(metrics.counter_increments(_metrics_sample(record, outcome)))
    if not record.workup:
        texts.expire_in(tx, "job", record.id, tx.settings.retention_ms)
    if record.webhook:
        outbox.add(tx, record.webhook, f"job.{record.status}", outbox.job_payload(record))


def _store_text(tx: Transaction, record: JobRecord, outcome: Outcome) -> None:
    # A replay and an amendment were stored with their generation.
    parts, choices = ({}, None) if record.original or record.amends else outcome.serialise(record.id)
    if choices:
        parts["choices_sha256"] = blobs.put(tx, choices)
        blobs.claim(tx, [parts["choices_sha256"]])
    if outcome.result:
        parts["result"] = outcome.result.model_dump_json()
    if outcome.result and outcome.template_input and record.may_be_held:
        parts["template_input"] = outcome.template_input
    if outcome.failure:
        parts["error"] = outcome.failure.message
    texts.put(tx, record.id, parts)


def _append_ledger_entry(
    tx: Transaction, record: JobRecord, outcome: Outcome, receipt: Receipt, salt: str, held: list[HoldReason] | None
) -> int:
    facts: dict[str, Any] = {
        "kind": "job",
        "job_id": record.id,
        "workup_id": record.workup,
        "replay_of": record.original.id if record.original else None,
        "owner": record.owner,
        "stage": record.stage,
        "status": outcome.status,
        "finish_reason": outcome.result.finish_reason if outcome.result else None,
        "error_code": outcome.failure.code if outcome.failure else None,
        "attempts": record.attempts,
        "receipt": receipt.model_dump(include=set(PUBLIC_IN_RECEIPT)),
        "commitment": hash_structure(receipt.opening(salt)),
    }
    review = {"held": held, "amends": record.amends, "amended_by": record.amended_by}
    facts |= {name: value for name, value in review.items() if value}
    if not outcome.engine_sha256 or ledger.fingerprint_seq(tx, outcome.engine_sha256):
        return ledger.append(tx, facts)
    seq = ledger.append(tx, facts | {"fingerprint": outcome.fingerprint})
    tx.insert("wu_fingerprints", engine_sha256=outcome.engine_sha256, ledger_seq=seq)
    return seq


def _metrics_sample(record: JobRecord, outcome: Outcome) -> metrics.Sample:
    now = record.finished or 0
    return metrics.Sample(
        stage=record.stage,
        status=outcome.status,
        error_code=record.error_code,
        seconds=(now - (record.queued or now)) / 1000,
        running_seconds=(now - (record.started or now)) / 1000,
        first_token_seconds=outcome.first_token_seconds,
        prompt_tokens=outcome.prompt_tokens,
        generated_tokens=outcome.generated_tokens,
    )


def _compare_with_original(original: ReplayOriginal, receipt: Receipt, fingerprint: dict[str, Any] | None) -> Replay:
    if receipt.output_sha256 is None:
        return Replay(of=original.id, identical=False)
    before = {**original.fingerprint, **original.receipt.model_dump(exclude={"parent"})}
    after = {**(fingerprint or {}), **receipt.model_dump(exclude={"parent"})}
    differences = {
        name: Difference(original=before.get(name), replay=after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }
    notice = (
        None if all(each.get("same_bytes_promised", True) for each in (before, after)) else _NOT_REPRODUCIBLE_NOTICE
    )
    identical = differences.keys().isdisjoint({"output_sha256", "reasoning_sha256"})
    return Replay(of=original.id, identical=identical, differences=differences, notice=notice)
