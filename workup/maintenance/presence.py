"""Which API and worker processes are up, which text keys each can read, and when each must clear its caches."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from workup.db import Database, KeyUnavailable, Transaction

_LASTS_MS = 5_000


class Presence:
    """`clear_caches` empties the process's caches of patient text, after each erasure."""

    def __init__(self, db: Database, clear_caches: Callable[[], None]) -> None:
        self._db, self._clear_caches = db, clear_caches
        self._erasures: int | None = None

    def heartbeat(self) -> None:
        """Call it once a second. It is also how a process learns that the database takes no writes."""
        with suppress(KeyUnavailable):
            self._db.keyring.load()
        with self._db.write(durable=False) as tx:
            name, held = f"{os.getpid()}@{socket.gethostname()}", " ".join(self._db.keyring.held)
            tx.run("DELETE FROM wu_processes WHERE name = :name OR until <= :now", name=name, now=tx.now)
            tx.insert("wu_processes", name=name, text_keys=held, until=tx.now + _LASTS_MS)
            erasures = (tx.setting("scrub") or {}).get("asked")
        if self._erasures != erasures:
            self._erasures = erasures
            self._clear_caches()


def processes(tx: Transaction) -> dict[str, list[str]]:
    """By name, with the ids of their keys."""
    rows = tx.rows("SELECT name, text_keys FROM wu_processes WHERE until > :now", now=tx.now)
    return {row["name"]: row["text_keys"].split() for row in rows}
