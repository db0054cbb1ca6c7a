"""The API's background threads, which scrub, expire text and finish key rotations. Every API process may run them."""

import threading
import time
from collections.abc import Callable

import structlog

from workup.audit.access import AccessLog
from workup.db import Database, DatabaseUnavailable
from workup.errors import WorkupError
from workup.lifecycle import erasure, retention
from workup.maintenance import presence, rotation, scrub
from workup.schemas import grammar

log = structlog.get_logger()

_POLL_SECONDS = 1.0
# On PostgreSQL a scrub writes a whole table again, so erasures that come close together share one.
_SCRUB_PAUSE_SECONDS = 10
_EXPIRY_SCRUB_SECONDS = 3_600


class BackgroundMaintenance:
    def __init__(self, db: Database, access_log: AccessLog) -> None:
        self._db, self._access_log = db, access_log
        self._presence = presence.ProcessPresence(db, grammar.clear_caches)
        self._last_scrub = self._last_expiry_scrub = float("-inf")
        self._has_expired = False

    def start(self, *more: Callable[[], None]) -> None:
        for action in (self._heartbeat, self._scrub, self._expire, self._rotate, *more):
            threading.Thread(
                target=run_every_second, args=(action,), name=action.__name__.lstrip("_"), daemon=True
            ).start()

    def _heartbeat(self) -> None:
        self._presence.heartbeat()
        self._access_log.store_refusals()

    def _scrub(self) -> None:
        with self._db.read() as tx:
            is_due = scrub.pending_seconds(tx) is not None
        if is_due and time.monotonic() - self._last_scrub > _SCRUB_PAUSE_SECONDS:
            self._last_scrub = time.monotonic()
            scrub.scrub(self._db)

    def _expire(self) -> None:
        self._has_expired |= bool(retention.expire(self._db))
        if self._has_expired and time.monotonic() - self._last_expiry_scrub > _EXPIRY_SCRUB_SECONDS:
            with self._db.write() as tx:
                erasure.request_scrub(tx)
            self._has_expired, self._last_expiry_scrub = False, time.monotonic()

    def _rotate(self) -> None:
        """Finishes a rotation whose command was killed."""
        rotation.finish(self._db)


def run_every_second(action: Callable[[], None]) -> None:
    """Calls `action` once a second, for ever. A failure is logged when it first occurs, and not on every repeat."""
    failure = None
    while True:
        try:
            action()
            failure = None
        except Exception as error:
            cause = error.message if isinstance(error, WorkupError) else type(error).__name__
            if failure != (failure := cause):
                name, is_fault = action.__name__.lstrip("_"), not isinstance(error, DatabaseUnavailable)
                log.warning("upkeep_failed", of=name, cause=cause, exc_info=is_fault)
        time.sleep(_POLL_SECONDS)
