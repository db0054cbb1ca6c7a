"""Plans a work-up's jobs, from a case or from where an earlier work-up stopped, and reads back what was asked."""

from itertools import takewhile
from typing import Any

from workup.errors import WorkupError
from workup.store import NewJob, NewWorkup, queries
from workup.types import JobRequest, Options, Pin, ResumeRequest, Workup, WorkupRequest
from workup_api.http import validation
from workup_api.services import lookup, submit
from workup_api.services.state import service


def begin(asked: WorkupRequest) -> tuple[list[NewJob], NewWorkup]:
    release = service().pins.named(asked.release)
    chain = _chain(release, asked.chain, "chain")
    _check(asked, chain)
    jobs, workup = _plan(asked.stages or chain, asked.options(), asked.inputs, asked.case, release)
    submit.require_seen(jobs[0], chain[chain.index(jobs[0].request.stage) :])
    workup.chain = asked.chain
    return jobs, workup


def resume(earlier: Workup, asked: ResumeRequest) -> tuple[list[NewJob], NewWorkup]:
    """A new work-up, which shares the jobs that succeeded."""
    if not earlier.ended:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it, or cancel it.")
    release = service().pins.following(lookup.workup_record(earlier.id).pin, asked.release)
    chain = _chain(release, earlier.chain, "release")
    done = list(takewhile(lambda job: job.status == "succeeded", earlier.jobs))
    unfinished = [job.stage for job in earlier.jobs[len(done) :]]
    ahead = chain[chain.index(done[-1].stage) + 1 :] if done and done[-1].stage in chain else chain
    if not ahead:
        raise WorkupError("nothing_to_resume", "The work-up has reached the end of the chain.")
    before = request_of(earlier)
    _check(asked, ahead)
    spent = {job.stage for job in done}
    inputs = {stage: text for stage, text in (before.inputs | asked.inputs).items() if text and stage not in spent}
    options = before.options() | asked.options()
    jobs, workup = _plan(asked.stages or unfinished or ahead, options, inputs, None if done else before.case, release)
    workup.chain = earlier.chain
    workup.earlier_jobs, workup.resumes = [job.id for job in done], earlier.id
    jobs[0].sources = workup.earlier_jobs[-1:]
    jobs[0].copied_from = [job.id for job in earlier.jobs[len(done) :]]
    return jobs, workup


def rerun(original: Workup, asked: ResumeRequest) -> tuple[list[NewJob], NewWorkup]:
    """The same case through its whole chain, as a new work-up that is erased with the original."""
    before = request_of(original)
    options = before.options() | {"webhook": None, "deadline_seconds": None, "release": None} | asked.options()
    inputs = {stage: text for stage, text in (before.inputs | asked.inputs).items() if text}
    jobs, workup = begin(
        WorkupRequest(**options, case=before.case, chain=before.chain, inputs=inputs, stages=asked.stages)
    )
    jobs[0].copied_from = lookup.workup_record(original.id).jobs
    return jobs, workup


def request_of(workup: Workup) -> WorkupRequest:
    """Its case, every stage's input, and the options of its last stage, which a resume goes on with."""
    db = service().db
    # Read before the requests, so that an erasure in between is seen and not taken for a lack of inputs.
    later = queries.later_inputs(db, workup.jobs[-1].id)
    requests = [request for job in workup.jobs if (request := queries.request(db, job.id))]
    if len(requests) < len(workup.jobs) or (case := requests[0].case) is None:
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    return WorkupRequest(
        **requests[-1].model_dump(include=set(Options.model_fields)),
        case=case,
        chain=workup.chain,
        inputs={request.stage: request.input for request in requests if request.input} | later,
        stages=[job.stage for job in workup.jobs],
    )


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


def _plan(
    stages: list[str], options: dict[str, Any], inputs: dict[str, str], case: Any, release: Pin | None
) -> tuple[list[NewJob], NewWorkup]:
    """The case is stored once, with the first job."""
    jobs = [
        NewJob(
            JobRequest(**options, stage=stage, input=inputs.get(stage), case=None if place else case), release=release
        )
        for place, stage in enumerate(stages)
    ]
    return jobs, NewWorkup(later_inputs={stage: text for stage, text in inputs.items() if stage not in stages})
