"""Makes the queue agree with the store: sends again whatever has lost its lease or its message.

Every worker and API process runs one. They need not agree among themselves, since a doubled message does no harm.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from workup.queue import broker
from workup.queue.dispatch import Dispatcher
from workup.store import Database, JobRecord, claims, endings, is_outage, keys, queries
from workup.store.connection import info

log = structlog.get_logger()

SWEEP_SECONDS = 1.0
_MOST_JOBS = 512
_MOST_MESSAGES = 2_048
_RESEND_PAUSE_MS = 2_000


@contextmanager
def _going_on(job_id: str | None = None) -> Iterator[None]:
    """Only an outage stops a sweep. A fault with one job must not keep the others from their rescue."""
    try:
        yield
    except Exception as error:
        if is_outage(error) or isinstance(error, broker.OperationalError | OSError):
            raise
        log.exception("sweep_failed", job=job_id)


class Reconciler:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._dispatcher = Dispatcher(db)
        self._missing: set[str] = set()
        self._last_outage = float("-inf")

    def start(self) -> None:
        if self._db.settings.reconciler:
            threading.Thread(target=self._run, name="reconciler", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                with _going_on():
                    self.sweep()
            except broker.SendError:
                self._last_outage = time.monotonic()
            time.sleep(min(SWEEP_SECONDS, self._db.settings.lease_seconds / 4))

    def sweep(self) -> None:
        now = self._db.now()
        overdue = self._due(keys.DEADLINES, now)
        for record in overdue:
            never_sent = endings.cancelled("never_sent", "No canvas sent this stage within seven days.")
            outcome = never_sent if record.status == "waiting" else endings.failed(**endings.PAST_DEADLINE)
            with _going_on(record.id):
                endings.end(self._db, record.id, outcome)
        if (lapsed := self._due(keys.LEASES, now)) and self._workers_could_renew():
            for record in lapsed:
                with _going_on(record.id):
                    self._rescue(record)
        self._replace_lost_messages(now)
        self._dispatcher.dispatch()

    def _due(self, key: str, by: float) -> list[JobRecord]:
        ids = self._db.redis.zrangebyscore(key, "-inf", by, 0, _MOST_JOBS)
        return [record for record in queries.records(self._db, ids) if record] if ids else []

    def _workers_could_renew(self) -> bool:
        """A lease that lapsed because Redis was away is no sign of a dead worker, and must cost no attempt."""
        uptime = info(self._db.redis, "server").get("uptime_in_seconds", float("inf"))
        return bool(min(time.monotonic() - self._last_outage, uptime - 1) >= self._db.settings.lease_seconds / 2)

    def _rescue(self, record: JobRecord) -> None:
        if record.attempts >= self._db.settings.max_attempts:
            message = f"A worker died or stalled on each of this job's {record.attempts} attempts."
            endings.end(self._db, record.id, endings.failed("worker_lost", message), record.holder)
            log.warning("job_given_up", job=record.id, attempts=record.attempts)
        elif claims.requeue(self._db, record, rescue=True):
            log.warning("job_rescued", job=record.id, worker=record.worker)

    def _replace_lost_messages(self, now: int) -> None:
        """A message is on its way for a moment at each end, so only one that is missing twice running is lost."""
        expected = self._db.redis.zrange(keys.SENT, 0, _MOST_JOBS - 1)
        stale = now - self._db.settings.lease_seconds * 1000
        expected += self._db.redis.zrangebyscore(keys.HANDOFFS, "-inf", stale, 0, _MOST_JOBS)
        missing = set(expected)
        if missing:
            missing -= broker.jobs_in(self._db.redis.lrange(broker.QUEUE, -_MOST_MESSAGES, -1))
        lost, self._missing = missing & self._missing, missing
        for job_id in filter(lost.__contains__, expected):
            record = queries.record(self._db, job_id)
            still_due = record and (record.status == "queued" or (record.ended and record.message))
            if record and still_due and self._db.redis.set(keys.RESENT + job_id, 1, nx=True, px=_RESEND_PAUSE_MS):
                log.warning("message_resent", job=job_id)
                self._db.redis.hincrby(keys.COUNTS, "rescues|message")
                self._dispatcher.send(record)
