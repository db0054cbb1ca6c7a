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
_RESULT_SECONDS = 86_400
_LOST = "Redis lost its data while this waited for a chord or for one of your own tasks. Run the canvas again."
_HANDED_ON = """
    SELECT id, error_code FROM wu_jobs
    WHERE finished > :since AND on_canvas AND id NOT IN (SELECT job_id FROM wu_handoffs) ORDER BY finished DESC"""


def recover_if_lost(db: Database, broker: Broker) -> None:
    """Runs recovery if Redis lacks `INTACT_KEY`.

    The two steps have separate markers. Restoring results may be slow and is safe to repeat, but failing stranded
    stages must happen only once.
    """
    _once(broker, INTACT_KEY, lambda: _end_stranded(db, broker))
    if token := broker.redis.get(INTACT_KEY):
        _once(broker, f"workup:restored:{token.decode()}", lambda: _restore_results(db, broker))


def failure_of(job_id: str, code: str) -> JobError:
    """Returns the exception that Celery stores for a stage. It omits the job's own message, which may quote text."""
    return JobError(code, _LOST if code == "broker_lost" else f"Job {job_id} did not succeed: {code}.")


def _once(broker: Broker, mark: str, action: Callable[[], None]) -> None:
    """Unless `marker` exists in Redis, one process runs the action and then sets the marker to a new token."""
    redis, lock, token = broker.redis, f"{mark}:lock", new_id()
    # If Redis loses its data again during the action, this key is lost too, so the marker is not set.
    begun = f"{mark}:{token}"
    if redis.exists(mark) or not redis.set(lock, 1, nx=True, px=round(broker.settings.lease_seconds * 1000)):
        return
    try:
        redis.set(begun, token, ex=_RESULT_SECONDS)
        if not redis.exists(mark):
            action()
            redis.pipeline().rename(begun, mark).persist(mark).execute()
    finally:
        redis.delete(lock, begun)


def _end_stranded(db: Database, broker: Broker) -> None:
    """Fails the stages of started canvases that can no longer run.

    A stage is stranded if no saved message leads to it, or if one does only through a chord, whose counter was lost.
    """
    with db.write() as tx:
        saved = [handoffs.message_of(tx, job_id) or {} for job_id in handoffs.reopen_all(tx)]
        reachable = {job_id for message in saved for job_id in references.later_stages(message, with_chord=False)}
        announced = records.select(tx, "WHERE j.status = 'waiting' AND j.announced ORDER BY j.seq")
        for job_id in (stranded := [job.id for job in announced if job.id not in reachable]):
            completion.finish(tx, job_id, endings.failed("broker_lost", _LOST))
        database_id = tx.setting("id")
    broker.redis.set(DATABASE_KEY, database_id, nx=True)
    if stranded:
        log.warning("canvas_stages_lost", jobs=stranded)
    # A chord's body may be a user's task, which has no job whose failure would tell its caller.
    _store_results(broker, {task_id: "broker_lost" for message in saved for task_id in references.after_chord(message)})


def _restore_results(db: Database, broker: Broker) -> None:
    """Stores ended stages' Celery results again, newest first, since a program most likely waits for those."""
    with db.read() as tx:
        ended = tx.rows(_HANDED_ON, since=tx.now - _RESULT_SECONDS * 1000)
    _store_results(broker, {row["id"]: row["error_code"] for row in ended})


def _store_results(broker: Broker, codes: dict[str, str | None]) -> None:
    """`codes` maps each task id to its error code, or to None if the stage succeeded."""
    if not codes:
        return
    with messages.make_app(broker.url, results=True) as app:
        for task_id, code in codes.items():
            if code:
                app.backend.mark_as_failure(task_id, failure_of(task_id, code))
            else:
                app.backend.mark_as_done(task_id, references.reference(task_id))
