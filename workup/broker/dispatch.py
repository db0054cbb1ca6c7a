"""Sends a job's Celery message when a slot is free for it, so that the database alone decides the order."""

import json
from typing import Any

import structlog
from kombu.utils.json import loads

from workup.broker import messages, references
from workup.broker.connection import Broker, RedisError
from workup.db import Database, DatabaseUnavailable, Transaction
from workup.jobs import FRONT_RANK, JobRecord, queue, records
from workup.lifecycle import handoffs
from workup.types.canvas import CanvasStageMessage

log = structlog.get_logger()

# The reconciler renews the marker of a job that is still next to start.
SENT_MARKER_TTL_SECONDS = 60


def sent_marker_key(record: JobRecord) -> str:
    """Names the Redis key which records that a job's message was sent.

    If Redis loses its data, the marker is lost with the message. The name changes each time the job is queued.
    """
    return f"workup:sent:{record.id}:{record.queue_rank}:{record.queue_seq}"


class Dispatcher:
    def __init__(self, db: Database, broker: Broker) -> None:
        self._db, self._broker = db, broker
        self._app = messages.make_app(broker.url, results=False)

    def dispatch(self) -> None:
        """Sends messages for the jobs that are next to start. Call it when the queue or the free slots have changed.

        It does not raise in an outage, because the reconciler sends the messages later.
        """
        try:
            with self._db.read() as tx:
                due = [(record, send_options(tx, record)) for record in queue.next_to_start(tx)]
        except DatabaseUnavailable:
            return
        with self._broker.best_effort() as is_up:
            for record, options in due if is_up else ():
                if self._broker.redis.set(sent_marker_key(record), 1, nx=True, ex=SENT_MARKER_TTL_SECONDS):
                    self.send(record, options)

    def send(self, record: JobRecord, options: dict[str, Any]) -> None:
        """Sends one job's message. Raises `RedisError`."""
        # In a worker, Celery would otherwise take the task that has just freed the slot for this one's parent.
        lineage = {"parent_id": options.get("parent_id"), "root_id": options.get("root_id") or options["task_id"]}
        try:
            self._app.send_task(
                messages.TASK_PREFIX + record.stage,
                kwargs={"job": record.id},
                **options,
                queue=messages.QUEUE,
                priority=FRONT_RANK,
                add_to_parent=False,
                headers={messages.RESENT_HEADER: True, **lineage},
            )
        except messages.SendError as error:
            log.warning("message_not_sent", job=record.id)
            raise RedisError from error

    def save_and_enqueue(self, job_id: str, sending: CanvasStageMessage) -> None:
        """Saves the message that a canvas is sending, and queues its job."""
        message = sending.message.model_dump()
        with self._db.write() as tx:
            if not (job := records.get(tx, job_id)) or job.status != "waiting":
                return
            handoffs.save_and_enqueue(
                tx, job, message, sending.delivery, sending.sources, references.later_stages(message)
            )
            is_due = any(each.id == job.id for each in queue.next_to_start(tx))
        with self._broker.best_effort() as is_up:
            # The job is next to start, so the canvas's own message is enough and no second one is needed.
            if is_up and is_due:
                self._broker.redis.set(sent_marker_key(job), 1, ex=SENT_MARKER_TTL_SECONDS)

    def clear_sent_marker(self, record: JobRecord) -> None:
        """Lets a job be sent again, after a worker consumed its message before its turn had come."""
        with self._broker.best_effort():
            self._broker.redis.delete(sent_marker_key(record))


def send_options(tx: Transaction, record: JobRecord) -> dict[str, Any]:
    """Returns the options for `send_task`. A canvas job is sent with the rest of its canvas."""
    if record.on_canvas and (saved := handoffs.saved_message(tx, record.id)):
        return dict(loads(json.dumps(saved)))
    return {"task_id": record.id, "parent_id": next(iter(record.sources), None), "ignore_result": True}
