"""The threads in which an API process looks after stored data. Every process may run them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from workup.errors import WorkupError
from workup.maintenance import drain, migration, scrub
from workup.maintenance.keeper import Keeper
from workup.schemas import grammar
from workup.store import ArchiveAway, access, is_outage, keys, presence

log = structlog.get_logger()

_LOOK_SECONDS = 1.0
# A scrub writes whole files again, so erasures that come close together share one.
_SCRUB_PAUSE_MS = 10_000
_EXPIRY_SECONDS = 60
_EXPIRY_SCRUB_SECONDS = 3_600


def settle(db: Keeper) -> None:
    """Does at once what a start or a command should not leave: a migration, and the scrub of erased text."""
    with suppress(ArchiveAway):
        migration.finish(db)
    finish_erasures(db)


def finish_erasures(db: Keeper) -> None:
    with suppress(ArchiveAway):
        if scrub.pending_seconds(db) is not None:
            scrub.scrub(db)


class Upkeep:
    def __init__(self, db: Keeper) -> None:
        self._db = db
        self._presence = presence.Presence(db, grammar.forget)
        self._last_expiry_scrub = float("-inf")
        self._has_expired = False

    def start(self) -> None:
        rounds = {self._attend: _LOOK_SECONDS, self._scrub: _LOOK_SECONDS}
        if self._db.archive:
            pause = min(_LOOK_SECONDS, max(0.1, self._db.settings.archive_after_seconds))
            rounds |= {self._drain: pause, self._expire: _EXPIRY_SECONDS}
        for action, seconds in rounds.items():
            threading.Thread(target=_repeat, args=(action, seconds), name=action.__name__[1:], daemon=True).start()

    def _attend(self) -> None:
        self._presence.attend()
        access.record_refusals(self._db)

    def _scrub(self) -> None:
        db = self._db
        if scrub.pending_seconds(db) is not None and db.redis.set(keys.SCRUBBER, 1, nx=True, px=_SCRUB_PAUSE_MS):
            scrub.scrub(db)
        migration.finish(db)

    def _drain(self) -> None:
        while drain.drain(self._db):
            pass

    def _expire(self) -> None:
        while drain.expire(self._db):
            self._has_expired = True
        if self._has_expired and time.monotonic() - self._last_expiry_scrub > _EXPIRY_SCRUB_SECONDS:
            self._db.run("scrub")
            self._has_expired, self._last_expiry_scrub = False, time.monotonic()


def _repeat(action: Callable[[], None], seconds: float) -> None:
    """A failure is logged when it begins, and not in every round."""
    failure = None
    while True:
        try:
            action()
            failure = None
        except Exception as error:
            cause = error.message if isinstance(error, WorkupError) else type(error).__name__
            if failure != (failure := cause):
                log.warning("upkeep_failed", of=action.__name__[1:], cause=cause, exc_info=not is_outage(error))
        time.sleep(seconds)
