"""Notifies a process's threads when a job or a work-up changes, over one Redis subscription.

A notification can be missed while Redis is unavailable, so every waiting thread also polls.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from workup.broker.connection import Broker, RedisError

_RECONNECT_SECONDS = 0.2


class ChangeListener:
    def __init__(self, broker: Broker, channel: str) -> None:
        self._broker = broker
        self._channel = channel
        self._watchers: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, name="changes", daemon=True).start()

    @contextmanager
    def watch(self, topics: list[str], notify: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            for topic in topics:
                self._watchers[topic].append(notify)
        try:
            yield
        finally:
            with self._lock:
                for topic in topics:
                    self._watchers[topic].remove(notify)
                    if not self._watchers[topic]:
                        del self._watchers[topic]

    def _listen(self) -> None:
        while True:
            with suppress(RedisError), self._broker.redis.pubsub(ignore_subscribe_messages=True) as subscription:
                subscription.subscribe(self._channel)
                while True:
                    if message := subscription.get_message(timeout=60):
                        with self._lock:
                            for notify in self._watchers.get(message["data"].decode(errors="replace"), ()):
                                notify()
            time.sleep(_RECONNECT_SECONDS)
