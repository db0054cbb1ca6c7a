"""Recovers users' canvases after Redis has lost its data. Other jobs only need their messages sent again."""

from collections.abc import Callable

import structlog

from workup.broker import messages, references
from workup.broker.connection import DATABASE_KEY, Broker
from workup.db import Database, new_id
from workup.errors import JobError
from workup.jobs import endings, records
from workup.lifecycle import completion, handoffs

log = structlog.get_logger()

INTACT_KEY = "workup:intact"
# Celery keeps a task's result for this long.
_RESULT_TTL_SECONDS = 86_400
_BROKER_LOST_MESSAGE = (
    "Redis lost its data while this waited for a chord or for one of your own tasks. Run the canvas again."
)
_HANDED_OFF_JOBS = """
    SELECT id, error_code FROM wu_jobs
    WHERE finished > :since AND on_canvas AND id NOT IN (SELECT job_id FROM wu_handoffs) ORDER BY finished DESC"""


def recover_if_lost(db: Database, broker: Broker) -> None:
    """Runs recovery if Redis lacks `INTACT_KEY`.

    The two steps have separate markers. Restoring results may be slow and is safe to repeat, but failing stranded
    stages must happen only once.
    """
    _run_once(broker, INTACT_KEY, lambda: _fail_stranded_stages(db, broker))
    if token := broker.redis.get(INTACT_KEY):
        _run_once(broker, f"workup:restored:{token.decode()}", lambda: _restore_results(db, broker))


def celery_error(job_id: str, code: str) -> JobError:
    """Returns the exception that Celery stores for a stage. It omits the job's own message, which may quote text."""
    return JobError(code, _BROKER_LOST_MESSAGE if code == "broker_lost" else f"Job {job_id} did not succeed: {code}.")


def _run_once(broker: Broker, marker: str, action: Callable[[], None]) -> None:
    """Unless `marker` exists in Redis, one process runs the action and then sets the marker to a new token."""
    redis, lock, token = broker.redis, f"{marker}:lock", new_id()
    # If Redis loses its data again during the action, this key is lost too, so the marker is not set.
    pending_marker = f"{marker}:{token}"
    if redis.exists(marker) or not redis.set(lock, 1, nx=True, px=round(broker.settings.lease_seconds * 1000)):
        return
    try:
        redis.set(pending_marker, token, ex=_RESULT_TTL_SECONDS)
        if not redis.exists(marker):
            action()
            redis.pipeline().rename(pending_marker, marker).persist(marker).execute()
    finally:
        redis.delete(lock, pending_marker)


def _fail_stranded_stages(db: Database, broker: Broker) -> None:
    """Fails the stages of started canvases that can no longer run.

    A stage is stranded if no saved message leads to it, or if one does only through a chord, whose counter was lost.
    """
    with db.write() as tx:
        saved = [handoffs.saved_message(tx, job_id) or {} for job_id in handoffs.unlock_all(tx)]
        reachable = {job_id for message in saved for job_id in references.later_stages(message, with_chord=False)}
        announced = records.select(tx, "WHERE j.status = 'waiting' AND j.announced ORDER BY j.seq")
        for job_id in (stranded := [job.id for job in announced if job.id not in reachable]):
            completion.finish(tx, job_id, endings.failed("broker_lost", _BROKER_LOST_MESSAGE))
        database_id = tx.setting("id")
    broker.redis.set(DATABASE_KEY, database_id, nx=True)
    if stranded:
        log.warning("canvas_stages_lost", jobs=stranded)
    # A chord's body may be a user's task, which has no job whose failure would tell its caller.
    _store_results(
        broker, {task_id: "broker_lost" for message in saved for task_id in references.tasks_after_chord(message)}
    )


def _restore_results(db: Database, broker: Broker) -> None:
    """Stores ended stages' Celery results again, newest first, since a program most likely waits for those."""
    with db.read() as tx:
        ended = tx.rows(_HANDED_OFF_JOBS, since=tx.now - _RESULT_TTL_SECONDS * 1000)
    _store_results(broker, {row["id"]: row["error_code"] for row in ended})


def _store_results(broker: Broker, codes: dict[str, str | None]) -> None:
    """`codes` maps each task id to its error code, or to None if the stage succeeded."""
    if not codes:
        return
    with messages.make_app(broker.url, results=True) as app:
        for task_id, code in codes.items():
            if code:
                app.backend.mark_as_failure(task_id, celery_error(task_id, code))
            else:
                app.backend.mark_as_done(task_id, references.reference(task_id))
