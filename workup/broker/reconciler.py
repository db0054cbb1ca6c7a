"""Makes Redis agree with the database: requeues jobs whose lease has expired, and resends lost messages.

Every worker and API process runs a reconciler. They need no coordination, because a duplicate message does no harm.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import structlog

from workup.broker import messages, recovery
from workup.broker.connection import Broker, RedisError
from workup.broker.dispatch import SENT_MARKER_TTL_SECONDS, Dispatcher, send_options, sent_marker_key
from workup.db import Database, DatabaseUnavailable
from workup.jobs import JobRecord, endings, leases, queue, records
from workup.lifecycle import completion, handoffs

log = structlog.get_logger()

SWEEP_SECONDS = 1.0
_MAX_MESSAGES_SCANNED = 2_048
_RESEND_PAUSE_MS = 2_000


@contextmanager
def _logging_errors(job_id: str | None = None) -> Iterator[None]:
    """Logs an error and continues, so that one faulty job cannot block the others. Only an outage stops a sweep."""
    try:
        yield
    except (DatabaseUnavailable, RedisError, *messages.SendError):
        raise
    except Exception:
        log.exception("sweep_failed", job=job_id)


class Reconciler:
    def __init__(self, db: Database, broker: Broker) -> None:
        self._db, self._broker = db, broker
        self._dispatcher = Dispatcher(db, broker)
        self._missing: set[str] = set()

    def start(self) -> None:
        """Starts the background threads. Recovery has its own, because it may have a day's results to restore."""
        recover = partial(recovery.recover_if_lost, self._db, self._broker)
        for name, action in (("reconciler", self.sweep), ("recovery", recover)):
            threading.Thread(target=self._repeat, args=(action,), name=name, daemon=True).start()

    def _repeat(self, action: Callable[[], None]) -> None:
        while True:
            with suppress(DatabaseUnavailable, *messages.SendError), _logging_errors():
                action()
            time.sleep(min(SWEEP_SECONDS, self._db.settings.lease_seconds / 4))

    def sweep(self) -> None:
        """Runs one pass. The steps that need only the database come first, so that they run while Redis is down."""
        with self._db.read() as tx:
            overdue = records.select(tx, "WHERE j.give_up_at <= :now ORDER BY j.give_up_at LIMIT 512", now=tx.now)
            expired = leases.expired(tx)
        for record in overdue:
            with _logging_errors(record.id):
                self._end_overdue(record)
        for record in expired:
            with _logging_errors(record.id):
                self._rescue(record)
        self._replace_lost_messages()
        self._dispatcher.dispatch()

    def _end_overdue(self, overdue: JobRecord) -> None:
        never_sent = endings.cancelled("never_sent", "No canvas sent this stage within seven days.")
        outcome = never_sent if overdue.status == "waiting" else endings.failed(**endings.PAST_DEADLINE)
        with self._db.write() as tx:
            if tx.value("SELECT 1 FROM wu_jobs WHERE id = :id AND give_up_at <= :now", id=overdue.id, now=tx.now):
                completion.finish(tx, overdue.id, outcome)

    def _rescue(self, expired: JobRecord) -> None:
        settings = self._db.settings
        with self._db.write() as tx:
            # Workers cannot renew leases during a database outage, so they get half a lease to do so afterwards.
            if time.monotonic() - self._db.last_outage < settings.lease_seconds / 2:
                return
            record = records.get(tx, expired.id)
            if not (record and record.status == "running" and (record.lease_until or 0) <= tx.now):
                return
            if is_last := record.attempts >= settings.max_attempts:
                message = f"A worker died or stalled on each of this job's {record.attempts} attempts."
                completion.finish(tx, record.id, endings.failed("worker_lost", message))
            else:
                leases.requeue(tx, record, spends_attempt=True)
                tx.add_to_counters({"rescues|lease": 1})
        log.warning("job_given_up" if is_last else "job_rescued", job=record.id, worker=record.worker)

    def _replace_lost_messages(self) -> None:
        """A message is briefly invisible while it is sent or received, so it counts as lost only after two sweeps."""
        redis = self._broker.redis
        with self._db.read() as tx:
            due, ended = queue.next_to_start(tx), handoffs.overdue(tx)
        pipe = redis.pipeline(transaction=False)
        for record in due:
            pipe.expire(sent_marker_key(record), SENT_MARKER_TTL_SECONDS)
        expected = [record for record, is_marked in zip(due, pipe.execute(), strict=True) if is_marked] + ended
        waiting = messages.jobs_in(redis.lrange(messages.QUEUE, -_MAX_MESSAGES_SCANNED, -1)) if expected else set()
        missing = [record for record in expected if record.id not in waiting]
        lost, self._missing = [each for each in missing if each.id in self._missing], {each.id for each in missing}
        for record in lost:
            if redis.set(f"workup:resent:{record.id}", 1, nx=True, px=_RESEND_PAUSE_MS):
                log.warning("message_resent", job=record.id)
                with _logging_errors(record.id):
                    with self._db.write(durable=False) as tx:
                        tx.add_to_counters({"rescues|message": 1})
                        options = send_options(tx, record)
                    self._dispatcher.send(record, options)
