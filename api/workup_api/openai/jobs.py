"""Runs a request's jobs while its client waits. If one fails or the client goes, the rest are cancelled."""

from flask import Response, after_this_request

from workup.errors import WorkupError
from workup.types import Job, JobRequest, Result, hash_structure
from workup_api.http import validation
from workup_api.services import service, submit

# The official clients send a request again after a 409 or a 5xx. A job that has failed would only fail again.
_NO_RETRY_HEADERS = {"X-Should-Retry": "false"}


def run(requests: list[JobRequest]) -> list[tuple[Job, Result]]:
    with submit.synchronous(requests) as ids:
        ended = [(job, result_of(job)) for job in map(submit.wait_for, ids)]
    add_headers(ended[0][0])
    return ended


def engine_of(job: Job) -> str | None:
    """The engine's hash. Before there is a receipt, it is known only if the worker started with the job's release."""
    if job.receipt:
        return job.receipt.engine_sha256
    for worker in (fleet := service().fleet).view().live:
        if worker.name == job.worker and worker.engine and job.release in fleet.started_with(worker):
            return hash_structure(worker.engine.fingerprints.get(job.stage))
    return None


def result_of(job: Job) -> Result:
    """Raises if the job ended without a result."""
    if job.result:
        return job.result
    add_headers(job)
    if job.error is None:
        raise WorkupError("text_gone", "The result was erased before it could be read.")
    code, param = job.error.code, job.error.param
    message = job.error.message.replace("max_new_tokens", "max_tokens")
    if code == "context_exceeded" or (code, param) == ("cache_exceeded", "prompt"):
        # Clients shorten their history when they see this code.
        raise WorkupError("context_length_exceeded", message)
    if code == "incomplete_json":
        validation.refuse_field(
            "max_tokens" if param == "max_new_tokens" else "response_format", because=message, code=code
        )
    if code == "cache_exceeded":
        validation.refuse_field("max_tokens", because=message, code=code)
    raise WorkupError(code, message)


def add_headers(job: Job) -> None:
    """Adds the job's headers to the response, whether that is a result or an error."""

    @after_this_request
    def add(response: Response) -> Response:
        response.headers.update({**submit.receipt_headers(job), **_NO_RETRY_HEADERS})
        return response
