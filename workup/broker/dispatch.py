"""Sends a job's Celery message when a slot is free for it, so that the store alone decides the order."""

import time
from typing import Any

import structlog

from workup.queue import broker
from workup.store import FRONT, Database, JobRecord, claims, queries, workers
from workup.types import BASE

log = structlog.get_logger()

_FRESH_SECONDS = 0.5


class Dispatcher:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._app = broker.make_app(db.url, results=False)
        self._stages: tuple[float, list[set[str]]] = (float("-inf"), [])

    def dispatch(self, chained: str | None = None) -> bool:
        """Call it when the queue or the free slots have changed. What it cannot send is the reconciler's to send.

        `chained` is a job that the caller's Celery chain can send. It is left to that, and True says to do so.
        """
        due: list[JobRecord] = []
        try:
            due = claims.take_due(self._db)
            for record in due:
                if record.id != chained:
                    self.send(record)
        except broker.SendError:
            log.warning("message_not_sent", jobs=[record.id for record in due])
        return any(record.id == chained for record in due)

    def send(self, record: JobRecord) -> None:
        """With the rest of its chain or canvas."""
        self._app.send_task(
            self._task_of(record),
            kwargs={"job": record.id},
            **(record.message or self._chain_from(record)),
            queue=broker.QUEUE,
            priority=FRONT,
            headers={broker.RESENT_HEADER: True},
        )

    def _chain_from(self, record: JobRecord) -> dict[str, Any]:
        rest = [
            broker.signature(job.id, job.stage, FRONT, self._app, ignore_result=True).set(immutable=True)
            for job in queries.successors(self._db, record)
        ]
        parent = next(iter(record.sources), None)
        return {"task_id": record.id, "parent_id": parent, "ignore_result": True, "chain": rest[::-1] or None}

    def _task_of(self, record: JobRecord) -> str:
        taken, known = self._stages
        if time.monotonic() - taken > _FRESH_SECONDS:
            known = [{BASE, *(stage.name for stage in worker.stages)} for worker in workers.live(self._db)]
            self._stages = time.monotonic(), known
        # A worker learns the task of a release's stage when its first message comes.
        is_known = record.release or all(record.stage in stages for stages in known)
        return broker.TASK_PREFIX + record.stage if is_known else broker.ANY_STAGE
