"""Jobs: submit, poll, list, cancel, replay and erase."""

from flask import Response
from pydantic import Field

from workup.errors import WorkupError
from workup.jobs import Job, Page
from workup.requests import JobRequest
from workup.store import endings, reading
from workup.store.creation import NewJob
from workup_api import lookup, replays, submission
from workup_api.access import caller
from workup_api.routes.queries import Listing, Wait
from workup_api.routing import Router, as_json
from workup_api.service import service

router = Router("Jobs")
ACCEPTS = {"status": 202, "returns": Job, "headers": (submission.IDEMPOTENCY_HEADER,)}


class JobListing(Listing):
    stage: str | None = Field(None, max_length=64)


def accepted(job: Job) -> Response:
    return as_json(job, 202, {"Location": f"/v1/jobs/{job.id}"})


@router.route("POST", "/v1/jobs", **ACCEPTS)
def submit_job(body: JobRequest) -> Response:
    """Submit a job. A 202 means that it is stored, and will end."""
    if not body.has_prompt and body.case is None:
        raise WorkupError("invalid_request", "prompt or messages is required, or case")
    return accepted(submission.submit_job(NewJob(body)))


@router.route("GET", "/v1/jobs")
def list_jobs(query: JobListing) -> Page[Job]:
    """List jobs, newest first."""
    return reading.list_jobs(service().db, caller().scope, **query.model_dump())


@router.route("GET", "/v1/jobs/<job_id>")
def get_job(job_id: str, query: Wait) -> Job:
    """Read a job. With `wait`, the answer comes when the job ends, or after that many seconds."""
    return service().waiting_room.poll(lambda: lookup.job(job_id), query.seconds)


@router.route("POST", "/v1/jobs/<job_id>/cancel")
def cancel_job(job_id: str) -> Job:
    """Cancel a job and the stages behind it. One that has ended stays as it is."""
    endings.end(service().db, lookup.job(job_id).id, endings.cancelled())
    return lookup.job(job_id)


@router.route("POST", "/v1/jobs/<job_id>/replay", **ACCEPTS)
def replay_job(job_id: str) -> Response:
    """Run a job again, as a new job. When that ends, its `replay` says identical, or what differs."""
    return accepted(submission.submit_job(replays.from_store([lookup.job(job_id)])[0]))


@router.route("DELETE", "/v1/jobs/<job_id>")
def erase_job(job_id: str) -> Job:
    """Erase a job's text, and that of the jobs made from it. What has not ended is cancelled. Receipts stay."""
    endings.erase(service().db, [lookup.job(job_id).id], caller().name)
    return lookup.job(job_id)
