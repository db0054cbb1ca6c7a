"""Renews the leases of the jobs that a worker holds, and streams their text to Redis.

One thread renews all the leases, so more slots cost no more writes. Another streams all the text, so an outage of Redis
or of the database stops only one of the two.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from workup.broker import Broker, RedisError, live_text
from workup.broker.changes import ChangeListener
from workup.db import Database, DatabaseUnavailable
from workup.jobs import leases
from workup.jobs.records import CANCELS_CHANNEL
from workup_worker.engine import Run

_TICK_SECONDS = 0.1


@dataclass
class _HeldJob:
    stream: live_text.LiveText
    run: Run

    @property
    def written(self) -> str:
        # Read the text before the reasoning: once the text has begun, the reasoning is complete.
        text = "".join(self.run.text_deltas)
        return live_text.join_reasoning(self.stream.job.id, "".join(self.run.reasoning_deltas), text)


class HeldLeases:
    def __init__(self, db: Database, broker: Broker) -> None:
        self._db, self._broker = db, broker
        self._cancels = ChangeListener(broker, CANCELS_CHANNEL)
        # The running jobs, by lease token.
        self._held: dict[str, _HeldJob] = {}
        threading.Thread(target=self._renew_forever, name="leases", daemon=True).start()
        threading.Thread(target=self._stream_forever, name="live-text", daemon=True).start()

    @contextmanager
    def holding(self, stream: live_text.LiveText) -> Iterator[Run]:
        """Yields the job's run, which stops if the job is cancelled, if its lease is lost, or when the block ends."""
        run, token = Run(), str(stream.job.lease_token)
        self._held[token] = _HeldJob(stream, run)
        try:
            with self._cancels.watch([stream.job.id], run.done.set):
                yield run
        finally:
            run.done.set()
            del self._held[token]
            if stream.chunks:
                live_text.delete(self._broker, stream.job)

    def stop_all(self) -> None:
        for held in self._held.copy().values():
            held.run.done.set()

    def _renew_forever(self) -> None:
        pause = usual = self._db.settings.lease_seconds / 5
        while True:
            time.sleep(pause)
            held, pause = self._held.copy(), usual
            try:
                if held:
                    with self._db.write(durable=False) as tx:
                        lost = leases.renew(tx, list(held))
                    for token in lost:
                        held[token].run.done.set()
            except DatabaseUnavailable:
                pause = _TICK_SECONDS

    def _stream_forever(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            held = self._held.copy()
            with suppress(RedisError):
                live_text.write(self._broker, [(each.stream, each.written) for each in held.values()])
            # A job may have ended during that write.
            for token in held.keys() - self._held.copy().keys():
                live_text.delete(self._broker, held[token].stream.job)
