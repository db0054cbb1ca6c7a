"""Stages as Celery signatures, for a program's own chains, groups and chords. See docs/guides/canvas.md.

The program's Celery app must use Workup's Redis as its broker and its result backend: `redis_url()` gives it.
"""

from functools import cache
from typing import Any

from celery import current_task
from celery.canvas import Signature

from workup.errors import JobError, SetupError, WorkupError
from workup.queue import broker, references
from workup.queue.references import Reference
from workup.stages import check_request, describe
from workup.store import DEFAULT_OWNER, RANKS, Database, access, creation, queries, releases, workers
from workup.system import load_settings
from workup.types import JobRequest, Result

__all__ = ["Reference", "job_id", "put", "read", "redis_url", "stage"]


def redis_url() -> str:
    """`REDIS_URL`, or the private Redis of a running `workup serve`, in the form that Celery takes."""
    return broker.celery_url(_database().url)


def stage(name: str, **fields: Any) -> Signature:
    """Stores a waiting job, and returns a signature that holds only its id.

    `fields` are those of `POST /v1/jobs`. With no `case`, `prompt` or `messages`, the stage draws on the
    references that the task before it returns.
    """
    db = _database()
    request = JobRequest.model_validate({**fields, "stage": name})
    if request.webhook:
        raise WorkupError("invalid_request", "A canvas stage takes no webhook. Link a task of your own.")
    manifest, catalog = next(iter(workers.live(db)), None), releases.read(db)
    if pin := catalog.pin(request.release):
        catalog.require_stage(pin, request.stage)
        engine = manifest and manifest.engine
        manifest = describe("", db.settings, releases.definition(db, pin).lineup()).model_copy(
            update={"engine": engine}
        )
    check_request(request, manifest)
    job = creation.NewJob(request, release=pin)
    creation.create(db, DEFAULT_OWNER, [job], on_canvas=True)
    return broker.signature(job.id, request.stage, RANKS[request.priority])


def job_id(ref: Reference) -> str:
    """The id by which the API knows the job behind a stage's reference."""
    found = references.ids_in(ref)
    if len(found) != 1 or found == [references.NOT_A_REFERENCE]:
        raise WorkupError("invalid_reference", "Expected one reference, as a stage returns it.")
    return found[0]


def read(ref: Reference) -> Result:
    """A stage's result: `.text`, `.json` and `.finish_reason`."""
    db = _database()
    job = queries.job(db, job_id(ref))
    if job is None and db.setup.archive:
        raise JobError("text_gone", "No stage in Redis has this reference. A stage leaves it when its text expires.")
    if job is None:
        raise WorkupError("not_found", "No stage has this reference.")
    if job.result is None:
        code = job.error.code if job.error else "text_gone" if job.ended else "not_ended"
        raise JobError(code, f"Job {job.id} has no result: {code}.")
    _reads(db).note(DEFAULT_OWNER, "canvas.read", [job.id])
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
    return references.reference(creation.put_text(_database(), text, sources))


@cache
def _database() -> Database:
    db = Database(load_settings()).check()
    if db.settings.text_key_file and not db.setup.key:
        raise SetupError("WORKUP_TEXT_KEY_FILE is set, but this Redis's text is in the clear. Start the API with it.")
    return db


_reads = cache(access.Reads)
references.save_messages(_database)
