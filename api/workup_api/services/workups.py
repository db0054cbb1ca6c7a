"""Plans a work-up's jobs: from a case, or from where an earlier work-up stopped."""

from itertools import takewhile
from typing import Any

from workup.errors import WorkupError
from workup.store import NewJob, NewWorkup, queries
from workup.types import JobRequest, Options, ResumeRequest, Workup, WorkupRequest
from workup_api.http import validation
from workup_api.services.state import service


def begin(asked: WorkupRequest) -> tuple[list[NewJob], NewWorkup]:
    chain = service().fleet.view().manifest.chain
    _check(asked, chain)
    return _plan(asked.stages or chain, asked.options(), asked.inputs, asked.case)


def resume(earlier: Workup, asked: ResumeRequest) -> tuple[list[NewJob], NewWorkup]:
    """A new work-up, which shares the jobs that succeeded."""
    if not earlier.ended:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it, or cancel it.")
    db, chain = service().db, service().fleet.view().manifest.chain
    done = list(takewhile(lambda job: job.status == "succeeded", earlier.jobs))
    unfinished = [job.stage for job in earlier.jobs[len(done) :]]
    ahead = chain[chain.index(done[-1].stage) + 1 :] if done and done[-1].stage in chain else chain
    if not ahead:
        raise WorkupError("nothing_to_resume", "The work-up has reached the end of the chain.")
    requests = [request for job in earlier.jobs if (request := queries.request(db, job.id))]
    if len(requests) < len(earlier.jobs):
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    _check(asked, ahead)
    options = {**requests[-1].model_dump(include=set(Options.model_fields)), **asked.options()}
    inputs = {request.stage: request.input for request in requests[len(done) :] if request.input}
    inputs |= queries.later_inputs(db, earlier.jobs[-1].id) | asked.inputs
    jobs, workup = _plan(asked.stages or unfinished or ahead, options, inputs, None if done else requests[0].case)
    workup.earlier_jobs, workup.resumes = [job.id for job in done], earlier.id
    jobs[0].sources = workup.earlier_jobs[-1:]
    jobs[0].copied_from = [job.id for job in earlier.jobs[len(done) :]]
    return jobs, workup


def _check(asked: ResumeRequest, ahead: list[str]) -> None:
    choice = f"choose from {', '.join(ahead)}"
    if asked.stages and asked.stages != [stage for stage in ahead if stage in asked.stages]:
        validation.refuse("stages", because=f"{choice}, once each and in that order")
    for stage in asked.inputs.keys() - ahead:
        validation.refuse("inputs", stage, because=f"no stage that is still to run would read it: {choice}")


def _plan(
    stages: list[str], options: dict[str, Any], inputs: dict[str, str], case: Any
) -> tuple[list[NewJob], NewWorkup]:
    """The case is stored once, with the first job."""
    jobs = [
        NewJob(JobRequest(**options, stage=stage, input=inputs.get(stage), case=None if place else case))
        for place, stage in enumerate(stages)
    ]
    return jobs, NewWorkup(later_inputs={stage: text for stage, text in inputs.items() if stage not in stages})
