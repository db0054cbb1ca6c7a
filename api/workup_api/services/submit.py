"""Checks, stores and dispatches jobs. Every route that submits work goes through this module."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import structlog
from flask import g, request

from workup.db import Database, DatabaseUnavailable, Transaction
from workup.errors import JobError, WorkupError
from workup.jobs import IdempotencyKey, NewJob, creation, endings, views
from workup.lifecycle import completion
from workup.media.letters.reader import read_letters
from workup.stages import check_request
from workup.types import Job, JobRequest, ReleasePin, hash_text
from workup.types.reasoning import REASONING_UNSUPPORTED
from workup_api.auth import caller
from workup_api.http import IDEMPOTENCY_HEADER, validation
from workup_api.services import lookup
from workup_api.services.state import service

log = structlog.get_logger()

_KEY_LENGTH = 255


def new_job(job: JobRequest) -> NewJob:
    """Pins the job to the release that it names, or else to the default release."""
    return NewJob(job, release=service().release_resolver.pin_for(job.release))


def check(job: JobRequest, release: ReleasePin | None) -> None:
    """Raises for a job that is sure to fail."""
    service().release_resolver.catalog().require_stage(release, job.stage)
    try:
        check_request(job, service().release_resolver.known_manifest(release))
    except JobError as error:
        if error.message == REASONING_UNSUPPORTED:
            validation.refuse_field("reasoning_effort", because=error.message)
        if error.code != "invalid_schema":
            raise
        validation.refuse_field("choices" if job.choices else "schema", because=error.message, code=error.code)
    if job.media:
        # Imported here, because the decoders' libraries would be a tenth of the memory of an API that never needs them.
        from workup.media import request as media

        media.check(job.media, service().settings)
        _check_letters(job, release)
    if job.webhook is not None and job.webhook not in service().receivers.addresses:
        validation.refuse_field("webhook", because="this address is not among WORKUP_WEBHOOK_URLS")


def _check_letters(job: JobRequest, release: ReleasePin | None) -> None:
    """Until a worker has reported whether its model sees images, checking a PDF's text is left to the worker."""
    manifest, checked = service().release_resolver.known_manifest(release), g.setdefault("checked_letters", set())
    messages = job.messages or job.case
    # Each choice of a request has the same files.
    if isinstance(messages, list) and (files := tuple(job.media)) not in checked:
        read_letters(messages, manifest.engine.media if manifest and manifest.engine else ["pdf"])
        checked.add(files)


def require_media_stage(job: NewJob, stages: list[str]) -> None:
    """Raises if the job's case has media, and none of these stages would see them."""
    manifest = (
        service().release_resolver.known_manifest(job.release) if job.request.case and job.request.media else None
    )
    if manifest and {stage.name for stage in manifest.stages if not stage.sees_media}.issuperset(stages):
        because = f"its media would not be seen by {' or '.join(stages)}: give a stage `media = true` in the stage file"
        validation.refuse_field("case", because=because, code="unsupported_media")


def idempotently(accept: Callable[[], str], part: int = 0) -> str:
    """Returns the id that `accept` stores.

    A retry of an accepted request gets the same id, even if it would now fail.
    """
    try:
        return accept()
    except WorkupError as error:
        if isinstance(error, DatabaseUnavailable) or not (idempotency := _idempotency(part)):
            raise
        with service().db.read() as tx:
            if earlier := idempotency.find_existing_id(tx):
                return earlier
        raise


def store(jobs: list[NewJob], change: Callable[[Transaction], str], part: int = 0, dispatch: bool = True) -> str:
    """Runs `change`, which stores these jobs and returns an id, unless the idempotency key shows that it already ran.

    A request that stores several times numbers each `part`, so that the key applies to each separately.
    """
    api, idempotency = service(), _idempotency(part)
    api.capacity.require()
    with creation.insert_transaction(api.db, jobs) as tx:
        if idempotency and (earlier := idempotency.find_existing_id(tx)):
            return earlier
        made = change(tx)
        if idempotency:
            idempotency.record(tx, made)
    if dispatch:
        api.dispatcher.dispatch()
    return made


def submit_job(make: Callable[[], NewJob], part: int = 0, on_canvas: bool = False) -> Job:
    """Once this returns, the job will run, whether or not a message has been sent for it."""
    stored: list[Job] = []

    def accept() -> str:
        job = make()
        if job.generation is None:
            check(job.request, job.release)

        def change(tx: Transaction) -> str:
            record = creation.submit(tx, caller().name, job, on_canvas)
            stored.append(views.show_job(tx, record, job.parts))
            return job.id

        return store([job], change, part, dispatch=False)

    job_id = idempotently(accept, part)
    if not (stored and stored[0].id == job_id):
        return lookup.job(job_id)
    log.info("job_accepted", job=job_id, stage=stored[0].stage)
    # If more jobs are ahead of it than there are slots, it is dispatched when one of those ends.
    if (position := stored[0].queue_position) and (position == 1 or position <= service().fleet.view().slots):
        service().dispatcher.dispatch()
    return stored[0]


def cancel(db: Database, job_ids: list[str], message: str = "The job was cancelled.", by: str | None = None) -> None:
    """A job that has already ended is not changed."""
    with db.write() as tx:
        for job_id in job_ids:
            completion.finish(tx, job_id, endings.cancelled(message=message), by=by)


@contextmanager
def synchronous(requests: list[JobRequest]) -> Iterator[list[str]]:
    """Submits the jobs of a synchronous request, and yields their ids.

    Jobs still running when the block exits are cancelled, unless an idempotency key lets the caller retry for them.
    """
    api = service()
    if sum(len(medium.payload) * 3 // 4 for job in requests[1:] for medium in job.media) > api.settings.max_media_bytes:
        limit = api.settings.max_media_bytes
        message = f"Each choice is a job with its own copy of the media, and together they may have {limit} bytes."
        raise WorkupError("media_too_large", message)

    def check_all() -> str:
        for job in requests:
            check(job, api.release_resolver.pin_for(job.release))
        api.fleet.require_worker()
        api.broker.redis.ping()
        return ""

    idempotently(check_all)
    # The header is read now, because a stream may be closed after its request context has ended.
    ids, keyed = [], IDEMPOTENCY_HEADER in request.headers
    with api.waiters.admit():
        try:
            for part, job in enumerate(requests):
                defaults = {"priority": "high", "deadline_seconds": api.settings.generate_timeout_seconds}
                unset = {name: value for name, value in defaults.items() if name not in job.model_fields_set}
                ids.append(submit_job(partial(new_job, job.model_copy(update=unset)), part).id)
            yield ids
        finally:
            if not keyed:
                with suppress(DatabaseUnavailable):
                    cancel(api.db, ids, "Its caller stopped waiting.")


def wait_for(job_id: str) -> Job:
    """Call this inside `synchronous`. Returns the job once it has ended, and raises if its deadline passes."""
    job = service().waiters.until_ended(lambda: lookup.job(job_id), job_id, sync_wait_seconds())
    if not job.ended:
        raise WorkupError(**endings.PAST_DEADLINE)
    return job


def sync_wait_seconds() -> float:
    """A worker or a reconciler ends a job at its deadline. The margin lets the caller see that job's own error."""
    return service().settings.generate_timeout_seconds + 5


def receipt_headers(job: Job) -> dict[str, str]:
    hashes = job.receipt.model_dump(exclude={"parent"}, exclude_none=True) if job.receipt else {}
    named = {f"X-Workup-{name.replace('_', '-').title()}": value for name, value in hashes.items()}
    return {"X-Workup-Job-Id": job.id, **named}


def _idempotency(part: int) -> IdempotencyKey | None:
    if (key := request.headers.get(IDEMPOTENCY_HEADER)) is None:
        return None
    if not 0 < len(key) <= _KEY_LENGTH:
        raise WorkupError("invalid_request", f"{IDEMPOTENCY_HEADER} must have 1 to {_KEY_LENGTH} characters.")
    # The order of the body's top-level fields does not matter, but the order within a schema does.
    asked = hash_text(json.dumps([request.path, sorted(g.get("sent", {}).items())]))
    return IdempotencyKey(f"{caller().name}:{key}" + (f"\n{part}" if part else ""), asked)
