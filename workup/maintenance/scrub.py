"""Finishes erasures: clears destroyed keys from the database's files, and says where it cannot.

Redis needs no scrub. The only text that it ever holds is encrypted under those keys.
"""

import shutil
from pathlib import Path

from workup.db import Database, Transaction, Unavailable

# An erasure's answer promises a scrub within a minute, unless an earlier one is this late.
_LATE_SECONDS = 30
# With less free on SQLite's disk a scrub may fail, so it is not promised but tried before the answer.
_SCRUB_NEEDS_BYTES = 128 << 20
_UNFINISHED = "The database's files may keep a copy of its key until they can be rewritten, which {cause} prevents."


def pending_seconds(tx: Transaction) -> float | None:
    """How long the oldest erasure has waited for a scrub. None if none waits."""
    state = tx.setting("scrub")
    return max(0, tx.now - state["since"]) / 1000 if state and state["asked"] > state["done"] else None


def scrub(db: Database) -> bool:
    """Does nothing unless an erasure waits. False if a long reader was in the way, so that it must be tried again."""
    with db.read() as tx:
        if pending_seconds(tx) is None:
            return True
        asked, began = tx.setting("scrub")["asked"], tx.now
    with db.connection() as connection:
        if not connection.scrub():
            return False
    with db.write() as tx:
        state = tx.setting("scrub")
        tx.set_setting("scrub", state | {"done": max(asked, state["done"]), "since": began})
    return True


def remains(db: Database) -> list[str]:
    """A sentence for each place that a scrub cannot reach."""
    try:
        with db.connection() as connection:
            found = list(connection.remains())
        with db.read() as tx:
            is_late = (pending_seconds(tx) or 0) > _LATE_SECONDS
        if isinstance(db.location, Path) and shutil.disk_usage(db.location.parent).free < _SCRUB_NEEDS_BYTES:
            is_late = not scrub(db)
    except Unavailable as error:
        return [_UNFINISHED.format(cause="a full disk" if error.code == "disk_full" else "an outage")]
    return found + [_UNFINISHED.format(cause="a long reader or an error in the API's log")] * is_late
