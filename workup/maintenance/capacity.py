"""Whether there is room for new work. It is refused a little early, so that accepted work has room to end."""

import shutil
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from workup.errors import WorkupError
from workup.store.connection import info
from workup.store.database import Database

_MOST_MEMORY = 0.9
_FRESH_SECONDS = 0.25
_seen_free: WeakKeyDictionary[Database, float] = WeakKeyDictionary()


@dataclass(frozen=True)
class Room:
    """In bytes. A limit of 0 is none. The disk is the one that holds the data folder."""

    memory: int
    memory_limit: int
    disk_free: int
    disk_size: int
    refusal: WorkupError | None


def measure(db: Database) -> Room:
    memory, folder = info(db.redis, "memory"), db.settings.data_dir.absolute()
    used, limit = memory.get("used_memory", 0), memory.get("maxmemory", 0)
    disk = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
    refusal = None
    if limit and used > _MOST_MEMORY * limit:
        refusal = redis_full()
    # A folder that nothing has made, as on a canvas program's own machine, holds none of the store.
    elif folder.exists() and disk.free < db.settings.min_free_disk_mb * 2**20:
        message = f"The data folder's disk has under {db.settings.min_free_disk_mb} MB free, so new work is refused."
        refusal = WorkupError("disk_full", f"{message} Free some space.")
    return Room(used, limit, disk.free, disk.total, refusal)


def refusal(db: Database) -> WorkupError | None:
    if time.monotonic() - _seen_free.get(db, float("-inf")) < _FRESH_SECONDS:
        return None
    if (found := measure(db).refusal) is None:
        _seen_free[db] = time.monotonic()
    return found


def redis_full() -> WorkupError:
    return WorkupError("redis_full", "Redis's memory is full, so new work is refused. Raise its maxmemory.")
