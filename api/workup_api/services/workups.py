"""Checks what a caller asks of a work-up, and plans it. `workflows.submission` then stores it."""

from itertools import takewhile
from typing import Any

import structlog

from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import NewJob
from workup.types import CommonOptions, ReleasePin, RerunRequest, ResumeRequest, TurnRequest, WorkupRequest
from workup.workflows import WorkupRecord, interviews, records, steps, submission, views
from workup.workflows.advance import pending_review
from workup.workflows.submission import WorkupPlan
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import lookup, replay, submit
from workup_api.services.state import service

log = structlog.get_logger()


def begin(body: WorkupRequest, copied_from: list[str] | None = None) -> str:
    """Returns the new work-up's id. Erasing the jobs in `copied_from` will erase it too."""
    release = service().release_resolver.pin_for(body.release)
    chain = _chain(release, body.chain, "chain")
    _check_stages(body, chain)
    plan = _plan([], body.stages or chain, body.options(), body.inputs, release, chain)
    plan.first = _first_job(plan, body)
    submit.require_media_stage(plan.first, chain[chain.index(plan.stages[0]) :])
    plan.first.copied_from = copied_from or []
    made = submit.store([plan.first], lambda tx: submission.begin(tx, plan, body).id)
    log.info("workup_accepted", workup=made)
    return made


def resume(workup_id: str, body: ResumeRequest) -> str:
    workup = lookup.workup_record(workup_id)
    submission.require_resumable(workup)
    before, release = request_of(workup), service().release_resolver.inherited_pin(workup.pin, body.release)
    chain, done = _chain(release, workup.chain, "release"), workup.finished_stages
    unfinished, ahead = workup.stages[len(done) :], submission.stages_after(done, chain)
    was_withdrawn = bool(pending_review(workup.state))
    if not (ahead or unfinished or was_withdrawn):
        raise WorkupError("nothing_to_resume", "The work-up has reached the end of the chain.")
    _check_stages(body, ahead)
    stages = body.stages or unfinished or ([] if was_withdrawn else ahead)
    options = before.options() | {"release": None} | body.options()
    plan = _plan(done, stages, options, before.inputs | body.inputs, release, chain)
    if not workup.outputs:
        plan.first = _first_job(plan, before)
    elif (begun := workup.outputs[-1].stage) not in [*done, *stages[:1]]:
        validation.refuse_field("stages", because=f"its interview is under way, so they must begin with {begun}")
    if (awaited := workup.awaited) in stages and awaited not in plan.asked.inputs:
        validation.refuse_field("inputs", str(awaited), because="the work-up waits for this input")

    def change(tx: Transaction) -> str:
        (now,) = records.get_many(tx, [workup.id])
        submission.require_resumable(now)
        if now.version != workup.version:
            raise WorkupError("stale", "The work-up changed just before this resume. Read it again.")
        submission.resume(tx, now, plan)
        return workup.id

    return submit.store([plan.first] if plan.first else [], change)


def rerun(workup_id: str, body: RerunRequest) -> str:
    """Runs the same case through its whole stage chain, as a new work-up that is erased with the original.

    An interview is not repeated: its transcript becomes the case.
    """
    before = request_of(original := lookup.workup_record(workup_id))
    options = before.options() | {"webhook": None, "deadline_seconds": None, "release": None} | body.options()
    options |= body.model_dump(include={"stages", "skip_review"})
    inputs = {stage: text for stage, text in (before.inputs | body.inputs).items() if text}
    with service().db.read() as tx:
        case = views.transcript(tx, original)
    interviewed = before.interviewed or any(job.asked or job.stage in original.closed for job in original.steps)
    options["patient"] = before.patient
    again = WorkupRequest(**options, case=case, interviewed=interviewed, chain=before.chain, inputs=inputs)
    return begin(again, [job.id for job in original.steps])


def replay_of(workup_id: str, release: str | None) -> str:
    jobs = replay.from_store((original := lookup.workup_record(workup_id)).steps, release)
    requests = [job.request for job in jobs]
    inputs = {each.stage: each.input for each in requests if each.input}
    body = ResumeRequest(**requests[-1].model_dump(include=set(CommonOptions.model_fields)), inputs=inputs)
    stages = original.stages[: original.stages.index(requests[-1].stage) + 1]
    stages += takewhile(original.skipped.__contains__, original.stages[len(stages) :])
    plan = WorkupPlan(body, jobs[-1].release, original.chain_stages, stages, None, caller().name)
    return submit.store(jobs, lambda tx: submission.replay(tx, plan, original, jobs).id)


def take_turn(workup_id: str, body: TurnRequest) -> str:
    workup_id, by = lookup.workup_record(workup_id).id, caller().name

    def change(tx: Transaction) -> str:
        interviews.take_turn(tx, records.get_many(tx, [workup_id])[0], body, by)
        return workup_id

    return submit.store([], change)


def cancel(workup_id: str) -> None:
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        submission.cancel(tx, records.get_many(tx, [workup_id])[0], caller().name)


def request_of(workup: WorkupRecord) -> WorkupRequest:
    with service().db.read() as tx:
        return views.request(tx, workup)


def _chain(release: ReleasePin | None, name: str | None, error_field: str) -> list[str]:
    manifest = service().release_resolver.manifest(release)
    if name is not None and name not in manifest.chains:
        whose = f"the release {release.name}" if release else "the stage file"
        choice = f"choose from {', '.join(manifest.chains)}" if manifest.chains else "it has no [chains]"
        validation.refuse_field(error_field, because=f"{whose} lacks the chain that is asked for: {choice}")
    return manifest.chain if name is None else manifest.chains[name]


def _check_stages(body: ResumeRequest, ahead: list[str]) -> None:
    choice = f"choose from {', '.join(ahead) or 'none'}"
    if body.stages and body.stages != [stage for stage in ahead if stage in body.stages]:
        validation.refuse_field("stages", because=f"{choice}, once each and in that order")
    for stage in body.inputs.keys() - ahead:
        validation.refuse_field("inputs", stage, because=f"no stage that is still to run would read it: {choice}")


def _plan(
    done: list[str],
    stages: list[str],
    options: dict[str, Any],
    inputs: dict[str, str],
    release: ReleasePin | None,
    chain: list[str],
) -> WorkupPlan:
    """Plans `stages`, after those that are `done`. Raises if one of them is sure to fail."""
    body = ResumeRequest(**options, inputs={stage: text for stage, text in inputs.items() if text})
    for stage in stages:
        submit.check(steps.job_request(body, stage), release)
    return WorkupPlan(body, release, chain, done + stages, None, caller().name, caller().reviewer)


def _first_job(plan: WorkupPlan, body: WorkupRequest) -> NewJob:
    """The job that holds the case. It must be able to run at once."""
    known = service().release_resolver.stage_config(plan.release).stages
    stages = [name for name in plan.stages if not (body.interviewed and name in known and known[name].interview)]
    if not stages:
        validation.refuse_field("stages", because="a finished transcript needs a stage that is not an interview")
    key = known[stages[0]].key_needing_earlier_stage(body.chain) if stages[0] in known else None
    if key == "needs_input" and stages[0] not in plan.asked.inputs:
        validation.refuse_field("inputs", stages[0], because="a work-up cannot begin by waiting for it, so give it now")
    if key in ("when", "for_each"):
        validation.refuse_field("stages", because=f"{stages[0]} has `{key}`, so it needs the stages before it")
    submit.check(request := steps.job_request(plan.asked, stages[0], body.case), plan.release)
    return NewJob(request, release=plan.release)
