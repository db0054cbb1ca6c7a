"""Jobs: submit, poll, list, cancel, replay and erase."""

from flask import Response
from pydantic import Field

from workup.errors import WorkupError
from workup.jobs import NewJob, lists, queries
from workup.types import Job, JobInput, JobRequest, JobStatus, Letters, Page, ReplayRequest
from workup_api.auth import caller
from workup_api.http import ListQuery, Router, WaitQuery
from workup_api.services import lookup, replay, service, submit
from workup_api.services.erase import erase

router = Router("Jobs")


class JobListQuery(ListQuery):
    id: lookup.IdPrefix = None
    status: JobStatus | None = Field(None, description="Only the jobs with this status.")
    stage: str | None = Field(None, max_length=64, description="Only the jobs of this stage.")


@router.route("POST", "/v1/jobs", creates="/v1/jobs", media_in=lambda body: body.media)
def submit_job(body: JobRequest) -> Job:
    """Submit a job, which is one generation by one stage.

    Give `prompt`, `messages` or `case`. Status 202 means that the job is stored and will end, even if no worker is
    running yet. Get its result from `GET /v1/jobs/{job_id}?wait=60`, or stream its events.
    """
    if not body.has_prompt and body.case is None:
        raise WorkupError("invalid_request", "prompt or messages is required, or case")

    def make() -> NewJob:
        submit.require_media_stage(job := submit.new_job(body), [body.stage])
        return job

    return submit.submit_job(make)


@router.route("GET", "/v1/jobs")
def list_jobs(query: JobListQuery) -> Page[Job]:
    """List jobs, newest first.

    An admin sees everyone's jobs, and other callers see their own.
    """
    with service().db.read() as tx:
        page = lists.jobs(tx, owner=caller().owner_filter, **query.model_dump())
    lookup.log_jobs_shown(page.items)
    return page


@router.route("GET", "/v1/jobs/<job_id>")
def get_job(job_id: str, query: WaitQuery) -> Job:
    """Get a job, with its result and receipt once it has ended.

    With `wait`, the response comes when the job ends or after that many seconds. Repeat the call until `status` is
    `succeeded`, `failed` or `cancelled`.
    """
    return service().waiters.poll(lambda: lookup.job(job_id), query.seconds)


@router.route("GET", "/v1/jobs/<job_id>/request", returns=JobRequest)
def get_job_request(job_id: str) -> Response:
    """Get a job's request as it was sent.

    Fields that have their default values are left out. A work-up's case is in the request of its first job. If the text
    has expired or was erased, the error is `text_gone`.
    """
    lookup.log_read([job := lookup.job_record(job_id)])
    with service().db.read() as tx:
        asked = queries.request(tx, job)
    if asked is None:
        raise WorkupError("text_gone", "The job's text has expired or was erased.")
    return Response(asked.model_dump_json(exclude_defaults=True), mimetype="application/json")


@router.route("GET", "/v1/jobs/<job_id>/input")
def get_job_input(job_id: str) -> JobInput:
    """Get the input that a job's model received.

    It has the messages, schema and options, with the stage's defaults filled in. The job must have ended.
    """
    if not (job := lookup.job_record(job_id)).ended:
        raise WorkupError("not_ended", "The job has not ended. Wait for it.")
    if job.text_state != "kept":
        raise WorkupError("text_gone", "The job's text has expired or was erased.")
    lookup.log_read([job])
    with service().db.read() as tx:
        generation = queries.generation(tx, job)
    return JobInput(request=generation.hashed_form if generation else None)


@router.route("GET", "/v1/jobs/<job_id>/letters")
def get_job_letters(job_id: str) -> Letters:
    """Get the text that the model read from a job's attached PDF, DOCX and text files.

    The offsets of quotes refer to this text. The job must have ended.
    """
    if not (job := lookup.job_record(job_id)).ended:
        raise WorkupError("not_ended", "The job has not ended. Wait for it.")
    if job.text_state != "kept":
        raise WorkupError("text_gone", "The job's text has expired or was erased.")
    lookup.log_read([job])
    with service().db.read() as tx:
        generation = queries.generation(tx, job)
    return Letters(letters=(generation.letters if generation else None) or [])


@router.route("POST", "/v1/jobs/<job_id>/cancel")
def cancel_job(job_id: str) -> Job:
    """Cancel a job.

    This also stops its work-up, if it has one. A job that has already ended is not changed.
    """
    submit.cancel(service().db, [lookup.job_record(job_id).id], by=caller().name)
    return lookup.job(job_id)


@router.route("POST", "/v1/jobs/<job_id>/replay", creates="/v1/jobs")
def replay_job(job_id: str, body: ReplayRequest) -> Job:
    """Replay a job, to check that it gives the same output.

    This makes a new job from the same input, on the same release unless you name another. When it ends, its `replay`
    field says whether the output is identical, and what differs.
    """
    return submit.submit_job(lambda: replay.from_store([lookup.job_record(job_id)], body.release)[0])


@router.route("DELETE", "/v1/jobs/<job_id>")
def erase_job(job_id: str) -> Job:
    """Permanently erase a job's text, and the text of the jobs made from it.

    Jobs that have not ended are cancelled. The ledger records the erasure. `remains` lists any copies that Workup could
    not erase.
    """
    erased = erase([lookup.job_record(job_id).id])
    return lookup.job(job_id).model_copy(update=erased.model_dump(include={"remains", "trained_releases"}))
