"""The Celery tasks, one for each stage. What they take, return and raise holds ids and codes, never text."""

from contextlib import suppress
from typing import Any

import structlog
from celery import Celery, Task, signals
from celery.exceptions import Ignore

from workup.errors import JobError
from workup.queue import broker, references
from workup.queue.dispatch import Dispatcher
from workup.store import Database, JobRecord, Unavailable, claims, endings
from workup.types import BASE, Manifest
from workup_worker.jobs.executor import Executor

log = structlog.get_logger()


class StageTask(Task):
    acks_late = True
    throws = (JobError,)
    db: Database
    executor: Executor
    dispatcher: Dispatcher

    def run(self, *args: Any, job: str) -> references.Reference:
        try:
            return self._deliver(job, args)
        except (JobError, Ignore):
            raise
        except Exception:
            # Celery would put its message, which may quote text, in an event. The store still has the job.
            log.exception("delivery_failed", job=job)
        raise Ignore

    def _deliver(self, job: str, args: tuple[Any, ...]) -> references.Reference:
        request = self.request
        record = self.executor.execute(job)
        if record and record.status == "waiting" and record.on_canvas:
            # Its sender had not imported `workup.canvas`, so the message is saved only now.
            fields = dict(vars(request))
            self.executor.insist(lambda: references.attach(self.db, job, args, fields, fields))
            record = self.executor.execute(job)
        chained = record.next if record and record.status == "succeeded" and request.chain else None
        if not self.dispatcher.dispatch(chained) and record and not record.on_canvas:
            # The next stage has to wait for its turn, and will be sent then.
            request.chain = None
        if record and record.status == "queued":
            self.send_event("task-retried", exception="It waits for its turn.", traceback="")
        if record is None or not record.ended or not self._may_hand_on(record):
            raise Ignore
        request.hands_on = record.on_canvas
        if record.status == "succeeded":
            return references.reference(job)
        if record.on_canvas:
            self.executor.insist(lambda: self._cancel_later_stages([request.chain, request.chord, request.callbacks]))
        raise JobError(record.error_code or record.status, f"Job {job} did not succeed: {record.error_code}.")

    def after_return(self, status: str, retval: Any, task_id: str, args: Any, kwargs: Any, einfo: Any) -> None:
        """By now Celery has sent what follows the task. If it could not, this is not called."""
        if getattr(self.request, "hands_on", False):
            with suppress(Unavailable):
                claims.handed_on(self.db, kwargs["job"])

    def _may_hand_on(self, record: JobRecord) -> bool:
        """A canvas job that waited for its turn has two messages, which must not run a user's next task twice."""
        request = self.request
        is_first = getattr(request, broker.DELIVERY_HEADER, None) == record.delivery
        is_copy = is_first or request.delivery_info.get("redelivered") or getattr(request, broker.RESENT_HEADER, False)
        return not record.on_canvas or self.executor.insist(lambda: claims.may_hand_on(self.db, record.id, is_copy))

    def _cancel_later_stages(self, canvas: list[Any]) -> None:
        for job_id in references.stages_in(canvas):
            endings.end(self.db, job_id, endings.upstream_failed())


def make_worker_app(db: Database, executor: Executor, dispatcher: Dispatcher, manifest: Manifest) -> Celery:
    app = broker.make_app(db.url, results=True)
    app.conf.update(
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
    )
    # Celery builds a chain's next task, and a chord's body, on the app that is current in the task's thread.
    app.set_default()
    stages = [BASE, *(stage.name for stage in manifest.stages)]
    for name in (broker.ANY_STAGE, *(broker.TASK_PREFIX + stage for stage in stages)):
        parts = {"name": name, "db": db, "executor": executor, "dispatcher": dispatcher}
        app.register_task(type("StageTask", (StageTask,), parts)())

    def revoked(request: Any, **_: Any) -> None:
        """Celery drops every message of a revoked task, so its job could never run."""
        job_id = str(request.kwargs.get("job"))
        if endings.end(db, job_id, endings.cancelled(message="Its Celery task was revoked.")):
            claims.handed_on(db, job_id)
            dispatcher.dispatch()

    signals.task_revoked.connect(revoked, weak=False)
    references.save_messages(lambda: db)
    return app
