"""The SQLite dialect. `postgres.py` has the same interface."""

import os
import re
import shutil
import sqlite3
import time
from functools import lru_cache
from json import dumps
from pathlib import Path
from typing import Any

from workup.db.errors import DatabaseUnavailable, disk_full_error

TYPES = {"ROW_ID": "INTEGER PRIMARY KEY", "BYTES": "BLOB"}
HAS_TABLE = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = :name"
AFTER_SCHEMA: tuple[str, ...] = ()
# Keys are overwritten with zeros instead of deleted. A row that is appended and then overwritten at the same size never
# moves, so it leaves no copy in another page.
DESTROY_KEYS = "UPDATE wu_data_keys SET wrapped = zeroblob(length(wrapped)) WHERE id IN :ids"
EMPTY_TABLE = "DELETE FROM {}"
Error = sqlite3.Error

_PRAGMAS = ("journal_mode = WAL", "secure_delete = FAST", "journal_size_limit = 67108864", "temp_store = MEMORY")
_POLL_SECONDS = 0.001
# SQLite reports some writes to a full disk as plain I/O errors. With less than this free, we assume a full disk.
_NEARLY_FULL_BYTES = 1 << 20


class Connection:
    def __init__(self, path: Path, timeout: float) -> None:
        # Never open an existing file here: closing any descriptor of a file drops this process's locks on it.
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))
        self._timeout = timeout
        self._is_durable: bool | None = None
        self._raw = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False, cached_statements=512)
        for pragma in _PRAGMAS:
            self._execute_when_unlocked(f"PRAGMA {pragma}")

    def begin_read(self) -> None:
        self._raw.execute("BEGIN")

    def begin_write(self, durable: bool) -> int:
        """Takes the write lock, and returns the time in milliseconds."""
        if self._is_durable is None:
            # SQLite's busy handler backs off to 100 ms, which lets a busy process starve the others. We poll instead.
            self._raw.execute("PRAGMA busy_timeout = 0")
        if durable != self._is_durable:
            self._execute_when_unlocked(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._is_durable = durable
        self._execute_when_unlocked("BEGIN IMMEDIATE")
        return self.now()

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def execute(self, sql: str, values: dict[str, Any]) -> Any:
        lists = {name: dumps(value) for name, value in values.items() if isinstance(value, list)}
        return self._raw.execute(_to_sqlite_sql(sql), values | lists)

    def execute_many(self, sql: str, rows: list[dict[str, Any]]) -> None:
        self._raw.executemany(_to_sqlite_sql(sql), rows)

    def stream(self, sql: str) -> Any:
        return self._raw.execute(sql)

    def commit(self) -> None:
        self._raw.commit()

    def rollback(self) -> None:
        self._raw.rollback()

    def close(self) -> None:
        self._raw.close()

    def scrub(self) -> bool:
        """Empties the write-ahead log, which holds old copies of pages.

        Returns False if a long reader prevents that.
        """
        # The timeout is short because writers are blocked while the checkpoint waits.
        self._raw.execute("PRAGMA busy_timeout = 500")
        is_busy, *_ = self._raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_busy

    def compact(self) -> None:
        """Removes free pages, which still hold deleted rows. VACUUM moves rows, so wu_data_keys must be empty."""
        self._raw.execute("VACUUM")

    def remains(self) -> list[str]:
        return []

    def _execute_when_unlocked(self, sql: str) -> None:
        end = time.monotonic() + self._timeout
        while True:
            try:
                self._raw.execute(sql)
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > end:
                    raise
            time.sleep(_POLL_SECONDS)


def as_outage(error: Exception, path: Path) -> DatabaseUnavailable | None:
    """Returns the outage that a driver error stands for, or None if the statement itself was at fault."""
    name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
    if name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_MISMATCH", "SQLITE_TOOBIG")):
        return None
    may_be_full = name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")) and path.parent.exists()
    if name == "SQLITE_FULL" or (may_be_full and shutil.disk_usage(path.parent).free < _NEARLY_FULL_BYTES):
        return disk_full_error()
    return DatabaseUnavailable("database_unavailable", f"The database {path} cannot be used: {error}.")


@lru_cache(1024)
def _to_sqlite_sql(sql: str) -> str:
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)
