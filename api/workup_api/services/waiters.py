"""Limits the clients that wait: long polls, streams and synchronous requests. Each one occupies a thread.

Each key name has a small reserve beyond that limit, so that one key cannot lock out the others.
"""

import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from flask import request

from workup.broker import Broker
from workup.broker.changes import ChangeListener
from workup.broker.live_text import TEXT_TOPIC_PREFIX
from workup.errors import WorkupError
from workup.jobs.records import CHANGES_CHANNEL
from workup.system import Settings
from workup.types import Job, Workup, limits
from workup_api.auth import caller

Shown = TypeVar("Shown", Job, Workup)

# Waiters also poll, because a notice can be missed and a disconnected client sends none.
_POLL_SECONDS = 1.0
# Keys and people can be added without a restart, so threads are provided for a fixed number of reserves.
_RESERVES = 50


def max_waiters(settings: Settings) -> int:
    """The most clients that can wait at once, including the reserves."""
    return settings.max_waiting_clients + _RESERVES * limits.owner_reserve(settings.max_waiting_clients)


class Waiters:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._waiting_by_name: Counter[str] = Counter()
        self._lock = threading.Lock()

    def start(self) -> None:
        self._changes = ChangeListener(self._broker, CHANGES_CHANNEL)

    @contextmanager
    def admit(self) -> Iterator[None]:
        name, most = caller().name, self._broker.settings.max_waiting_clients
        with self._lock:
            has_reserve = self._waiting_by_name[name] < limits.owner_reserve(most)
            if self._waiting_by_name.total() >= (max_waiters(self._broker.settings) if has_reserve else most):
                message = f"{most} clients are waiting, which is the limit. Try again soon."
                raise WorkupError("too_many_waiting", message)
            self._waiting_by_name[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiting_by_name[name] -= 1

    def wakeups(self, ids: list[str], seconds: float, text: bool = False) -> Iterator[None]:
        """Yields at once, and then whenever these ids may have changed, until the time is up or the client disconnects.

        With `text`, new streamed text counts as a change. It raises once the caller's key or session has ended.
        """
        changed, end = threading.Event(), time.monotonic() + seconds
        topics = ids + [TEXT_TOPIC_PREFIX + each for each in ids if text]
        with self._changes.watch(topics, changed.set):
            yield
            while (left := end - time.monotonic()) > 0 and not _client_has_gone():
                changed.wait(min(left, _POLL_SECONDS))
                changed.clear()
                caller().require_valid()
                yield

    def until_ended(self, read: Callable[[], Shown], its_id: str, seconds: float) -> Shown:
        """Returns the last value read, even if it has not ended. The caller must be inside `admit`."""
        for _ in self.wakeups([its_id], seconds):
            if (shown := read()).ended:
                break
        return shown

    def poll(self, read: Callable[[], Shown], seconds: float) -> Shown:
        """A long poll. It counts against the limit only if there is something to wait for."""
        if (shown := read()).ended or not seconds:
            return shown
        with self.admit():
            return self.until_ended(read, shown.id, seconds)


def _client_has_gone() -> bool:
    connection = request.environ.get("gunicorn.socket")
    if connection is None:
        return False
    readable = select.poll()
    readable.register(connection, select.POLLIN)
    try:
        return bool(readable.poll(0)) and not connection.recv(1, socket.MSG_PEEK)
    except OSError:
        return True
