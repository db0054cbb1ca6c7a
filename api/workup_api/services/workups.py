"""Checks what a caller asks of a work-up, and plans it. `workflows.submission` then stores it."""

from typing import Any

import structlog

from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import NewJob
from workup.types import Options, Pin, RerunRequest, ResumeRequest, WorkupRequest
from workup.workflows import WorkupRecord, records, steps, submission, views
from workup.workflows.advance import advance
from workup.workflows.submission import Plan
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import lookup, replay, submit
from workup_api.services.state import service

log = structlog.get_logger()


def begin(asked: WorkupRequest, copied_from: list[str] | None = None) -> str:
    """Returns its id. It is erased with the jobs that it is `copied_from`."""
    release = service().pins.named(asked.release)
    chain = _chain(release, asked.chain, "chain")
    _check(asked, chain)
    plan = _plan([], asked.stages or chain, asked.options(), asked.inputs, asked.case, release, chain)
    assert plan.first
    submit.require_seen(plan.first, chain[chain.index(plan.stages[0]) :])
    plan.first.copied_from = copied_from or []
    made = submit.store([plan.first], lambda tx: submission.begin(tx, plan, asked.chain, asked.skip_review).id)
    log.info("workup_accepted", workup=made)
    return made


def resume(workup_id: str, asked: ResumeRequest) -> str:
    workup = lookup.workup_record(workup_id)
    submission.require_resumable(workup)
    before, release = request_of(workup), service().pins.following(workup.pin, asked.release)
    chain, done = _chain(release, workup.chain, "release"), [job.stage for job in workup.outputs]
    unfinished, ahead = workup.stages[len(done) :], submission.ahead_of(done, chain)
    was_withdrawn = bool(advance(workup.state).review)
    if not (ahead or unfinished or was_withdrawn):
        raise WorkupError("nothing_to_resume", "The work-up has reached the end of the chain.")
    _check(asked, ahead)
    stages = asked.stages or unfinished or ([] if was_withdrawn else ahead)
    options = before.options() | {"release": None} | asked.options()
    plan = _plan(done, stages, options, before.inputs | asked.inputs, before.case, release, chain)

    def change(tx: Transaction) -> str:
        (now,) = records.get_many(tx, [workup.id])
        submission.require_resumable(now)
        if now.version != workup.version:
            raise WorkupError("stale", "The work-up changed just before this resume. Read it again.")
        submission.resume(tx, now, plan)
        return workup.id

    return submit.store([plan.first] if plan.first else [], change)


def rerun(workup_id: str, asked: RerunRequest) -> str:
    """The same case through its whole chain, as a new work-up that is erased with the original."""
    before = request_of(original := lookup.workup_record(workup_id))
    options = before.options() | {"webhook": None, "deadline_seconds": None, "release": None} | asked.options()
    options |= asked.model_dump(include={"stages", "skip_review"})
    inputs = {stage: text for stage, text in (before.inputs | asked.inputs).items() if text}
    again = WorkupRequest(**options, case=before.case, chain=before.chain, inputs=inputs)
    return begin(again, [job.id for job in original.steps])


def replay_of(workup_id: str, release: str | None) -> str:
    jobs = replay.from_store((original := lookup.workup_record(workup_id)).steps, release)
    requests = [job.request for job in jobs]
    inputs = {each.stage: each.input for each in requests if each.input}
    asked = ResumeRequest(**requests[-1].model_dump(include=set(Options.model_fields)), inputs=inputs)
    plan = Plan(asked, jobs[-1].release, original.chain_stages, [each.stage for each in requests], None, caller().name)
    return submit.store(jobs, lambda tx: submission.replay(tx, plan, original, jobs).id)


def cancel(workup_id: str) -> None:
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        submission.cancel(tx, records.get_many(tx, [workup_id])[0], caller().name)


def request_of(workup: WorkupRecord) -> WorkupRequest:
    with service().db.read() as tx:
        return views.request(tx, workup)


def _chain(release: Pin | None, name: str | None, blamed: str) -> list[str]:
    manifest = service().pins.manifest(release)
    if name is not None and name not in manifest.chains:
        whose = f"the release {release.name}" if release else "the stage file"
        choice = f"choose from {', '.join(manifest.chains)}" if manifest.chains else "it has no [chains]"
        validation.refuse(blamed, because=f"{whose} lacks the chain that is asked for: {choice}")
    return manifest.chain if name is None else manifest.chains[name]


def _check(asked: ResumeRequest, ahead: list[str]) -> None:
    choice = f"choose from {', '.join(ahead) or 'none'}"
    if asked.stages and asked.stages != [stage for stage in ahead if stage in asked.stages]:
        validation.refuse("stages", because=f"{choice}, once each and in that order")
    for stage in asked.inputs.keys() - ahead:
        validation.refuse("inputs", stage, because=f"no stage that is still to run would read it: {choice}")


def _plan(
    done: list[str],
    stages: list[str],
    options: dict[str, Any],
    inputs: dict[str, str],
    case: Any,
    release: Pin | None,
    chain: list[str],
) -> Plan:
    """For `stages`, after those that are `done`. Raises for one that is sure to fail."""
    asked = ResumeRequest(**options, inputs={stage: text for stage, text in inputs.items() if text})
    requests = [steps.job_request(asked, stage, None if done or place else case) for place, stage in enumerate(stages)]
    for request in requests:
        submit.check(request, release)
    first = None if done else NewJob(requests[0], release=release)
    return Plan(asked, release, chain, done + stages, first, caller().name, caller().reviewer)
