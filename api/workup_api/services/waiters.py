"""Long polls, streams and synchronous requests. Each holds a thread, so their number is limited.

Each key's name has a reserve beyond that limit, so that no key can take the last place.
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
from workup.broker.changes import Changes
from workup.broker.live_text import TEXT_NOTICE
from workup.errors import WorkupError
from workup.jobs.records import CHANGED
from workup.system import Settings
from workup.types import Job, Workup, limits
from workup_api.auth import caller

Shown = TypeVar("Shown", Job, Workup)

# A notice can be missed, and a client that has gone sends none.
_LOOK_AGAIN_SECONDS = 1.0
# Keys and people come without a restart, so there are threads for a fixed number of full reserves.
_RESERVES = 50


def most_waiting(settings: Settings) -> int:
    """No more than this ever wait."""
    return settings.max_waiting_clients + _RESERVES * limits.reserve(settings.max_waiting_clients)


class Waiters:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._places: Counter[str] = Counter()
        self._lock = threading.Lock()

    def start(self) -> None:
        self._changes = Changes(self._broker, CHANGED)

    @contextmanager
    def place(self) -> Iterator[None]:
        name, most = caller().name, self._broker.settings.max_waiting_clients
        with self._lock:
            has_reserve = self._places[name] < limits.reserve(most)
            if self._places.total() >= (most_waiting(self._broker.settings) if has_reserve else most):
                message = f"{most} clients are waiting, which is the limit. Try again soon."
                raise WorkupError("too_many_waiting", message)
            self._places[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._places[name] -= 1

    def moments(self, ids: list[str], seconds: float, text: bool = False) -> Iterator[None]:
        """Yields at once, and then whenever these may have changed, until time is up or the client has gone.

        With `text`, new text counts as a change. It raises once the caller's key or session has ended.
        """
        changed, end = threading.Event(), time.monotonic() + seconds
        topics = ids + [TEXT_NOTICE + each for each in ids if text]
        with self._changes.watch(topics, changed.set):
            yield
            while (left := end - time.monotonic()) > 0 and not _client_has_gone():
                changed.wait(min(left, _LOOK_AGAIN_SECONDS))
                changed.clear()
                caller().require_valid()
                yield

    def until_ended(self, read: Callable[[], Shown], its_id: str, seconds: float) -> Shown:
        """The last that was read, ended or not. The caller holds a place among the waiters."""
        for _ in self.moments([its_id], seconds):
            if (shown := read()).ended:
                break
        return shown

    def poll(self, read: Callable[[], Shown], seconds: float) -> Shown:
        """Takes a place among the waiters only if there is something to wait for."""
        if (shown := read()).ended or not seconds:
            return shown
        with self.place():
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
