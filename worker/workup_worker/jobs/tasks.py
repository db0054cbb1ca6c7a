"""The Celery tasks, one for each stage. Their arguments, results and errors hold ids and codes, and never text."""

from contextlib import suppress
from typing import Any

import structlog
from celery import Celery, Task, signals
from celery.exceptions import Ignore

from workup.broker import Broker, messages, references
from workup.broker.dispatch import Dispatcher
from workup.broker.recovery import celery_error
from workup.db import Database, DatabaseUnavailable, Transaction
from workup.errors import JobError
from workup.jobs import JobRecord, endings, records
from workup.lifecycle import completion, handoffs
from workup.types import BASE, WorkerManifest
from workup.types.canvas import CanvasStageMessage
from workup_worker.jobs.executor import Executor

log = structlog.get_logger()


class StageTask(Task):
    acks_late = True
    throws = (JobError,)
    executor: Executor
    dispatcher: Dispatcher

    def run(self, *args: Any, job: str) -> references.Reference:
        try:
            return self._deliver(job, args)
        except (JobError, Ignore):
            raise
        except Exception:
            # Celery would publish the error's message, which may quote text. The reconciler will resend the job.
            log.exception("delivery_failed", job=job)
        raise Ignore

    def _deliver(self, job: str, args: tuple[Any, ...]) -> references.Reference:
        request = self.request
        record = self.executor.execute(job)
        if record and record.status == "waiting" and record.on_canvas:
            # The program could not save the job's message, or had not imported `workup.canvas`. Save it now.
            sending = references.describe_sending(args, vars(request), vars(request))
            self.executor.retry_on_outage(lambda: self.dispatcher.save_and_enqueue(job, sending))
            record = self.executor.execute(job)
        if record and record.status == "queued":
            self.send_event("task-retried", exception="It waits for its turn.", traceback="")
            self.dispatcher.clear_sent_marker(record)
        self.dispatcher.dispatch()
        if record is None or not record.ended or not self._acquire_handoff(record):
            raise Ignore
        if record.status == "succeeded":
            return references.reference(job)
        if record.on_canvas:
            later = references.later_stages(references.following_tasks(vars(request)))
            self.executor.write(lambda tx: _cancel_stages(tx, record.owner, later))
        raise celery_error(job, record.error_code or record.status)

    def after_return(self, status: str, retval: Any, task_id: str, args: Any, kwargs: Any, einfo: Any) -> None:
        """Completes the hand-off.

        Celery has sent the next task by now, unless `retval` is the error that stopped it.
        """
        if (lock := getattr(self.request, "handoff_lock", None)) and not isinstance(retval, messages.SendError):
            with suppress(DatabaseUnavailable):
                self.executor.write(lambda tx: handoffs.complete(tx, kwargs["job"], lock), durable=False)

    def _acquire_handoff(self, record: JobRecord) -> bool:
        """A canvas job that waited for its turn has two messages, and only one may trigger the user's next task."""
        if not record.on_canvas:
            return True
        request = self.request
        is_first = getattr(request, messages.DELIVERY_HEADER, None) == record.delivery
        is_resent = request.delivery_info.get("redelivered") or getattr(request, messages.RESENT_HEADER, False)
        is_copy = bool(is_first or is_resent)
        request.handoff_lock = self.executor.write(
            lambda tx: handoffs.acquire_lock(tx, record.id, is_copy), durable=False
        )
        return request.handoff_lock is not None


def _cancel_stages(tx: Transaction, owner: str, job_ids: list[str]) -> None:
    for job in records.get_many(tx, job_ids):
        if job.on_canvas and job.owner == owner:
            completion.finish(tx, job.id, endings.upstream_failed())


def make_worker_app(
    db: Database, broker: Broker, executor: Executor, dispatcher: Dispatcher, manifest: WorkerManifest
) -> Celery:
    app = messages.make_app(broker.url, results=True)
    app.conf.update(
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
    )
    # Celery builds a Celery chain's next task, and a chord's body, on the current app of the task's thread.
    app.set_default()
    for stage in (BASE, *(each.name for each in manifest.stages)):
        parts = {"name": messages.TASK_PREFIX + stage, "executor": executor, "dispatcher": dispatcher}
        app.register_task(type("StageTask", (StageTask,), parts)())

    def revoked(request: Any, **_: Any) -> None:
        """Cancels a revoked task's job. Celery drops all of that task's messages, so the job could never run."""
        job_id = str(request.kwargs.get("job"))
        with db.write() as tx:
            completion.finish(tx, job_id, endings.cancelled(message="Its Celery task was revoked."))
            handoffs.discard(tx, job_id)
        dispatcher.dispatch()

    def save(job_id: str, sending: CanvasStageMessage) -> None:
        executor.retry_on_outage(lambda: dispatcher.save_and_enqueue(job_id, sending))

    signals.task_revoked.connect(revoked, weak=False)
    references.save_before_publish(save)
    return app
