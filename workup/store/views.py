"""How callers are shown a stored job or work-up."""

import json

from workup.errors import JobError
from workup.store import texts
from workup.store.records import RANKS, JobRecord, WorkupRecord, moment
from workup.types import HELD, Failure, Job, Replay, Review, Workup, workup_status

SHOWN_TEXT = ("result", "error", "metadata", "reason")
_OF_REVIEW = ("held", "amends", "amended_by", "superseded_by", "signatures")
_SHOWN_AS_STORED = ("id", "status", "stage", "attempts", "owner", "group", "worker", "receipt", "ledger_seq")


def show_job(record: JobRecord, parts: texts.Parts, has_text: bool, place: int | None) -> Job:
    result = error = metadata = reason = None
    try:
        result, metadata = texts.result(record, parts), texts.part(record.id, parts, "metadata")
        reason = texts.part(record.id, parts, "reason")
        message = texts.part(record.id, parts, "error") or "The details went with the job's text."
        error = (
            Failure(code=record.error_code, message=message, param=record.error_param) if record.error_code else None
        )
    except JobError as altered:
        error = Failure(code=altered.code, message=altered.message)
    return Job(
        **{name: getattr(record, name) for name in _SHOWN_AS_STORED + _OF_REVIEW},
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
        reason=reason,
        finish_reason=result.finish_reason if result else record.finish_reason,
        replay=record.replay or (Replay(of=record.original.id) if record.original else None),
        metadata=json.loads(metadata) if metadata else None,
        text_state="erased" if record.erased else "kept" if has_text else "expired",
    )


def standing(workup_id: str, jobs: list[JobRecord]) -> list[JobRecord]:
    """A work-up ends with the stage that held it. The jobs behind that one never ran."""
    return next((jobs[:end] for end, job in enumerate(jobs, 1) if job.held and job.workup == workup_id), jobs)


def show_workup(record: WorkupRecord, stages: list[tuple[JobRecord, Job]]) -> Workup:
    ran = standing(record.id, [stage for stage, _ in stages])
    jobs = [job for _, job in stages]
    return Workup(
        **record.model_dump(
            include={"id", "owner", "group", "resumes", "continued_by", "replay_of", "release", "chain"}
        ),
        status=workup_status([job.status for job in ran]),
        jobs=jobs[: len(ran)],
        created_at=moment(record.created),
        engines_differ=len({stage.worker_engine for stage in ran} - {None}) > 1,
        review=_review(record, jobs[: len(ran)], jobs[len(ran) :]) if ran and not record.replay_of else None,
    )


def _review(record: WorkupRecord, jobs: list[Job], behind: list[Job]) -> Review | None:
    ids, last = {job.id for job in jobs}, jobs[-1]
    signatures = [each for each in jobs[0].signatures if each.seen.keys() <= ids]
    signed = {job_id for each in signatures for job_id in each.seen}
    reasons = [*last.held, *(["amended"] if record.unsigned and last.status == "succeeded" else [])]
    states = {
        "superseded": any(job.superseded_by for job in jobs),
        "signed": signed == ids,
        "lapsed": reasons and any(job.text_state != "kept" for job in jobs + behind),
        "needed": reasons,
        "amended": any(job.amends and job.id not in signed for job in jobs),
        "partly_signed": signatures,
        "skipped": record.skips_review,
    }
    if not (state := next((name for name, applies in states.items() if applies), None)):
        return None
    remaining = [job.stage for job in behind if job.error and job.error.code == HELD] + record.held_back
    stopped = {"stage": last.stage, "reasons": reasons, "remaining": remaining} if reasons else {}
    return Review.model_validate({"state": state, "signatures": signatures, **stopped})
