"""Which API and worker processes are up, which text keys each can read, and when each must forget erased text."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from workup.store import keys
from workup.store.connection import Unusable
from workup.store.database import Database

_LASTS_MS = 5_000


class Presence:
    """A process attends once a second. `forget` empties its caches of patient text, after each erasure."""

    def __init__(self, db: Database, forget: Callable[[], None]) -> None:
        self._db, self._forget = db, forget
        self._erasures: str | None = None

    def attend(self) -> None:
        db = self._db
        if self._erasures != (erasures := db.redis.hget(keys.SCRUB, "asked")):
            self._erasures = erasures
            self._forget()
        with suppress(Unusable):
            if db.setup.key:
                db.keyring.load()
        name, now = f"{os.getpid()}@{socket.gethostname()}", db.now()
        pipe = db.redis.pipeline().zremrangebyscore(keys.KEY_HOLDERS, "-inf", now)
        pipe.zadd(keys.KEY_HOLDERS, {" ".join([name, *db.keyring.held]): now + _LASTS_MS}).execute()


def processes(db: Database) -> dict[str, list[str]]:
    """By name, with the ids of their keys."""
    found = db.redis.zrangebyscore(keys.KEY_HOLDERS, f"({db.now()}", "+inf")
    return {name: held for name, *held in map(str.split, found)}
