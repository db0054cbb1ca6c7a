"""The one way in: every front door checks, stores and sends its jobs here."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import structlog
from flask import g, request

from workup.db import Database, Transaction, Unavailable
from workup.errors import JobError, WorkupError
from workup.jobs import Idempotency, NewJob, creation, endings, views
from workup.lifecycle import completion
from workup.media.letters.reader import read_letters
from workup.stages import check_request
from workup.types import Job, JobRequest, Pin, hash_text
from workup.types.reasoning import UNABLE
from workup_api.auth import caller
from workup_api.http import IDEMPOTENCY_HEADER, validation
from workup_api.services import lookup
from workup_api.services.state import service

log = structlog.get_logger()

_KEY_LENGTH = 255


def new_job(job: JobRequest) -> NewJob:
    """On the release that it names, else the default."""
    return NewJob(job, release=service().pins.named(job.release))


def check(job: JobRequest, release: Pin | None) -> None:
    """Raises for a job that is sure to fail."""
    service().pins.catalog().require_stage(release, job.stage)
    try:
        check_request(job, service().pins.certain(release))
    except JobError as error:
        if error.message == UNABLE:
            validation.refuse("reasoning_effort", because=error.message)
        if error.code != "invalid_schema":
            raise
        validation.refuse("choices" if job.choices else "schema", because=error.message, code=error.code)
    if job.media:
        # The decoders' libraries would be a tenth of the memory of an API that never needs them.
        from workup.media import request as media

        media.check(job.media, service().settings)
        _check_letters(job, release)
    if job.webhook is not None and job.webhook not in service().receivers.addresses:
        validation.refuse("webhook", because="this address is not among WORKUP_WEBHOOK_URLS")


def _check_letters(job: JobRequest, release: Pin | None) -> None:
    """Until a worker has said whether its model sees pictures, a PDF's text is left for the worker to judge."""
    manifest, checked = service().pins.certain(release), g.setdefault("checked_letters", set())
    messages = job.messages or job.case
    # Each choice of a request has the same files.
    if isinstance(messages, list) and (files := tuple(job.media)) not in checked:
        read_letters(messages, manifest.engine.media if manifest and manifest.engine else ["pdf"])
        checked.add(files)


def require_seen(job: NewJob, stages: list[str]) -> None:
    """Raises if the job's case has media, and none of these stages would see them."""
    manifest = service().pins.certain(job.release) if job.request.case and job.request.media else None
    if manifest and {stage.name for stage in manifest.stages if not stage.sees_media}.issuperset(stages):
        because = f"its media would not be seen by {' or '.join(stages)}: give a stage `media = true` in the stage file"
        validation.refuse("case", because=because, code="unsupported_media")


def once(accept: Callable[[], str], part: int = 0) -> str:
    """The id that `accept` stores. A request that was accepted before gets the same id, whatever has changed since."""
    try:
        return accept()
    except WorkupError as error:
        if isinstance(error, Unavailable) or not (idempotency := _idempotency(part)):
            raise
        with service().db.read() as tx:
            if earlier := idempotency.earlier(tx):
                return earlier
        raise


def store(jobs: list[NewJob], change: Callable[[Transaction], str], part: int = 0, dispatch: bool = True) -> str:
    """Makes a change that stores these jobs and returns an id, unless the request's idempotency key has made it.

    A request that stores several times numbers each `part`, so that its key holds for each.
    """
    here, idempotency = service(), _idempotency(part)
    here.capacity.require()
    with creation.storing(here.db, jobs) as tx:
        if idempotency and (earlier := idempotency.earlier(tx)):
            return earlier
        made = change(tx)
        if idempotency:
            idempotency.record(tx, made)
    if dispatch:
        here.dispatcher.dispatch()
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

    job_id = once(accept, part)
    if not (stored and stored[0].id == job_id):
        return lookup.job(job_id)
    log.info("job_accepted", job=job_id, stage=stored[0].stage)
    # Behind more jobs than there are slots, it is sent when one of those ends.
    if (position := stored[0].queue_position) and (position == 1 or position <= service().fleet.view().slots):
        service().dispatcher.dispatch()
    return stored[0]


def cancel(db: Database, job_ids: list[str], message: str = "The job was cancelled.", by: str | None = None) -> None:
    """One that has ended stays as it is."""
    with db.write() as tx:
        for job_id in job_ids:
            completion.finish(tx, job_id, endings.cancelled(message=message), by=by)


@contextmanager
def synchronous(requests: list[JobRequest]) -> Iterator[list[str]]:
    """Submits the jobs of a synchronous request, and gives their ids.

    Those that outlast the block are cancelled, unless an idempotency key lets the caller come back for them.
    """
    here = service()
    if (
        sum(len(medium.payload) * 3 // 4 for job in requests[1:] for medium in job.media)
        > here.settings.max_media_bytes
    ):
        message = f"Each choice is a job with its own media, and all may have {here.settings.max_media_bytes} bytes."
        raise WorkupError("media_too_large", message)

    def check_all() -> str:
        for job in requests:
            check(job, here.pins.named(job.release))
        here.fleet.require_worker()
        here.broker.redis.ping()
        return ""

    once(check_all)
    # Read now: a stream may be closed after its request has gone.
    ids, keyed = [], IDEMPOTENCY_HEADER in request.headers
    with here.waiters.place():
        try:
            for part, job in enumerate(requests):
                defaults = {"priority": "high", "deadline_seconds": here.settings.generate_timeout_seconds}
                unset = {name: value for name, value in defaults.items() if name not in job.model_fields_set}
                ids.append(submit_job(partial(new_job, job.model_copy(update=unset)), part).id)
            yield ids
        finally:
            if not keyed:
                with suppress(Unavailable):
                    cancel(here.db, ids, "Its caller stopped waiting.")


def wait_for(job_id: str) -> Job:
    """Inside `synchronous`: the job once it has ended. Raises if it has not by its deadline."""
    job = service().waiters.until_ended(lambda: lookup.job(job_id), job_id, patience())
    if not job.ended:
        raise WorkupError(**endings.PAST_DEADLINE)
    return job


def patience() -> float:
    """The worker or a reconciler ends a job at its deadline. The margin lets that be what the caller is told."""
    return service().settings.generate_timeout_seconds + 5


def receipt_headers(job: Job) -> dict[str, str]:
    hashes = job.receipt.model_dump(exclude={"parent"}, exclude_none=True) if job.receipt else {}
    named = {f"X-Workup-{name.replace('_', '-').title()}": value for name, value in hashes.items()}
    return {"X-Workup-Job-Id": job.id, **named}


def _idempotency(part: int) -> Idempotency | None:
    if (key := request.headers.get(IDEMPOTENCY_HEADER)) is None:
        return None
    if not 0 < len(key) <= _KEY_LENGTH:
        raise WorkupError("invalid_request", f"{IDEMPOTENCY_HEADER} must have 1 to {_KEY_LENGTH} characters.")
    # The order of the body's own fields means nothing. Within a schema it does.
    asked = hash_text(json.dumps([request.path, sorted(g.get("sent", {}).items())]))
    return Idempotency(f"{caller().name}:{key}" + (f"\n{part}" if part else ""), asked)
