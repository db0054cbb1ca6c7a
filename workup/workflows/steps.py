"""Carries out what `advance` decides: creates the next jobs, or records that the work-up has stopped."""

from typing import Any

from workup.db import Transaction, texts
from workup.errors import JobError
from workup.jobs import JobRecord, NewJob, creation, endings
from workup.jobs import records as job_records
from workup.types import ACTIVE_STATUSES, JobRequest, ResumeRequest, WorkupStatus
from workup.types.workups import EventKind
from workup.workflows import deliveries, history, holds, outputs, records
from workup.workflows.advance import (
    Action,
    AdvanceContext,
    CancelOtherItems,
    CloseInterview,
    FailStage,
    RunStage,
    SkipStage,
    advance,
    pending_review,
    unfinished_stages,
)
from workup.workflows.records import WorkupRecord

# Finds the earlier jobs of the same step. All first steps count as one, because each holds the case.
_REVISIONS = """
    SELECT job_id FROM wu_steps s JOIN wu_jobs j ON j.id = job_id
    WHERE workup_id = :workup_id AND ((s.step = 0 AND :step = 0) OR (
        j.stage = :stage AND coalesce(j.turn, 0) = :turn AND coalesce(j."index", -1) = :index))"""


def advance_workup(tx: Transaction, workup: WorkupRecord, by: str | None = None, first: NewJob | None = None) -> None:
    """Applies `advance` until the work-up has a status, and stores that. Call it after each change to a work-up.

    `by` is who made the change. `first` is the job that holds the case, if the first stage may have to run.
    """
    stages = holds.stages_of(tx, workup)
    context = AdvanceContext(
        stages,
        outputs=lambda: outputs.expression_values(tx, workup, workup.steps, stages),
        inputs=lambda: outputs.options(tx, workup).inputs,
    )
    awaited = workup.awaited
    while not isinstance(status := advance(workup.state, context), str):
        _apply_action(tx, workup, status, first)
    # The last answer of an interview may lead straight to a wait for findings, with the same status.
    is_new = status != workup.status or (status == "needs_input" and awaited != unfinished_stages(workup.state)[0])
    records.update(
        tx,
        workup,
        status=status,
        awaited=unfinished_stages(workup.state)[0] if status == "needs_input" else None,
        stopped=tx.now if is_new else workup.stopped,
        waiting_since=workup.waiting_since or (tx.now if status == "needs_review" else None),
        signed=status == "succeeded" and all(job.signatures for job in workup.steps),
    )
    deliveries.sync_with_workup(tx, workup)
    if is_new:
        renew_expiry(tx, workup)
        _record_stop(tx, workup, status, by)


def add(
    tx: Transaction,
    workup: WorkupRecord,
    job: NewJob,
    release_id: int | None,
    waiting: bool = False,
    position: int | None = None,
) -> JobRecord:
    """Stores the job as the work-up's next step, or at a `position` whose job has just been replaced."""
    position = len(workup.steps) if position is None else position
    record = store(tx, workup, job, release_id, position, waiting, is_current=True)
    workup.steps.insert(position, record)
    return record


def store(
    tx: Transaction,
    workup: WorkupRecord,
    job: NewJob,
    release_id: int | None,
    position: int,
    waiting: bool,
    is_current: bool,
) -> JobRecord:
    """Stores a job of the work-up.

    Its sources are the previous step, or every item of the previous fan-out. Their own sources lead to the earlier
    steps.
    """
    stage = job.request.stage
    earlier = [each for each in workup.steps[:position] if job.index is None or each.stage != stage]
    is_fan_in = earlier and earlier[-1].index is not None
    job.sources = [
        each.id for each in earlier if each is earlier[-1] or (is_fan_in and each.stage == earlier[-1].stage)
    ]
    links = {"workup": workup.id, "skips_review": workup.skips_review}
    record = creation.insert(tx, workup.owner, job, release_id, workup.deadline, waiting, **links)
    which = {"stage": stage, "turn": job.turn or 0, "index": -1 if job.index is None else job.index}
    # The revisions of one step repeat its input, so erasing any of them erases all.
    for revision in tx.column(_REVISIONS, workup_id=workup.id, step=position, **which):
        texts.link_copy(tx, [revision], job.id)
        texts.link_copy(tx, [job.id], revision)
    tx.insert("wu_steps", workup_id=workup.id, step=position, job_id=job.id, is_current=is_current)
    return record


def remove_from_current(tx: Transaction, workup: WorkupRecord, jobs: list[JobRecord]) -> None:
    """Removes these jobs from the current steps, so that their stages run again. They stay in the history."""
    ids = [job.id for job in jobs]
    tx.run("UPDATE wu_steps SET is_current = FALSE WHERE workup_id = :id AND job_id IN :ids", id=workup.id, ids=ids)
    workup.steps = [job for job in workup.steps if job.id not in ids]


def close_interview(tx: Transaction, workup: WorkupRecord, stage: str, by: str | None = None) -> None:
    records.update(tx, workup, closed=[*workup.closed, stage])
    history.append(tx, workup, "interview_end", by, stage=stage)


def cancel_jobs(tx: Transaction, workup: WorkupRecord, outcome: endings.Outcome) -> None:
    for job in workup.steps:
        if not job.ended:
            endings.end(tx, job, outcome)


def job_request(options: ResumeRequest, stage: str, case: Any = None) -> JobRequest:
    """Builds a stage's request. Only the first job is given the case, so that it is stored once."""
    return JobRequest(**options.options(), stage=stage, input=options.inputs.get(stage), case=case)


def renew_expiry(tx: Transaction, workup: WorkupRecord) -> None:
    """Restarts the work-up's retention period, which counts from its last change. Running work never expires."""
    if workup.status in ACTIVE_STATUSES:
        kept = None
    elif workup.status == "needs_review" or history.has_event(tx, workup, "signature"):
        kept = tx.settings.signed_retention_ms
    else:
        kept = tx.settings.retention_ms
    texts.expire_in(tx, "workup", workup.id, kept)


def _apply_action(tx: Transaction, workup: WorkupRecord, action: Action, first: NewJob | None) -> None:
    match action:
        case SkipStage(stage):
            records.update(tx, workup, skipped=[*workup.skipped, stage])
        case CloseInterview(stage):
            close_interview(tx, workup, stage)
        case CancelOtherItems():
            cancel_jobs(tx, workup, endings.cancelled("upstream_failed", "Another item of this stage did not succeed."))
        case FailStage(stage, error):
            # A failed job is created for the stage, to hold the cause and put it in the ledger.
            job = NewJob(JobRequest(stage=stage, group=workup.group))
            record = add(tx, workup, first if first and not workup.steps else job, workup.release_id, waiting=True)
            endings.end(tx, record, endings.failed(error.code, error.message))
        case RunStage(stage):
            try:
                jobs = [first] if first and not workup.steps else _jobs_for(action, outputs.options(tx, workup))
            except JobError as error:
                # Do not raise: that would roll back the result of the previous stage, which has succeeded.
                return _apply_action(tx, workup, FailStage(stage, error), first)
            for job in jobs:
                job.turn = workup.next_turn if action.is_question else None
                add(tx, workup, job, workup.release_id)


def _jobs_for(run: RunStage, options: ResumeRequest) -> list[NewJob]:
    request = job_request(options, run.stage)
    items = [NewJob(request, index=index, extra_parts={"item": item}) for index, item in enumerate(run.items)]
    return items or [NewJob(request)]


def _record_stop(tx: Transaction, workup: WorkupRecord, status: WorkupStatus, by: str | None) -> None:
    if status == "needs_review" and (review := pending_review(workup.state)):
        job, reasons = workup.steps[review.step], list(review.reasons)
        history.append(tx, workup, "hold", None, stage=job.stage, job_id=job.id, reasons=reasons)
        history.queue_webhook(tx, workup, "review_needed", review={"stage": job.stage, "reasons": reasons})
    elif status == "needs_input":
        if question := workup.open_question:
            job_records.update(tx, question, asked=True)
        history.queue_webhook(
            tx, workup, "input_needed", input={"stage": workup.awaited, "turn": question and question.turn}
        )
    elif status not in ACTIVE_STATUSES:
        if status in ("failed", "cancelled"):
            where = [{"stage": job.stage, "job_id": job.id} for job in workup.steps if job.status == status]
            kind: EventKind = "failure" if status == "failed" else "cancellation"
            history.append(tx, workup, kind, by, **next(iter(where), {}))
        history.queue_webhook(tx, workup, status)
