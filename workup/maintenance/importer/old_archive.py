"""Finds, reads and removes the archive of format 2: the tables that ended jobs moved to from Redis."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from workup.db import Database, Transaction, sqlite
from workup.db.database import TIMEOUT_SECONDS
from workup.db.transaction import Row

# The columns that are read. `record` is the JSON of a Redis hash. A text's key is encrypted as Redis's text is.
TABLES = {
    "workup_jobs": {"id": "TEXT PRIMARY KEY", "record": "TEXT", "copies": "TEXT"},
    "workup_workups": {"id": "TEXT PRIMARY KEY", "record": "TEXT"},
    "workup_texts": {"id": "TEXT PRIMARY KEY", "expires": "BIGINT", "encrypted": "BYTEA"},
    "workup_job_keys": {"id": "TEXT PRIMARY KEY", "key": "TEXT"},
    "workup_ledger": {"seq": "BIGINT PRIMARY KEY", "line": "TEXT"},
    "workup_access": {"seq": "BIGINT PRIMARY KEY", "line": "TEXT"},
    "workup_facts": {"name": "TEXT PRIMARY KEY", "value": "TEXT"},
}
_UNREAD_TABLES = ("workup_reads", "workup_schema")
_PAGE = 500


def in_database(tx: Transaction) -> bool:
    return tx.has_table("workup_facts")


def separate_file(db: Database) -> Path | None:
    """Returns the archive file of `workup serve`, if it exists and is not this database itself."""
    path = db.settings.data_dir / "archive.sqlite"
    is_same = isinstance(db.location, Path) and path.resolve() == db.location.resolve()
    return path if path.exists() and not is_same else None


@contextmanager
def open_file(db: Database, path: Path) -> Iterator["OldArchive | None"]:
    """Opens an archive file. Yields None if its tables were never created."""
    with closing(sqlite.Connection(path, TIMEOUT_SECONDS)) as connection:
        tx = Transaction(db, connection)
        yield OldArchive(tx, path) if tx.value(sqlite.HAS_TABLE, name="workup_facts") else None


def drop_tables(tx: Transaction) -> None:
    if tx.db.is_sqlite:
        # Otherwise the pages that are freed would keep their keys.
        tx.run("PRAGMA secure_delete = ON")
    for table in (*TABLES, *_UNREAD_TABLES):
        tx.run(f"DROP TABLE IF EXISTS {table}")
    if tx.db.is_sqlite:
        tx.run("PRAGMA secure_delete = FAST")


def delete_file(path: Path) -> None:
    """Deletes the main file last, so that the next start notices an interrupted deletion."""
    for suffix in ("-wal", "-shm", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def rows(tx: Transaction, table: str, columns: str, condition: str = "TRUE") -> Iterator[Row]:
    """Yields all matching rows, a page at a time, ordered by the first column, which must be unique."""
    key = columns.partition(",")[0]
    select, order = f"SELECT {columns} FROM {table} WHERE {condition}", f"ORDER BY {key} LIMIT {_PAGE}"
    page = tx.rows(f"{select} {order}")
    while page:
        yield from page
        page = tx.rows(f"{select} AND {key} > :after {order}", after=page[-1][key])


class OldArchive:
    def __init__(self, tx: Transaction, file: Path | None = None) -> None:
        """Without `file`, the archive's tables are in the database that is being imported into."""
        self.tx, self.file = tx, file

    def fact(self, name: str) -> str | None:
        found: str | None = self.tx.value("SELECT value FROM workup_facts WHERE name = :name", name=name)
        return found

    def hash(self, key: str) -> dict[str, str]:
        """Returns the archive's copy of a Redis hash."""
        found = self.tx.rows("SELECT name, value FROM workup_facts WHERE name LIKE :start", start=f"{key} %")
        return {row["name"].partition(" ")[2]: row["value"] for row in found}

    def record(self, table: str, record_id: str) -> Any:
        return self.tx.value(f"SELECT record FROM {table} WHERE id = :id", id=record_id)

    def texts(self, job_id: str) -> list[Row]:
        """Returns a job's rows of text. Its media are in a second row."""
        sql = "SELECT id, expires, encrypted, key FROM workup_texts JOIN workup_job_keys USING (id) WHERE id IN :ids"
        return self.tx.rows(sql, ids=[job_id, f"{job_id} media"])

    def last_entry(self, table: str) -> tuple[int, str | None]:
        found = self.tx.rows(f"SELECT seq, line FROM {table} ORDER BY seq DESC LIMIT 1")
        return (found[0]["seq"], found[0]["line"]) if found else (0, None)
