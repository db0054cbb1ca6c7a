"""What is particular to SQLite."""

import os
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.dialects.sqlite import insert

__all__ = ["insert"]

BEGIN_WRITING = ("BEGIN IMMEDIATE",)
BEGIN_SNAPSHOT = ("BEGIN",)
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "journal_size_limit = 67108864")


def engine(url: URL, **options: Any) -> Engine:
    found = create_engine(url, connect_args={"timeout": 15}, **options)

    @event.listens_for(found, "do_connect")
    def make_private(*_: object) -> None:
        # Only a new file is opened here: closing any descriptor of a file drops this process's locks on it.
        if not (path := Path(url.database or "")).exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))

    @event.listens_for(found, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return found


def scrub(connection: Connection) -> bool:
    """`secure_delete` clears freed pages, but not the copy that a row leaves when it moves within a live table."""
    run = connection.exec_driver_sql
    run("BEGIN IMMEDIATE")
    definition = run("SELECT sql FROM sqlite_master WHERE name = 'workup_job_keys'").scalar_one()
    run("ALTER TABLE workup_job_keys RENAME TO workup_old_keys")
    run(definition)
    run("INSERT INTO workup_job_keys SELECT * FROM workup_old_keys")
    run("DROP TABLE workup_old_keys")
    run("COMMIT")
    is_busy, *_ = run("PRAGMA wal_checkpoint(TRUNCATE)").one()
    return not is_busy


def remains(connection: Connection) -> list[str]:
    return []
