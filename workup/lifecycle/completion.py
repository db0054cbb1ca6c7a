"""Ends a job and advances its work-up, in one transaction."""

from workup.db import Transaction
from workup.jobs import JobRecord, Outcome, endings
from workup.jobs import records as job_records
from workup.workflows import records, rules, steps


def finish(
    tx: Transaction, job_id: str, outcome: Outcome, lease_token: str | None = None, by: str | None = None
) -> JobRecord | None:
    """Returns the job as it then stands. Nothing changes if it has ended, or if the lease that is given is lost.

    `by` is whoever cancels it.
    """
    job, result = job_records.get(tx, job_id), outcome.result
    if job is None or job.ended or (lease_token and not job.is_leased_to(lease_token)):
        return job
    if not job.workup:
        endings.end(tx, job, outcome, rules.canvas_holds(tx, job, result) if result and job.on_canvas else [])
        return job
    workup = records.get(tx, job.workup)
    assert workup
    workup.steps = [job if each.id == job.id else each for each in workup.steps]
    endings.end(tx, job, outcome, steps.holds_for(tx, workup, job.stage, result) if result else [])
    steps.settle(tx, workup, by)
    return job
