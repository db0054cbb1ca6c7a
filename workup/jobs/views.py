"""Builds the API's `Job` objects from stored jobs."""

import json

from workup.accounts import display_names
from workup.db import Transaction, texts, to_datetime
from workup.errors import JobError
from workup.jobs import parts, queue
from workup.jobs.records import RANKS, JobRecord
from workup.types import Failure, Job, Replay
from workup.types.interviews import question_in

_SHOWN_TEXT = ("result", "error", "metadata", "reason", "answer", "item")
_SHOWN_AS_STORED = (
    *("id", "status", "stage", "attempts", "owner", "group", "worker", "receipt", "ledger_seq", "release"),
    *("text_state", "held", "amends", "amended_by", "superseded_by", "signatures", "rejected"),
    *("turn", "index", "correction"),
)
_PRIORITIES = {rank: name for name, rank in RANKS.items()}


def show(tx: Transaction, records: list[JobRecord]) -> list[Job]:
    found = texts.get(tx, [record.id for record in records], _SHOWN_TEXT)
    return [show_job(tx, record, found[record.id]) for record in records]


def show_job(tx: Transaction, record: JobRecord, text: texts.Parts) -> Job:
    jobs_ahead = queue.jobs_ahead(tx, record)
    result = error = metadata = reason = answer = item = None
    try:
        result, metadata = parts.verified_result(record, text), parts.unhashed_part(record.id, text, "metadata")
        reason, answer, item = (parts.unhashed_part(record.id, text, name) for name in ("reason", "answer", "item"))
        if record.error_code:
            message = parts.unhashed_part(record.id, text, "error") or "The details went with the job's text."
            error = Failure(code=record.error_code, message=message, param=record.error_param)
        elif record.status == "succeeded" and record.text_state == "kept" and not result:
            raise parts.altered_error(record.id, "output")
    except JobError as altered:
        error = Failure(code=altered.code, message=altered.message)
    return Job(
        **{name: getattr(record, name) for name in _SHOWN_AS_STORED},
        queue_position=None if jobs_ahead is None else jobs_ahead + 1,
        priority=_PRIORITIES[record.rank],
        workup_id=record.workup,
        created_at=to_datetime(record.created),
        queued_at=to_datetime(record.queued) if record.queued else None,
        started_at=to_datetime(record.started) if record.started else None,
        finished_at=to_datetime(record.finished) if record.finished else None,
        error=error,
        result=result,
        reason=reason,
        question=question_in(result) if result and (record.asked or answer) else None,
        answer=json.loads(answer)["text"] if answer else None,
        item=json.loads(item) if item else None,
        finish_reason=result.finish_reason if result else record.finish_reason,
        replay=record.replay or (Replay(of=record.original.id) if record.original else None),
        metadata=json.loads(metadata) if metadata else None,
        names=display_names(tx, [record.owner, record.amended_by, *(each.by for each in record.signatures)]),
    )
