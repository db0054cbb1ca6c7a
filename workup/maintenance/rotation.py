"""Replaces the text key, beside a live server."""

import time

from workup.errors import SetupError
from workup.maintenance import migration, upkeep
from workup.maintenance.keeper import Keeper
from workup.store import access, presence
from workup.system import lock_on

# Each process reads its key file once a second.
_PATIENCE_SECONDS = 7


def rotate(db: Keeper) -> str:
    """Returns the new key's id. A key that an earlier call made, and could not yet use, is taken as the new one."""
    db.check()
    if not db.setup.key:
        raise SetupError("The stored text is in the clear. Set WORKUP_TEXT_KEY_FILE, and start the API to encrypt it.")
    migration.finish(db)
    try:
        with lock_on(db.keyring.path):
            found, newest = db.adopt(), db.keyring.load()[-1]
            new = db.keyring.add() if newest == found.key else newest
            _wait_for_holders(db, new)
            if not db.change_setup(found, found.model_copy(update={"key": new})):
                raise SetupError("The key was rotated from elsewhere just now. Copy that key file here.")
    except OSError as error:
        raise SetupError(f"Cannot write beside {db.keyring.path}: {error.strerror}.") from None
    access.append(db, "rotation", key=new)
    migration.finish(db)
    upkeep.settle(db)
    return new


def _wait_for_holders(db: Keeper, key_id: str) -> None:
    end = time.monotonic() + _PATIENCE_SECONDS
    while lacking := sorted(name for name, held in presence.processes(db).items() if key_id not in held):
        if time.monotonic() > end:
            raise SetupError(
                f"The new key is in {db.keyring.path}, and is not in use yet, since {', '.join(lacking)} cannot read "
                "it. Copy the file to there, and run this again."
            )
        time.sleep(0.2)
