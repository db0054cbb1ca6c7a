"""Ends jobs, and writes their ledger entries in the same atomic step.

Redis's Lua has no SHA-256. So entries are built here, on the head as it was read, and the script takes them only if
that head and those jobs are still as they were.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from workup.audit import entries
from workup.store import keys, ledger, media, metrics, queries, streams, texts
from workup.store.connection import milliseconds
from workup.store.database import Database
from workup.store.records import JobRecord, Original, as_fields, moment
from workup.types import HELD, Difference, Failure, Generation, Hold, Parent, Receipt, Replay, Result, Status, hash_text

PAST_DEADLINE = {"code": "deadline_exceeded", "message": "The job did not end by its deadline."}
_WAITS = "An earlier stage waits for review. Its signature runs this stage as a new job."
_NO_PROMISE = "A vLLM server generated one or both. Its weights are not hashed, and the same bytes are not promised."


@dataclass
class Outcome:
    """How a job ended, with whatever it had come to have by then."""

    status: Status
    failure: Failure | None = None
    result: Result | None = None
    generation: Generation | None = None
    # Its choices, if it has any, are the stage file's and no caller's.
    stages_choices: bool = False
    # The earlier job that holds its media, if its own request does not.
    case_job: str | None = None
    input_sha256: str | None = None
    input_tokens_sha256: str | None = None
    # Of an output that was no valid answer.
    partial_sha256: str | None = None
    fingerprint: dict[str, Any] | None = None
    engine_sha256: str | None = None
    worker_engine: str | None = None
    parent: Parent | None = None
    # Why its work-up must stop after it.
    held: list[Hold] = field(default_factory=list)
    first_token_seconds: float | None = None
    # What the model read and wrote, whether or not a result came of it.
    prompt_tokens: int = 0
    generated_tokens: int = 0


def failed(code: str, message: str) -> Outcome:
    return Outcome("failed", Failure(code=code, message=message))


def cancelled(code: str = "cancelled", message: str = "The job was cancelled.") -> Outcome:
    return Outcome("cancelled", Failure(code=code, message=message))


def upstream_failed() -> Outcome:
    return cancelled("upstream_failed", "An earlier stage did not succeed.")


def end(db: Database, job_id: str, outcome: Outcome, holder: str | None = None) -> JobRecord | None:
    """Returns the record as it then stands, or None if it is not in Redis.

    Nothing changes if the job has ended, or `holder` no longer holds it.
    """
    shelf = media.Shelf(outcome.case_job or job_id)
    prompt = texts.of_generation(db, job_id, outcome.generation, shelf, outcome.stages_choices)
    with db.ledger_turn:
        while True:
            pipe = db.redis.pipeline().time().xrevrange(keys.LEDGER, count=1).hgetall(keys.JOB + job_id)
            pipe.get(keys.STREAM + job_id).hexists(keys.FINGERPRINTS, outcome.engine_sha256 or "")
            time, last, fields, streamed, engine_known = pipe.execute()
            if not fields:
                return None
            record = JobRecord.model_validate(fields)
            if record.ended or (holder and (record.status, record.holder) != ("running", holder)):
                return record
            head = link = ledger.link_of(last)
            ending = [(record, outcome)]
            if outcome.status != "succeeded" or outcome.held:
                behind = cancelled(HELD, _WAITS) if outcome.held else upstream_failed()
                ending += [(later, behind) for later in queries.successors(db, record) if not later.ended]
            jobs = []
            for each, its_outcome in ending:
                job, link = ending_of(each, its_outcome, milliseconds(time), link, engine_known)
                jobs.append(job)
            # A replay was stored with its generation.
            parts = as_fields(result=outcome.result) | ({} if record.original else prompt)
            jobs[0]["text"] |= texts.to_store(job_id, parts)
            result = outcome.result
            output = streams.joined(job_id, result.reasoning_content or "", result.text) if result else ""
            jobs[0]["withdraws"] = not output.startswith(streams.text_of(db, job_id, streamed))
            retention_ms = db.settings.retention_ms
            done = db.run("finish", head=head.count, jobs=jobs, retention_ms=retention_ms, from_outside=not holder)
            if done:
                return JobRecord.from_pairs(done)


def ending_of(
    record: JobRecord, outcome: Outcome, now: int, head: entries.Link, engine_known: bool
) -> tuple[dict[str, Any], entries.Link]:
    """As the scripts' `finish` takes it, with the ledger's head after it."""
    result, failure = outcome.result, outcome.failure
    receipt = Receipt(
        input_sha256=outcome.input_sha256,
        input_tokens_sha256=outcome.input_tokens_sha256,
        output_sha256=hash_text(result.text) if result else outcome.partial_sha256,
        reasoning_sha256=result.reasoning_sha256 if result else None,
        request_sha256=outcome.generation.sha256 if outcome.generation else record.submitted_sha256,
        engine_sha256=outcome.engine_sha256,
        parent=outcome.parent,
        release=record.release,
        release_sha256=record.release_sha256,
    )
    facts: dict[str, Any] = {
        "kind": "job",
        "job_id": record.id,
        "workup_id": record.workup,
        "replay_of": record.original.id if record.original else None,
        "owner": record.owner,
        "stage": record.stage,
        "status": outcome.status,
        "finish_reason": result.finish_reason if result else None,
        "error_code": failure.code if failure else None,
        "attempts": record.attempts,
        "receipt": receipt.model_dump(),
    }
    review = {"held": outcome.held, "amends": record.amends, "amended_by": record.amended_by}
    facts |= {name: value for name, value in review.items() if value}
    news = {}
    if outcome.engine_sha256 and not engine_known:
        facts["fingerprint"] = outcome.fingerprint
        news["new_engine"] = outcome.engine_sha256
    line, link = entries.append(head, moment(now), facts)
    sample = metrics.Sample(
        stage=record.stage,
        status=outcome.status,
        error_code=facts["error_code"],
        seconds=(now - (record.queued or now)) / 1000,
        running_seconds=(now - (record.started or now)) / 1000,
        first_token_seconds=outcome.first_token_seconds,
        prompt_tokens=outcome.prompt_tokens,
        generated_tokens=outcome.generated_tokens,
    )
    job = {
        "id": record.id,
        "was": record.status,
        "holder": record.holder,
        "status": outcome.status,
        "entry": line,
        "fields": as_fields(
            finished=now,
            held=outcome.held,
            error_code=facts["error_code"],
            error_param=failure and failure.param,
            finish_reason=facts["finish_reason"],
            receipt=receipt,
            ledger_seq=link.count,
            worker_engine=outcome.worker_engine,
            replay=record.original and _compare(record.original, receipt, outcome.fingerprint),
        ),
        "text": texts.to_store(record.id, as_fields(error=failure and failure.message)),
        "counts": metrics.counts(sample),
        "sample": json.dumps(vars(sample)),
        **news,
    }
    return job, link


def _compare(original: Original, receipt: Receipt, fingerprint: dict[str, Any] | None) -> Replay:
    if receipt.output_sha256 is None:
        return Replay(of=original.id, identical=False)
    before = {**original.fingerprint, **original.receipt.model_dump(exclude={"parent"})}
    after = {**(fingerprint or {}), **receipt.model_dump(exclude={"parent"})}
    differences = {
        name: Difference(original=before.get(name), replay=after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }
    notice = None if all(each.get("same_bytes_promised", True) for each in (before, after)) else _NO_PROMISE
    identical = differences.keys().isdisjoint({"output_sha256", "reasoning_sha256"})
    return Replay(of=original.id, identical=identical, differences=differences, notice=notice)
