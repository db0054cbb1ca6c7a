"""Ends a job and advances its work-up, in one transaction."""

from dataclasses import replace

from workup.db import Transaction
from workup.errors import JobError
from workup.jobs import JobRecord, Outcome, endings
from workup.jobs import records as job_records
from workup.types import Failure, HoldReason, Result, hash_text
from workup.workflows import WorkupRecord, holds, interviews, records, rules, steps


def finish(
    tx: Transaction, job_id: str, outcome: Outcome, lease_token: str | None = None, by: str | None = None
) -> JobRecord | None:
    """Ends a job, and returns its record. Nothing changes if it has already ended, or if `lease_token` is stale.

    `by` is the person or key that cancels the job.
    """
    job, result = job_records.get(tx, job_id), outcome.result
    if job is None or job.ended or (lease_token and not job.is_leased_to(lease_token)):
        return job
    if not job.workup:
        endings.end(tx, job, outcome, rules.canvas_holds(tx, job, result) if result and job.on_canvas else [])
        return job
    workup, held = records.get(tx, job.workup), list[HoldReason]()
    assert workup
    workup.steps = [job if each.id == job.id else each for each in workup.steps]
    if result and not job.original:
        try:
            held = _evaluate_output(tx, workup, job, result)
        except JobError as error:
            failure = Failure(code=error.code, message=error.message)
            outcome = replace(
                outcome, status="failed", failure=failure, result=None, partial_sha256=hash_text(result.text)
            )
    endings.end(tx, job, outcome, held)
    steps.advance_workup(tx, workup, by)
    return job


def _evaluate_output(tx: Transaction, workup: WorkupRecord, job: JobRecord, result: Result) -> list[HoldReason]:
    """Returns why the output is held for review, and ends the interview if this output is its last.

    Raises `JobError` if the stage file cannot decide what follows the output. A resume then generates a new one.
    """
    held = holds.for_new_output(tx, workup, job, result)
    stage = holds.stages_of(tx, workup).get(job.stage)
    if stage and stage.interview:
        if job.turn is None:
            # The job was submitted before any worker had loaded the stage file, so its turn was not yet known.
            job_records.update(tx, job, turn=workup.next_turn)
        variables = holds.variables_of(tx, workup, job, result)
        if job.stage not in workup.closed and interviews.ends_interview(stage.interview, job.stage, result, variables):
            steps.close_interview(tx, workup, job.stage)
    return held
