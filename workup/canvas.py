"""Stages as Celery signatures, for a program's own chains, groups and chords. See docs/guides/canvas.md.

The program's Celery app must use Workup's Redis as its broker and its result backend: `redis_url()` gives it.
Everything else goes through the API, with the program's key.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from celery import current_task
from celery.canvas import Signature
from celery.signals import before_task_publish

from workup.broker import messages, references
from workup.broker.connection import Broker, RedisError
from workup.broker.references import Reference
from workup.client import Client
from workup.client.connection import Backoff
from workup.errors import JobError, WorkupError
from workup.jobs import RANKS
from workup.system import load_settings, running_server_url
from workup.types import JobRequest, Result
from workup.types.canvas import CanvasStageMessage

__all__ = ["Reference", "job_id", "put", "read", "redis_url", "stage"]

_PROOF_TTL_SECONDS = 300
_SAVE_TIMEOUT_SECONDS = 10
_JOB_ERROR_CODES = (
    "text_gone",
    "no_adapter",
    "no_stage_file",
    "invalid_schema",
    "invalid_reference",
    "unsupported_media",
)


def redis_url() -> str:
    """Returns `REDIS_URL`, or the private Redis of a running `workup serve`, in the form that Celery takes."""
    return messages.celery_url(_broker().url)


def stage(name: str, **fields: Any) -> Signature:
    """Stores a waiting job, and returns a signature that holds only its id.

    `fields` are those of `POST /v1/jobs`. With no `case`, `prompt` or `messages`, the stage draws on the
    references that the task before it returns.
    """
    request = JobRequest.model_validate({**fields, "stage": name})
    with _client() as client:
        job = client.add_canvas_stage(request)
    return messages.signature(job.id, request.stage, RANKS[request.priority])


def job_id(ref: Reference) -> str:
    """Returns the API's id for the job that a stage's reference points to."""
    found = references.ids_in(ref)
    if len(found) != 1 or found == [references.NOT_A_REFERENCE]:
        raise WorkupError("invalid_reference", "Expected one reference, as a stage returns it.")
    return found[0]


def read(ref: Reference) -> Result:
    """Returns a stage's result, which has `.text`, `.json` and `.finish_reason`."""
    with _client() as client:
        job = client.job(job_id(ref))
    if job.result is None:
        code = job.error.code if job.error else "text_gone" if job.ended else "not_ended"
        raise JobError(code, f"Job {job.id} has no result: {code}.")
    return job.result


def put(text: str, after: Reference | list[Reference] | None = None) -> Reference:
    """Hands text to the next stage, as its template's `input`. Return the reference from your task.

    That stage still sees the case and the outputs behind `after`: by default, the references that your task received.
    """
    if not isinstance(text, str):
        raise WorkupError("invalid_request", "canvas.put takes text. Give a structure to json.dumps first.")
    given = references.ids_in(after if after is not None or not current_task else current_task.request.args)
    sources = [each for each in given if each != references.NOT_A_REFERENCE]
    if after is not None and sources != given:
        raise WorkupError("invalid_reference", "`after` takes the references that stages return.")
    with _client() as client:
        return references.reference(client.add_canvas_note(text, sources))


def _save_message(job: str, sending: CanvasStageMessage) -> None:
    """Saves a stage's message through the API. If this fails, Celery still sends it, and the worker saves it."""
    backoff = Backoff(_SAVE_TIMEOUT_SECONDS)
    while True:
        try:
            _broker().redis.set(references.proof_key(job, sending.delivery), 1, ex=_PROOF_TTL_SECONDS)
            with _client() as client:
                client.send_canvas_stage(job, sending)
            return
        except RedisError:
            backoff.pause(WorkupError("redis_unavailable", "Redis does not answer, or its memory is full."))
        except WorkupError as error:
            # Redis may have lost the proof before the API looked for it.
            if error.code != "forbidden":
                raise
            backoff.pause(error)


@before_task_publish.connect(weak=False)
def _announce_later_stages(sender: str, body: Any, **_: Any) -> None:
    """Tells the API which stages follow a program's own task, so that they can be failed if Redis loses its message."""
    # Celery's first protocol, which a program may use for its other tasks, has a dictionary as its body.
    if sender.startswith(messages.TASK_PREFIX) or isinstance(body, dict):
        return
    if later := references.later_stages(references.following_tasks(body[2])):
        with _client() as client:
            client.announce_canvas_stages(later)


@contextmanager
def _client() -> Iterator[Client]:
    """Yields the API client. An error about a job is raised as `JobError`, as it would be if the job had failed."""
    settings = _broker().settings
    try:
        yield _client_for_process(os.getpid(), running_server_url(settings), settings.client_key)
    except WorkupError as error:
        raise (JobError(error.code, error.message) if error.code in _JOB_ERROR_CODES else error) from None


@cache
def _client_for_process(process: int, url: str | None, key: str | None) -> Client:
    """Caches one client for each process id, because a forked Celery worker must not share its parent's connections."""
    return Client(url, key)


@cache
def _broker() -> Broker:
    return Broker(load_settings())


references.save_before_publish(_save_message)
