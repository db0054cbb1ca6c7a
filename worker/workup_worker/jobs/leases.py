"""Looks after the jobs that a worker holds: renews their leases, and writes their text as it comes.

One thread does it for all of them, so many slots cost Redis no more writes than one.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from workup.store import Changes, Database, Unavailable, claims, keys, streams
from workup_worker.engine import Run

_TICK_SECONDS = 0.1


@dataclass
class _Held:
    stream: streams.Stream
    run: Run

    @property
    def written(self) -> str:
        # The text is read first: once it has begun, the reasoning is whole.
        text = "".join(self.run.pieces)
        return streams.joined(self.stream.job_id, "".join(self.run.reasoning), text)


class Leases:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._cancels = Changes(db, keys.CANCELS)
        self._held: dict[str, _Held] = {}
        threading.Thread(target=self._keep, name="leases", daemon=True).start()

    @contextmanager
    def holding(self, stream: streams.Stream) -> Iterator[Run]:
        """The run is stopped if the job is cancelled or its lease is lost, and when the block ends."""
        run = Run()
        self._held[stream.holder] = _Held(stream, run)
        try:
            with self._cancels.watch([stream.job_id], run.over.set):
                yield run
        finally:
            run.over.set()
            del self._held[stream.holder]

    def stop_all(self) -> None:
        for held in self._held.copy().values():
            held.run.over.set()

    def _keep(self) -> None:
        renewed = time.monotonic()
        while True:
            time.sleep(_TICK_SECONDS)
            held = self._held.copy()
            with suppress(Unavailable):
                if held and time.monotonic() - renewed > self._db.settings.lease_seconds / 5:
                    for holder in claims.renew(self._db, {holder: each.stream.job_id for holder, each in held.items()}):
                        held[holder].run.over.set()
                    renewed = time.monotonic()
                for lost in streams.write(self._db, [(each.stream, each.written) for each in held.values()]):
                    held[lost.holder].run.over.set()
