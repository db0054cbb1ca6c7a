"""Plans a work-up's jobs, from a case or from where an earlier work-up stopped, and reads back what was asked."""

from itertools import takewhile
from typing import Any

from workup.errors import WorkupError
from workup.store import NewJob, NewWorkup, queries
from workup.types import JobRequest, Options, Pin, RerunRequest, ResumeRequest, Workup, WorkupRequest
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import lookup, submit
from workup_api.services.state import service

Plan = tuple[list[NewJob], NewWorkup]


def begin(asked: WorkupRequest) -> Plan:
    release = service().pins.named(asked.release)
    chain = _chain(release, asked.chain, "chain")
    _check(asked, chain)
    jobs, workup = _plan(asked.stages or chain, asked.options(), asked.inputs, asked.case, release)
    submit.require_seen(jobs[0], chain[chain.index(jobs[0].request.stage) :])
    workup.chain = asked.chain
    workup.skips_review = asked.skip_review and _ask_for_review(release, chain)
    if workup.skips_review and not caller().reviewer:
        raise WorkupError("forbidden", "A stage asks for review. Only a reviewer or an admin may skip it.")
    return jobs, workup


def resume(earlier: Workup, asked: ResumeRequest) -> Plan:
    """A new work-up, which shares the jobs that succeeded."""
    if not earlier.ended:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it, or cancel it.")
    record = lookup.workup_record(earlier.id)
    if earlier.review and earlier.review.state == "needed":
        raise WorkupError("review_needed", "The work-up waits for review. It goes on when a reviewer signs it.")
    release = service().pins.following(record.pin, asked.release)
    chain = _chain(release, earlier.chain, "release")
    done = [job.stage for job in takewhile(lambda job: job.status == "succeeded", earlier.jobs)]
    if earlier.replay_of and _ask_for_review(record.pin, done):
        raise WorkupError("review_needed", "A stage of this replay asks for review. Resume the original instead.")
    unfinished = [job.stage for job in earlier.jobs[len(done) :]]
    ahead = chain[chain.index(done[-1]) + 1 :] if done and done[-1] in chain else chain
    if not ahead:
        raise WorkupError("nothing_to_resume", "The work-up has reached the end of the chain.")
    _check(asked, ahead)
    stages = asked.stages or unfinished or ahead
    jobs, workup = carry_on(earlier, len(done), stages, asked, release)
    if record.unsigned and unfinished:
        if set(stages) - set(unfinished):
            validation.refuse("stages", because=f"until its amendment is signed, choose from {', '.join(unfinished)}")
        workup.unsigned, workup.held_back = True, unfinished[unfinished.index(stages[-1]) + 1 :] + record.held_back
    return jobs, workup


def carry_on(earlier: Workup, kept: int, stages: list[str], asked: ResumeRequest, release: Pin | None) -> Plan:
    """These stages, behind so many of the earlier work-up's jobs."""
    record, before = lookup.workup_record(earlier.id), request_of(earlier)
    spent = {job.stage for job in earlier.jobs[:kept]}
    inputs = {stage: text for stage, text in (before.inputs | asked.inputs).items() if text and stage not in spent}
    jobs, workup = _plan(stages, before.options() | asked.options(), inputs, None if kept else before.case, release)
    workup.chain, workup.skips_review = earlier.chain, record.skips_review
    workup.earlier_jobs, workup.resumes = record.jobs[:kept], earlier.id
    jobs[0].sources, jobs[0].copied_from = workup.earlier_jobs[-1:], record.jobs[kept:]
    return jobs, workup


def rerun(original: Workup, asked: RerunRequest) -> Plan:
    """The same case through its whole chain, as a new work-up that is erased with the original."""
    before = request_of(original)
    options = before.options() | {"webhook": None, "deadline_seconds": None, "release": None} | asked.options()
    options |= asked.model_dump(include={"stages", "skip_review"})
    inputs = {stage: text for stage, text in (before.inputs | asked.inputs).items() if text}
    jobs, workup = begin(WorkupRequest(**options, case=before.case, chain=before.chain, inputs=inputs))
    jobs[0].copied_from = lookup.workup_record(original.id).jobs
    return jobs, workup


def request_of(workup: Workup) -> WorkupRequest:
    """Its case, every stage's input, and the options of its last stage, which a resume goes on with."""
    db, ids = service().db, lookup.workup_record(workup.id).jobs
    # Read before the requests, so that an erasure in between is seen and not taken for a lack of inputs.
    later = queries.later_inputs(db, ids[-1])
    requests = [request for job_id in ids if (request := queries.request(db, job_id))]
    if len(requests) < len(ids) or (case := requests[0].case) is None:
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    return WorkupRequest(
        **requests[-1].model_dump(include=set(Options.model_fields)),
        case=case,
        chain=workup.chain,
        inputs={request.stage: request.input for request in requests if request.input} | later,
        stages=[request.stage for request in requests],
    )


def _ask_for_review(release: Pin | None, stages: list[str]) -> bool:
    return any(stage.review for stage in service().pins.manifest(release).stages if stage.name in stages)


def _chain(release: Pin | None, name: str | None, blamed: str) -> list[str]:
    manifest = service().pins.manifest(release)
    if name is not None and name not in manifest.chains:
        whose = f"the release {release.name}" if release else "the stage file"
        choice = f"choose from {', '.join(manifest.chains)}" if manifest.chains else "it has no [chains]"
        validation.refuse(blamed, because=f"{whose} lacks the chain that is asked for: {choice}")
    return manifest.chain if name is None else manifest.chains[name]


def _check(asked: ResumeRequest, ahead: list[str]) -> None:
    choice = f"choose from {', '.join(ahead)}"
    if asked.stages and asked.stages != [stage for stage in ahead if stage in asked.stages]:
        validation.refuse("stages", because=f"{choice}, once each and in that order")
    for stage in asked.inputs.keys() - ahead:
        validation.refuse("inputs", stage, because=f"no stage that is still to run would read it: {choice}")


def _plan(stages: list[str], options: dict[str, Any], inputs: dict[str, str], case: Any, release: Pin | None) -> Plan:
    """The case is stored once, with the first job."""
    jobs = [
        NewJob(
            JobRequest(**options, stage=stage, input=inputs.get(stage), case=None if place else case), release=release
        )
        for place, stage in enumerate(stages)
    ]
    return jobs, NewWorkup(later_inputs={stage: text for stage, text in inputs.items() if stage not in stages})
