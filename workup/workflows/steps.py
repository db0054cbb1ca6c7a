"""Carries out what `advance` decides: creates the next job, or records that the work-up has stopped."""

from collections.abc import Sequence
from typing import Any

from workup.db import Transaction, texts
from workup.errors import JobError
from workup.jobs import JobRecord, NewJob, creation, endings, parts, queries
from workup.jobs import records as job_records
from workup.types import ACTIVE, Hold, JobRequest, Result, ResumeRequest, Rules
from workup.types.workups import EventKind
from workup.workflows import history, records, rules
from workup.workflows.advance import Decision, advance
from workup.workflows.records import WorkupRecord


def settle(tx: Transaction, workup: WorkupRecord, by: str | None = None, first: NewJob | None = None) -> None:
    """Call it after each change. `by` made that change. `first` is the job with the case, if it may have to run."""
    decision = advance(workup.state)
    if decision.run:
        _run(tx, workup, decision.run, first)
        decision = advance(workup.state)
    is_new = decision.status != workup.status
    waits = decision.status == "needs_review"
    records.change(
        tx,
        workup,
        status=decision.status,
        waiting_since=workup.waiting_since or (tx.now if waits else None),
        signed=decision.status == "succeeded" and all(job.signatures for job in workup.steps),
    )
    if is_new:
        renew_expiry(tx, workup)
        _record_stop(tx, workup, decision, by)


def add(tx: Transaction, workup: WorkupRecord, job: NewJob, release_id: int | None, waiting: bool = False) -> JobRecord:
    """Makes the job the work-up's next step."""
    job.sources = [earlier.id for earlier in workup.steps[-1:]]
    links = {"workup": workup.id, "skips_review": workup.skips_review}
    record = creation.insert(tx, workup.owner, job, release_id, workup.deadline, waiting, **links)
    place = {"workup_id": workup.id, "step": len(workup.steps)}
    # The revisions of one step repeat its input, so erasing any of them erases all.
    for revision in tx.column("SELECT job_id FROM wu_steps WHERE workup_id = :workup_id AND step = :step", **place):
        texts.link(tx, [revision], job.id)
        texts.link(tx, [job.id], revision)
    tx.insert("wu_steps", **place, job_id=job.id, is_current=True)
    workup.steps.append(record)
    return record


def drop_from(tx: Transaction, workup: WorkupRecord, step: int) -> list[JobRecord]:
    """These jobs stay in the history, and their steps will run again."""
    tx.run("UPDATE wu_steps SET is_current = FALSE WHERE workup_id = :id AND step >= :step", id=workup.id, step=step)
    workup.steps, dropped = workup.steps[:step], workup.steps[step:]
    return dropped


def holds_for(tx: Transaction, workup: WorkupRecord, stage: str, result: Result) -> list[Hold]:
    if workup.skips_review or workup.replay_of:
        return []
    if not workup.ruled_by:
        add_rules(tx, workup)
    return rules.holds(rules_of(tx, workup), stage, result)


def add_rules(tx: Transaction, workup: WorkupRecord) -> None:
    """Those of its release and of the default, as they now are. A rule that once applied to it always does."""
    hashes = {*(workup.ruled_by or ()), *rules.in_force(tx, workup.release_id)}
    records.change(tx, workup, ruled_by=sorted(hashes))


def rules_of(tx: Transaction, workup: WorkupRecord, optional: Sequence[str] = ()) -> Rules:
    return rules.for_stages(rules.outlines_of(tx, workup.ruled_by or []), workup.chain, workup.stages, optional)


def hold_outputs(tx: Transaction, workup: WorkupRecord) -> None:
    """Applies the work-up's rules to the outputs that it has already, after the rules have changed."""
    for job in workup.steps:
        if not job.held and (result := queries.result(tx, job)) and (held := holds_for(tx, workup, job.stage, result)):
            job_records.change(tx, job, held=held)


def options(tx: Transaction, workup: WorkupRecord) -> ResumeRequest:
    """What each of its new jobs is asked with, and every stage's input."""
    stored = parts.unhashed(workup.id, texts.get(tx, [workup.id], ["request"])[workup.id], "request")
    if stored is None:
        raise JobError("text_gone", "The work-up's text has expired or was erased.")
    return ResumeRequest.model_validate_json(stored)


def job_request(asked: ResumeRequest, stage: str, case: Any = None) -> JobRequest:
    """The case is stored once, with the first job."""
    return JobRequest(**asked.options(), stage=stage, input=asked.inputs.get(stage), case=case)


def renew_expiry(tx: Transaction, workup: WorkupRecord) -> None:
    """Its retention counts from its last change, and not while it runs."""
    if workup.status in ACTIVE:
        kept = None
    elif workup.status == "needs_review" or history.has(tx, workup, "signature"):
        kept = tx.settings.signed_retention_ms
    else:
        kept = tx.settings.retention_ms
    texts.expire_in(tx, "workup", workup.id, kept)


def _run(tx: Transaction, workup: WorkupRecord, stage: str, first: NewJob | None) -> None:
    if first and not workup.steps:
        add(tx, workup, first, workup.release_id)
        return
    try:
        asked = options(tx, workup)
    except JobError as error:
        # The stage before has succeeded, and its result must still be stored.
        job = add(tx, workup, NewJob(JobRequest(stage=stage, group=workup.group)), workup.release_id, waiting=True)
        endings.end(tx, job, endings.failed(error.code, error.message))
    else:
        add(tx, workup, NewJob(job_request(asked, stage)), workup.release_id)


def _record_stop(tx: Transaction, workup: WorkupRecord, decision: Decision, by: str | None) -> None:
    if decision.status == "needs_review" and decision.review:
        job, reasons = workup.steps[decision.review.step], list(decision.review.reasons)
        history.append(tx, workup, "hold", None, stage=job.stage, job_id=job.id, reasons=reasons)
        history.announce(tx, workup, "review_needed", review={"stage": job.stage, "reasons": reasons})
    elif decision.status not in ACTIVE:
        if decision.status in ("failed", "cancelled"):
            where = [{"stage": job.stage, "job_id": job.id} for job in workup.steps if job.status == decision.status]
            kind: EventKind = "failure" if decision.status == "failed" else "cancellation"
            history.append(tx, workup, kind, by, **next(iter(where), {}))
        history.announce(tx, workup, decision.status)
