"""What is particular to SQLite."""

import os
import re
import shutil
import sqlite3
import time
from functools import lru_cache
from json import dumps
from pathlib import Path
from typing import Any

from workup.db.errors import Unavailable, disk_full

TYPES = {"ROW_ID": "INTEGER PRIMARY KEY", "BYTES": "BLOB"}
HAS_TABLE = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = :name"
AFTER_SCHEMA: tuple[str, ...] = ()
# A row that is appended and then overwritten at the same size never moves, so it leaves no copy in another page.
DESTROY_KEYS = "UPDATE wu_data_keys SET wrapped = zeroblob(length(wrapped)) WHERE id IN :ids"
EMPTY_TABLE = "DELETE FROM {}"
Error = sqlite3.Error

_PRAGMAS = ("journal_mode = WAL", "secure_delete = FAST", "journal_size_limit = 67108864", "temp_store = MEMORY")
_POLL_SECONDS = 0.001
# With less than this free, an I/O error is taken for a full disk. SQLite reports some failed writes in that way.
_NEARLY_FULL_BYTES = 1 << 20


class Connection:
    def __init__(self, path: Path, timeout: float) -> None:
        # Only a new file is opened here: closing any descriptor of a file drops this process's locks on it.
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))
        self._timeout = timeout
        self._is_durable: bool | None = None
        self._raw = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False, cached_statements=512)
        for pragma in _PRAGMAS:
            self._when_unlocked(f"PRAGMA {pragma}")

    def begin_read(self) -> None:
        self._raw.execute("BEGIN")

    def begin_write(self, durable: bool) -> int:
        """Returns the time, once it has the lock."""
        if self._is_durable is None:
            # SQLite's own waiting backs off to a tenth of a second, so a busy process would starve the others.
            self._raw.execute("PRAGMA busy_timeout = 0")
        if durable != self._is_durable:
            self._when_unlocked(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._is_durable = durable
        self._when_unlocked("BEGIN IMMEDIATE")
        return self.now()

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def execute(self, sql: str, values: dict[str, Any]) -> Any:
        lists = {name: dumps(value) for name, value in values.items() if isinstance(value, list)}
        return self._raw.execute(_translated(sql), values | lists)

    def execute_many(self, sql: str, rows: list[dict[str, Any]]) -> None:
        self._raw.executemany(_translated(sql), rows)

    def stream(self, sql: str) -> Any:
        return self._raw.execute(sql)

    def commit(self) -> None:
        self._raw.commit()

    def rollback(self) -> None:
        self._raw.rollback()

    def close(self) -> None:
        self._raw.close()

    def scrub(self) -> bool:
        """Empties the write-ahead log, which has earlier versions of pages. False if a long reader is in the way."""
        # Writers wait while this does.
        self._raw.execute("PRAGMA busy_timeout = 500")
        is_busy, *_ = self._raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_busy

    def compact(self) -> None:
        """Takes free pages, which keep deleted rows, out of the file. It moves rows, so wu_data_keys must be empty."""
        self._raw.execute("VACUUM")

    def remains(self) -> list[str]:
        return []

    def _when_unlocked(self, sql: str) -> None:
        end = time.monotonic() + self._timeout
        while True:
            try:
                self._raw.execute(sql)
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > end:
                    raise
            time.sleep(_POLL_SECONDS)


def outage(error: Exception, path: Path) -> Unavailable | None:
    """None if the statement was at fault."""
    name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
    if name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_MISMATCH", "SQLITE_TOOBIG")):
        return None
    may_be_full = name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")) and path.parent.exists()
    if name == "SQLITE_FULL" or (may_be_full and shutil.disk_usage(path.parent).free < _NEARLY_FULL_BYTES):
        return disk_full()
    return Unavailable("database_unavailable", f"The database {path} cannot be used: {error}.")


@lru_cache(1024)
def _translated(sql: str) -> str:
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)
