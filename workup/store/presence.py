"""Which API and worker processes are up, and which text keys each can read."""

import os
import socket
from contextlib import suppress

from workup.store import keys
from workup.store.connection import Unusable
from workup.store.database import Database

# Each process says so once a second.
_LASTS_MS = 5_000


def announce(db: Database) -> None:
    name, now = f"{os.getpid()}@{socket.gethostname()}", db.now()
    with suppress(Unusable):
        if db.setup.key:
            db.keyring.load()
    pipe = db.redis.pipeline().zremrangebyscore(keys.KEY_HOLDERS, "-inf", now)
    pipe.zadd(keys.KEY_HOLDERS, {" ".join([name, *db.keyring.held]): now + _LASTS_MS}).execute()


def processes(db: Database) -> dict[str, list[str]]:
    """By name, with the ids of their keys."""
    found = db.redis.zrangebyscore(keys.KEY_HOLDERS, f"({db.now()}", "+inf")
    return {name: held for name, *held in map(str.split, found)}


def erasures(db: Database) -> int:
    """Goes up with each erasure, so that a worker knows when to empty its caches."""
    return int(db.redis.hget(keys.SCRUB, "asked") or 0)
