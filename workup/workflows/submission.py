"""What a submitter does to a work-up: begin, replay, resume and cancel. Each is one transaction."""

from dataclasses import dataclass
from typing import Any

from workup.db import Transaction, new_id, texts
from workup.errors import WorkupError
from workup.jobs import NewJob, creation, endings, queue
from workup.releases import catalog
from workup.types import ACTIVE, Pin, ResumeRequest
from workup.workflows import history, records, steps
from workup.workflows.records import WorkupRecord


@dataclass(repr=False)
class Plan:
    """What a work-up is to do from now on. The caller has checked each stage's request."""

    # Its options, and every stage's input.
    asked: ResumeRequest
    release: Pin | None
    chain_stages: list[str]
    # Every stage, including those that have run.
    stages: list[str]
    # The job with the case, unless the first stage has succeeded.
    first: NewJob | None
    by: str
    # Whether that caller is a reviewer or an admin.
    may_skip_review: bool = False


def begin(tx: Transaction, plan: Plan, chain: str | None = None, skips_review: bool = False) -> WorkupRecord:
    workup = _create(tx, plan, chain=chain, skips_review=skips_review)
    _fix_rules(tx, workup, plan)
    steps.settle(tx, workup, plan.by, plan.first)
    return workup


def replay(tx: Transaction, plan: Plan, original: WorkupRecord, jobs: list[NewJob]) -> WorkupRecord:
    """Each job has its original's prompt, so all of them can run at once."""
    workup = _create(tx, plan, chain=original.chain, replay_of=original.id)
    for job in jobs:
        steps.add(tx, workup, job, catalog.id_for_new_work(tx, job.release))
    steps.settle(tx, workup, plan.by)
    return workup


def require_resumable(workup: WorkupRecord) -> None:
    if workup.status in ACTIVE:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it, or cancel it.")
    if workup.status == "needs_review":
        raise WorkupError("review_needed", "The work-up waits for review. It goes on when a reviewer signs it.")
    if workup.status == "rejected":
        raise WorkupError("rejected", "A reviewer has rejected the work-up. Submit the case again, or rerun it.")
    require_current(workup)


def require_current(workup: WorkupRecord) -> None:
    """Work-ups that branched from one another share their first jobs, and one of them may have amended such a job."""
    for job in workup.steps:
        if job.superseded_by:
            message = f"The output of {job.stage} was replaced by job {job.superseded_by}. Go on in that job's work-up."
            raise WorkupError("stale", message)


def resume(tx: Transaction, workup: WorkupRecord, plan: Plan) -> None:
    """Goes on from its last output."""
    require_resumable(workup)
    queue.require_capacity(tx, workup.owner)
    dropped = steps.drop_from(tx, workup, len(workup.outputs))
    records.change(tx, workup, **_columns(tx, plan), withdrawn=False)
    texts.replace(tx, workup.id, {"request": plan.asked.model_dump_json(exclude_defaults=True)})
    _fix_rules(tx, workup, plan)
    steps.hold_outputs(tx, workup)
    history.append(tx, workup, "resume", plan.by, jobs=[job.id for job in dropped], release=_name(plan))
    steps.settle(tx, workup, plan.by, plan.first)


def cancel(tx: Transaction, workup: WorkupRecord, by: str) -> None:
    """One that waits for review is withdrawn from the reviewers' queue, until it is resumed."""
    if workup.status in (*ACTIVE, "needs_review"):
        cancel_jobs(tx, workup, "The job was cancelled.")
        records.change(tx, workup, withdrawn=True)
        steps.settle(tx, workup, by)


def cancel_jobs(tx: Transaction, workup: WorkupRecord, message: str) -> None:
    for job in workup.steps:
        if not job.ended:
            endings.end(tx, job, endings.cancelled(message=message))


def ahead_of(done: list[str], chain: list[str]) -> list[str]:
    """The stages of the chain that follow those that have an output."""
    last = max((chain.index(stage) for stage in done if stage in chain), default=-1)
    return chain[last + 1 :]


def _create(tx: Transaction, plan: Plan, **columns: Any) -> WorkupRecord:
    queue.require_capacity(tx, plan.by)
    workup_id = new_id()
    tx.append(
        "wu_workups", id=workup_id, owner=plan.by, status="queued", created=tx.now, **_columns(tx, plan), **columns
    )
    texts.put(tx, workup_id, {"request": plan.asked.model_dump_json(exclude_defaults=True)})
    (workup,) = records.get_many(tx, [workup_id])
    history.append(tx, workup, "submission", plan.by, release=_name(plan))
    return workup


def _columns(tx: Transaction, plan: Plan) -> dict[str, Any]:
    return {
        "group": plan.asked.group,
        "webhook": plan.asked.webhook,
        "release_id": catalog.id_for_new_work(tx, plan.release),
        "chain_stages": plan.chain_stages,
        "stages": plan.stages,
        "deadline": creation.deadline_in(tx, plan.asked.deadline_seconds),
    }


def _fix_rules(tx: Transaction, workup: WorkupRecord, plan: Plan) -> None:
    optional = ahead_of([job.stage for job in workup.steps], workup.chain_stages)
    steps.add_rules(tx, workup)
    found = steps.rules_of(tx, workup, [] if workup.skips_review else optional)
    if workup.replay_of and found:
        raise WorkupError("review_needed", "A stage of this replay asks for review. Resume the original instead.")
    if workup.skips_review and not plan.may_skip_review:
        if not workup.ruled_by:
            raise WorkupError("no_worker", "No worker has loaded its stages yet, so review cannot be skipped.")
        if found:
            raise WorkupError("forbidden", "A stage asks for review. Only a reviewer or an admin may skip it.")


def _name(plan: Plan) -> str | None:
    return plan.release.name if plan.release else None
