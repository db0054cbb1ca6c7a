"""What a submitter does to a work-up: begin, replay, resume and cancel. Each is one transaction."""

from dataclasses import dataclass
from typing import Any

from workup.db import Transaction, new_id, texts
from workup.errors import WorkupError
from workup.jobs import NewJob, creation, endings, queue
from workup.releases import catalog
from workup.types import ACTIVE_STATUSES, ReleasePin, ResumeRequest, WorkupRequest
from workup.workflows import history, holds, records, steps
from workup.workflows.records import WorkupRecord


@dataclass(repr=False)
class WorkupPlan:
    """What a work-up is to do from now on. The caller has checked each stage's request."""

    # The work-up's options, and every stage's input.
    asked: ResumeRequest
    release: ReleasePin | None
    chain_stages: list[str]
    # Every stage, including those that have run.
    stages: list[str]
    # The job with the case, unless the first stage has succeeded.
    first: NewJob | None
    by: str
    # Whether that caller is a reviewer or an admin.
    may_skip_review: bool = False


def begin(tx: Transaction, plan: WorkupPlan, request: WorkupRequest) -> WorkupRecord:
    workup = _create(tx, plan, chain=request.chain, skips_review=request.skip_review, interviewed=request.interviewed)
    if request.patient:
        texts.put(tx, workup.id, {"patient": request.patient.model_dump_json(exclude_none=True)})
    _pin_review_rules(tx, workup, plan)
    _skip_to_first(tx, workup, plan)
    steps.advance_workup(tx, workup, plan.by, plan.first)
    return workup


def replay(tx: Transaction, plan: WorkupPlan, original: WorkupRecord, jobs: list[NewJob]) -> WorkupRecord:
    """Creates a replay of a work-up. Each job has its original's prompt, so all of them can run at once."""
    skipped = [stage for stage in original.skipped if stage in plan.stages]
    closed = list(dict.fromkeys(job.request.stage for job in jobs if job.turn))
    workup = _create(tx, plan, chain=original.chain, replay_of=original.id, skipped=skipped, closed=closed)
    for job in jobs:
        steps.add(tx, workup, job, catalog.id_for_new_work(tx, job.release))
    steps.advance_workup(tx, workup, plan.by)
    return workup


def require_resumable(workup: WorkupRecord) -> None:
    if workup.status in ACTIVE_STATUSES:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it, or cancel it.")
    if workup.status == "needs_review":
        raise WorkupError("review_needed", "The work-up waits for review. It continues when a reviewer signs it.")
    if workup.open_question:
        raise WorkupError(
            "answer_needed", "The work-up waits for an answer. Send that, or end the interview, at /turns."
        )
    if workup.status == "rejected":
        raise WorkupError("rejected", "A reviewer has rejected the work-up. Submit the case again, or rerun it.")
    require_current(workup)


def require_current(workup: WorkupRecord) -> None:
    """Refuses a work-up whose job was amended elsewhere. Imported work-ups that branched share their first jobs."""
    for job in workup.steps:
        if job.superseded_by:
            message = (
                f"The output of {job.stage} was replaced by job {job.superseded_by}. Continue in that job's work-up."
            )
            raise WorkupError("stale", message)


def resume(tx: Transaction, workup: WorkupRecord, plan: WorkupPlan) -> None:
    """Continues the work-up from its last output."""
    require_resumable(workup)
    queue.require_capacity(tx, workup.owner)
    steps.remove_from_current(tx, workup, dropped := workup.steps[len(workup.outputs) :])
    closed = [stage for stage in workup.closed if any(job.stage == stage for job in workup.steps)]
    records.update(tx, workup, **_columns(tx, plan), closed=closed, withdrawn=False)
    texts.replace(tx, workup.id, {"request": plan.asked.model_dump_json(exclude_defaults=True)})
    _pin_review_rules(tx, workup, plan)
    _skip_to_first(tx, workup, plan)
    holds.reapply_rules(tx, workup)
    history.append(tx, workup, "resume", plan.by, jobs=[job.id for job in dropped], release=_release_name(plan))
    steps.advance_workup(tx, workup, plan.by, plan.first)


def cancel(tx: Transaction, workup: WorkupRecord, by: str) -> None:
    """Cancels the work-up's jobs. A work-up that waits for a person is withdrawn until it is resumed."""
    if workup.status in (*ACTIVE_STATUSES, "needs_review", "needs_input"):
        steps.cancel_jobs(tx, workup, endings.cancelled())
        records.update(tx, workup, withdrawn=True)
        steps.advance_workup(tx, workup, by)


def stages_after(done: list[str], chain: list[str]) -> list[str]:
    """Returns the stages of the stage chain that come after those in `done`."""
    last = max((chain.index(stage) for stage in done if stage in chain), default=-1)
    return chain[last + 1 :]


def _create(tx: Transaction, plan: WorkupPlan, **columns: Any) -> WorkupRecord:
    queue.require_capacity(tx, plan.by)
    workup_id = new_id()
    tx.append(
        "wu_workups", id=workup_id, owner=plan.by, status="queued", created=tx.now, **_columns(tx, plan), **columns
    )
    texts.put(tx, workup_id, {"request": plan.asked.model_dump_json(exclude_defaults=True)})
    (workup,) = records.get_many(tx, [workup_id])
    history.append(tx, workup, "submission", plan.by, release=_release_name(plan))
    return workup


def _columns(tx: Transaction, plan: WorkupPlan) -> dict[str, Any]:
    return {
        "group": plan.asked.group,
        "webhook": plan.asked.webhook,
        "release_id": catalog.id_for_new_work(tx, plan.release),
        "chain_stages": plan.chain_stages,
        "stages": plan.stages,
        "deadline": creation.deadline_in(tx, plan.asked.deadline_seconds),
    }


def _pin_review_rules(tx: Transaction, workup: WorkupRecord, plan: WorkupPlan) -> None:
    optional = stages_after(workup.finished_stages, workup.chain_stages)
    holds.add_rules(tx, workup)
    found = holds.rules_of(tx, workup, [] if workup.skips_review else optional)
    if workup.replay_of and found:
        raise WorkupError("review_needed", "A stage of this replay asks for review. Resume the original instead.")
    if workup.skips_review and not plan.may_skip_review:
        if not workup.ruled_by:
            raise WorkupError("no_worker", "No worker has loaded its stages yet, so review cannot be skipped.")
        if found:
            raise WorkupError("forbidden", "A stage asks for review. Only a reviewer or an admin may skip it.")


def _skip_to_first(tx: Transaction, workup: WorkupRecord, plan: WorkupPlan) -> None:
    """Skips the stages before the plan's first job. A finished transcript skips the interview stages in this way."""
    if plan.first:
        records.update(tx, workup, skipped=plan.stages[: plan.stages.index(plan.first.request.stage)])


def _release_name(plan: WorkupPlan) -> str | None:
    return plan.release.name if plan.release else None
