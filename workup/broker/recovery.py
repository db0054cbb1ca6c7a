"""What is done for users' canvases when Redis has lost its data. Other jobs need only their messages sent again."""

import structlog

from workup.broker import messages, references
from workup.broker.connection import DATABASE_KEY, Broker
from workup.db import Database, Transaction
from workup.errors import JobError
from workup.jobs import JobRecord, endings, records
from workup.lifecycle import completion, handoffs

log = structlog.get_logger()

INTACT_KEY = "workup:intact"
# As long as Celery keeps a result.
_RESULTS_MS = 86_400_000
_LOST = "Redis lost its data while this stage waited for a chord or for one of your own tasks. Run the canvas again."


def recover_if_lost(db: Database, broker: Broker) -> None:
    """It is safe to repeat, and is marked as done only at its end."""
    if broker.redis.exists(INTACT_KEY):
        return
    with db.write() as tx:
        stranded = _stranded(tx)
        for job in stranded:
            completion.finish(tx, job.id, endings.failed("broker_lost", _LOST))
        database_id = tx.setting("id")
    with db.read() as tx:
        to_hand_on = set(handoffs.pending(tx))
        ended = records.select(tx, "WHERE j.finished > :since AND j.on_canvas", since=tx.now - _RESULTS_MS)
    _restore_results(broker, [job for job in ended if job.id not in to_hand_on])
    broker.redis.pipeline().set(DATABASE_KEY, database_id, nx=True).set(INTACT_KEY, 1).execute()
    if stranded:
        log.warning("canvas_stages_lost", jobs=[job.id for job in stranded])


def failure_of(job: JobRecord) -> JobError:
    return JobError(job.error_code or job.status, f"Job {job.id} did not succeed: {job.error_code}.")


def _stranded(tx: Transaction) -> list[JobRecord]:
    """Stages of canvases that had begun, which no saved message leads to except through a chord's lost counter."""
    saved = (handoffs.message_of(tx, job_id) or {} for job_id in handoffs.pending(tx))
    reachable = {job_id for message in saved for job_id in references.later_stages(message, with_chord=False)}
    return [job for job in records.select(tx, "WHERE j.status = 'waiting' AND j.announced") if job.id not in reachable]


def _restore_results(broker: Broker, jobs: list[JobRecord]) -> None:
    """A program may be waiting for them."""
    if not jobs:
        return
    with messages.make_app(broker.url, results=True) as app:
        for job in jobs:
            if job.status == "succeeded":
                app.backend.mark_as_done(job.id, references.reference(job.id))
            else:
                app.backend.mark_as_failure(job.id, failure_of(job))
