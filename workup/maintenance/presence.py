"""Tracks which API and worker processes are running, and which text keys each can read."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from workup.db import Database, KeyUnavailable, Transaction

_PRESENCE_TTL_MS = 5_000


class ProcessPresence:
    """Registers this process. After each erasure it calls `clear_caches`, which must drop any cached patient text."""

    def __init__(self, db: Database, clear_caches: Callable[[], None]) -> None:
        self._db, self._clear_caches = db, clear_caches
        self._erasures: int | None = None

    def heartbeat(self) -> None:
        """Call it once a second. Its write also lets the process notice a database outage."""
        with suppress(KeyUnavailable):
            self._db.keyring.load()
        with self._db.write(durable=False) as tx:
            name, held = f"{os.getpid()}@{socket.gethostname()}", " ".join(self._db.keyring.loaded_ids)
            tx.run("DELETE FROM wu_processes WHERE name = :name OR until <= :now", name=name, now=tx.now)
            tx.insert("wu_processes", name=name, text_keys=held, until=tx.now + _PRESENCE_TTL_MS)
            erasures = (tx.setting("scrub") or {}).get("asked")
        if self._erasures != erasures:
            self._erasures = erasures
            self._clear_caches()


def processes(tx: Transaction) -> dict[str, list[str]]:
    """Returns the running processes by name, each with the ids of the text keys that it can read."""
    rows = tx.rows("SELECT name, text_keys FROM wu_processes WHERE until > :now", now=tx.now)
    return {row["name"]: row["text_keys"].split() for row in rows}
