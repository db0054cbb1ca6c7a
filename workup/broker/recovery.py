"""What is done for users' canvases when Redis has lost its data. Other jobs need only their messages sent again."""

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
# As long as Celery keeps a result.
_RESULT_SECONDS = 86_400
_LOST = "Redis lost its data while this waited for a chord or for one of your own tasks. Run the canvas again."
_HANDED_ON = """
    SELECT id, error_code FROM wu_jobs
    WHERE finished > :since AND on_canvas AND id NOT IN (SELECT job_id FROM wu_handoffs) ORDER BY finished DESC"""


def recover_if_lost(db: Database, broker: Broker) -> None:
    """Restoring results may take long, and is safe to repeat later. Ending stages is not, so it is marked apart."""
    _once(broker, INTACT_KEY, lambda: _end_stranded(db, broker))
    if token := broker.redis.get(INTACT_KEY):
        _once(broker, f"workup:restored:{token.decode()}", lambda: _restore_results(db, broker))


def failure_of(job_id: str, code: str) -> JobError:
    """What Celery stores for a stage. The job's own message may quote text."""
    return JobError(code, _LOST if code == "broker_lost" else f"Job {job_id} did not succeed: {code}.")


def _once(broker: Broker, mark: str, action: Callable[[], None]) -> None:
    """Unless Redis has the mark, one process does the action and then sets it to a new token."""
    redis, lock, token = broker.redis, f"{mark}:lock", new_id()
    # If Redis loses its data again meanwhile, this key is gone and cannot become the mark.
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
    """Ends the stages of begun canvases that no saved message leads to, except through a chord's lost counter."""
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
    """A program may be waiting for them, and most likely for the newest."""
    with db.read() as tx:
        ended = tx.rows(_HANDED_ON, since=tx.now - _RESULT_SECONDS * 1000)
    _store_results(broker, {row["id"]: row["error_code"] for row in ended})


def _store_results(broker: Broker, codes: dict[str, str | None]) -> None:
    """By task id, the code of its failure, or None for a stage that succeeded."""
    if not codes:
        return
    with messages.make_app(broker.url, results=True) as app:
        for task_id, code in codes.items():
            if code:
                app.backend.mark_as_failure(task_id, failure_of(task_id, code))
            else:
                app.backend.mark_as_done(task_id, references.reference(task_id))
