"""How callers are shown a stored job or work-up."""

import json

from workup.errors import JobError
from workup.store import texts
from workup.store.records import RANKS, JobRecord, WorkupRecord, moment
from workup.types import Failure, Job, Replay, Workup, workup_status

SHOWN_TEXT = ("result", "error", "metadata")
_SHOWN_AS_STORED = ("id", "status", "stage", "attempts", "owner", "group", "worker", "receipt", "ledger_seq")


def show_job(record: JobRecord, parts: texts.Parts, has_text: bool, place: int | None) -> Job:
    result = error = metadata = None
    try:
        result, metadata = texts.result(record, parts), texts.part(record.id, parts, "metadata")
        message = texts.part(record.id, parts, "error") or "The details went with the job's text."
        error = Failure(code=record.error_code, message=message) if record.error_code else None
    except JobError as altered:
        error = Failure(code=altered.code, message=altered.message)
    return Job(
        **{name: getattr(record, name) for name in _SHOWN_AS_STORED},
        queue_position=None if place is None else place + 1,
        priority=next(name for name, rank in RANKS.items() if rank == record.rank),
        workup_id=record.workup,
        release=record.release,
        created_at=moment(record.created),
        queued_at=moment(record.queued) if record.queued else None,
        started_at=moment(record.started) if record.started else None,
        finished_at=moment(record.finished) if record.finished else None,
        error=error,
        result=result,
        finish_reason=result.finish_reason if result else record.finish_reason,
        replay=record.replay or (Replay(of=record.original.id) if record.original else None),
        metadata=json.loads(metadata) if metadata else None,
        text_state="erased" if record.erased else "kept" if has_text else "expired",
    )


def show_workup(record: WorkupRecord, stages: list[tuple[JobRecord, Job]]) -> Workup:
    return Workup(
        **record.model_dump(
            include={"id", "owner", "group", "resumes", "continued_by", "replay_of", "release", "chain"}
        ),
        status=workup_status([job.status for _, job in stages]),
        jobs=[job for _, job in stages],
        created_at=moment(record.created),
        engines_differ=len({stage.worker_engine for stage, _ in stages} - {None}) > 1,
    )
