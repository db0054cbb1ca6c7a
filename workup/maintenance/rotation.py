"""Replaces the text key while the server runs, by rewrapping each data key. The text itself is not rewritten.

The setting `text_keys` lists the ids of the keys in use, the current one last. While it lists several, `rewrapped` is
the `seq` of the last data key that was rewrapped, so any process can continue from there. `retired_keys` are never used
again.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from workup.audit import access
from workup.db import Database, Transaction, keys
from workup.errors import SetupError
from workup.lifecycle import erasure
from workup.maintenance import presence
from workup.system import file_lock

# Each process reads its key file once a second.
_KEY_PICKUP_TIMEOUT_SECONDS = 7
_BATCH = 500
# The pause between batches lets other writers take the lock.
_PAUSE_SECONDS = 0.01
_NEXT_BATCH = "SELECT seq, id, wrapped FROM wu_data_keys WHERE seq > :after ORDER BY seq LIMIT :most"


def rotate(db: Database) -> str:
    """Rotates the key, and returns the new key's id. After an interrupted rotation, it only finishes that one."""
    with db.read() as tx:
        in_use, retired = tx.setting("text_keys"), retired_keys(tx)
    for key_id in in_use:
        db.keyring.key(key_id)
    if len(in_use) == 1:
        new = _new_key(db, {*in_use, *retired})
        _wait_for_processes(db, new)
        with db.write() as tx:
            if tx.setting("text_keys") != in_use:
                raise SetupError("Another command has just rotated the key, so this one did not.")
            begin(tx, new)
            access.append(tx, "rotation", key=new)
        in_use = [*in_use, new]
    finish(db)
    return str(in_use[-1])


def retired_keys(tx: Transaction) -> set[str]:
    return set(tx.setting("retired_keys") or ())


def is_unfinished(tx: Transaction) -> bool:
    return len(tx.setting("text_keys") or ()) > 1


def begin(tx: Transaction, new: str) -> None:
    """Makes `new` the current text key, which wraps all new data keys from now on."""
    earlier = [each for each in tx.setting("text_keys") or () if each != new]
    tx.set_setting("text_keys", [*earlier, new])
    tx.set_setting("retired_keys", sorted({*retired_keys(tx), *earlier} - {new}))
    tx.set_setting("rewrapped", 0)


def finish(db: Database) -> None:
    """Rewraps the remaining data keys, if a rotation is unfinished."""
    with db.read() as tx:
        remains = is_unfinished(tx)
    while remains:
        with db.write() as tx:
            remains = is_unfinished(tx) and _rewrap_batch(tx)
        time.sleep(_PAUSE_SECONDS)


def _rewrap_batch(tx: Transaction) -> bool:
    """Rewraps one batch, and returns False once none is left.

    The rows are read and written in one transaction, so an erased key is never written back.
    """
    *earlier, current = tx.setting("text_keys")
    keyring, rows = tx.db.keyring, tx.rows(_NEXT_BATCH, after=tx.setting("rewrapped"), most=_BATCH)
    if not rows:
        tx.set_setting("text_keys", [current])
        # The database's files still have the data keys as they were wrapped before.
        erasure.request_scrub(tx)
        return False
    changes = []
    for row in rows:
        if keys.wrapping_key_id(row["wrapped"]) in earlier:
            # An altered data key cannot be unwrapped. It is unreadable already, so it is skipped.
            with suppress(ValueError):
                wrapped = keyring.wrap(current, keyring.unwrap(row["wrapped"], row["id"]), row["id"])
                changes.append({"seq": row["seq"], "wrapped": wrapped})
    tx.run_many("UPDATE wu_data_keys SET wrapped = :wrapped WHERE seq = :seq", changes)
    tx.set_setting("rewrapped", rows[-1]["seq"])
    return True


def _new_key(db: Database, used: Collection[str]) -> str:
    """Returns the id of the last key if it has never been used. Otherwise it adds a new key to the file."""
    keyring = db.keyring
    if (last := keyring.load()[-1]) not in used:
        return last
    if not keyring.is_file:
        raise SetupError(
            "WORKUP_TEXT_KEY has no new key. Append a comma and the output of `openssl rand -hex 32` to it, "
            "restart every API and worker with that value, and run this again."
        )
    try:
        with file_lock(keyring.path):
            return last if (last := keyring.load()[-1]) not in used else keyring.add()
    except OSError as error:
        raise SetupError(f"Cannot write to the folder of {keyring.path}: {error.strerror}.") from None


def _wait_for_processes(db: Database, key_id: str) -> None:
    end = time.monotonic() + _KEY_PICKUP_TIMEOUT_SECONDS
    while True:
        with db.read() as tx:
            lacking = sorted(name for name, held in presence.processes(tx).items() if key_id not in held)
        if not lacking:
            return
        if time.monotonic() > end:
            remedy = "Copy the file there" if db.keyring.is_file else "Restart each with this value"
            raise SetupError(
                f"The new key is in {db.keyring.source}, but is not in use yet, since {', '.join(lacking)} cannot "
                f"read it. {remedy}, and run this again."
            )
        time.sleep(0.2)
