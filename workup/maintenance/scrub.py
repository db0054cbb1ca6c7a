"""Scrubbing completes an erasure by clearing destroyed keys from the database's files.

Redis needs no scrub, because the only text that it holds is encrypted under those keys.
"""

import shutil
from pathlib import Path

from workup.db import Database, DatabaseUnavailable, Transaction

# An erasure's response promises a scrub within a minute, unless an earlier scrub is already this late.
_LATE_SECONDS = 30
# With less free space on SQLite's disk a scrub may fail, so it is tried before the response instead of promised.
_SCRUB_NEEDS_BYTES = 128 << 20
_SCRUB_DELAYED_MESSAGE = (
    "The database's files may keep a copy of its key until they can be rewritten, which {cause} prevents."
)


def pending_seconds(tx: Transaction) -> float | None:
    """Returns how long the oldest erasure has waited for a scrub, or None if none is waiting."""
    state = tx.setting("scrub")
    return max(0, tx.now - state["since"]) / 1000 if state and state["asked"] > state["done"] else None


def scrub(db: Database) -> bool:
    """Scrubs if an erasure is waiting. Returns False if a long reader prevented it, so that it must be retried."""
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


def residual_copies(db: Database) -> list[str]:
    """Returns a sentence for each place where a copy of a destroyed key may remain."""
    try:
        with db.connection() as connection:
            found = list(connection.remains())
        with db.read() as tx:
            is_late = (pending_seconds(tx) or 0) > _LATE_SECONDS
        if isinstance(db.location, Path) and shutil.disk_usage(db.location.parent).free < _SCRUB_NEEDS_BYTES:
            is_late = not scrub(db)
    except DatabaseUnavailable as error:
        return [_SCRUB_DELAYED_MESSAGE.format(cause="a full disk" if error.code == "disk_full" else "an outage")]
    return found + [_SCRUB_DELAYED_MESSAGE.format(cause="a long reader or an error in the API's log")] * is_late
