"""Checks disk and Redis capacity. New work is refused before either is full, so that accepted work can finish."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from workup.broker import Broker
from workup.db import Database
from workup.errors import WorkupError

_MAX_MEMORY_FRACTION = 0.9
_CACHE_SECONDS = 0.25


@dataclass(frozen=True)
class StorageUsage:
    """Sizes are in bytes, and a limit of 0 means no limit. The disk is SQLite's, or else the data folder's."""

    memory: int
    memory_limit: int
    disk_free: int
    disk_size: int
    refusal: WorkupError | None


class Capacity:
    def __init__(self, db: Database, broker: Broker | None) -> None:
        self._db, self._broker = db, broker
        self._last_seen_free = float("-inf")

    def measure(self) -> StorageUsage:
        location, min_free_mb = self._db.location, self._db.settings.min_free_disk_mb
        folder = location.parent if isinstance(location, Path) else self._db.settings.data_dir.absolute()
        disk, memory = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())), {}
        if self._broker:
            with self._broker.best_effort() as is_up:
                memory = self._broker.info("memory") if is_up else {}
        used, limit, refusal = memory.get("used_memory", 0), memory.get("maxmemory", 0), None
        if folder.exists() and disk.free < min_free_mb * 2**20:
            message = f"The data folder's disk has under {min_free_mb} MB free, so new work is refused."
            refusal = WorkupError("disk_full", f"{message} Free some space.")
        elif limit and used > _MAX_MEMORY_FRACTION * limit:
            refusal = WorkupError("redis_full", "Redis's memory is full, so new work is refused. Raise its maxmemory.")
        return StorageUsage(used, limit, disk.free, disk.total, refusal)

    def refusal(self) -> WorkupError | None:
        if time.monotonic() - self._last_seen_free < _CACHE_SECONDS:
            return None
        if (found := self.measure().refusal) is None:
            self._last_seen_free = time.monotonic()
        return found

    def require(self) -> None:
        if refusal := self.refusal():
            raise refusal
