"""Jobs: submit, poll, list, cancel, replay and erase."""

from flask import Response
from pydantic import Field

from workup.errors import WorkupError
from workup.jobs import NewJob, lists, queries
from workup.types import Job, JobInput, JobRequest, Letters, Page, ReplayRequest, Status
from workup_api.auth import caller
from workup_api.http import Listing, Router, Wait
from workup_api.services import lookup, replay, service, submit
from workup_api.services.erase import erase

router = Router("Jobs")


class JobListing(Listing):
    id: lookup.IdPrefix = None
    status: Status | None = None
    stage: str | None = Field(None, max_length=64, description="Only the jobs of this stage.")


@router.route("POST", "/v1/jobs", creates="/v1/jobs", media_in=lambda body: body.media)
def submit_job(body: JobRequest) -> Job:
    """Submit a job. A 202 means that it is stored, and will end."""
    if not body.has_prompt and body.case is None:
        raise WorkupError("invalid_request", "prompt or messages is required, or case")

    def make() -> NewJob:
        submit.require_seen(job := submit.new_job(body), [body.stage])
        return job

    return submit.submit_job(make)


@router.route("GET", "/v1/jobs")
def list_jobs(query: JobListing) -> Page[Job]:
    """List jobs, newest first."""
    with service().db.read() as tx:
        page = lists.jobs(tx, owner=caller().scope, **query.model_dump())
    lookup.note_shown(page.items)
    return page


@router.route("GET", "/v1/jobs/<job_id>")
def get_job(job_id: str, query: Wait) -> Job:
    """Read a job. With `wait`, the answer comes when the job ends, or after that many seconds."""
    return service().waiters.poll(lambda: lookup.job(job_id), query.seconds)


@router.route("GET", "/v1/jobs/<job_id>/request", returns=JobRequest)
def get_job_request(job_id: str) -> Response:
    """Read a job's request as it was sent. Fields at their defaults are left out.

    A work-up's case is in the request of its first job.
    """
    lookup.note_read([job := lookup.job_record(job_id)])
    with service().db.read() as tx:
        asked = queries.request(tx, job)
    if asked is None:
        raise WorkupError("text_gone", "The job's text has expired or was erased.")
    return Response(asked.model_dump_json(exclude_defaults=True), mimetype="application/json")


@router.route("GET", "/v1/jobs/<job_id>/input")
def get_job_input(job_id: str) -> JobInput:
    """Read what a job's model was given: its messages, schema and options, with the stage's defaults filled in."""
    if not (job := lookup.job_record(job_id)).ended:
        raise WorkupError("not_ended", "The job has not ended. Wait for it.")
    if job.text_state != "kept":
        raise WorkupError("text_gone", "The job's text has expired or was erased.")
    lookup.note_read([job])
    with service().db.read() as tx:
        generation = queries.generation(tx, job)
    return JobInput(request=generation.hashed_form if generation else None)


@router.route("GET", "/v1/jobs/<job_id>/letters")
def get_job_letters(job_id: str) -> Letters:
    """Read the text of the attached PDF, DOCX and text files as the job's model got it. Quotes point into this text."""
    if not (job := lookup.job_record(job_id)).ended:
        raise WorkupError("not_ended", "The job has not ended. Wait for it.")
    if job.text_state != "kept":
        raise WorkupError("text_gone", "The job's text has expired or was erased.")
    lookup.note_read([job])
    with service().db.read() as tx:
        generation = queries.generation(tx, job)
    return Letters(letters=(generation.letters if generation else None) or [])


@router.route("POST", "/v1/jobs/<job_id>/cancel")
def cancel_job(job_id: str) -> Job:
    """Cancel a job, which also stops its work-up. One that has ended stays as it is."""
    submit.cancel(service().db, [lookup.job_record(job_id).id], by=caller().name)
    return lookup.job(job_id)


@router.route("POST", "/v1/jobs/<job_id>/replay", creates="/v1/jobs")
def replay_job(job_id: str, body: ReplayRequest) -> Job:
    """Run a job again, as a new job. When that ends, its `replay` says identical, or what differs."""
    return submit.submit_job(lambda: replay.from_store([lookup.job_record(job_id)], body.release)[0])


@router.route("DELETE", "/v1/jobs/<job_id>")
def erase_job(job_id: str) -> Job:
    """Erase a job's text, and that of the jobs made from it. What has not ended is cancelled."""
    erased = erase([lookup.job_record(job_id).id])
    return lookup.job(job_id).model_copy(update=erased.model_dump(include={"remains", "trained_releases"}))
