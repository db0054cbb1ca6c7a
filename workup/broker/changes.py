"""Tells a process's threads when a job changes, over one connection.

A notice can be missed while Redis is away, so whoever waits also looks again now and then.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from workup.store.connection import Unavailable
from workup.store.database import Database

_RECONNECT_SECONDS = 0.2


class Changes:
    def __init__(self, db: Database, channel: str) -> None:
        self._db = db
        self._channel = channel
        self._watchers: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, name="changes", daemon=True).start()

    @contextmanager
    def watch(self, job_ids: list[str], notify: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            for job_id in job_ids:
                self._watchers[job_id].append(notify)
        try:
            yield
        finally:
            with self._lock:
                for job_id in job_ids:
                    self._watchers[job_id].remove(notify)
                    if not self._watchers[job_id]:
                        del self._watchers[job_id]

    def _listen(self) -> None:
        while True:
            with suppress(Unavailable), self._db.redis.pubsub(ignore_subscribe_messages=True) as subscription:
                subscription.subscribe(self._channel)
                while True:
                    if message := subscription.get_message(timeout=60):
                        with self._lock:
                            for notify in self._watchers.get(message["data"], ()):
                                notify()
            time.sleep(_RECONNECT_SECONDS)
