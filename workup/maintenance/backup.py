"""Writes a consistent backup while the server runs. Text stays encrypted, so the backup needs and holds no text key."""

from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import structlog

from workup.audit import access, ledger
from workup.db import Database, DatabaseUnavailable, to_datetime
from workup.errors import SetupError
from workup.maintenance import backup_file
from workup.maintenance.backup_file import BackupManifest
from workup.system import atomic_write

log = structlog.get_logger()


def write_and_log(db: Database, path: Path) -> BackupManifest:
    """Writes a backup and records that in the access log.

    If the database refuses writes, the backup still succeeds, because that is when it may be needed most.
    """
    manifest = write(db, path)
    try:
        with db.write() as tx:
            access.append(tx, "backup", entries=manifest.ledger.count)
    except DatabaseUnavailable as error:
        log.warning("backup_not_in_access_log", cause=error.message)
    return manifest


def write(db: Database, path: Path) -> BackupManifest:
    try:
        with atomic_write(path) as draft, ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as file:
            return _copy(db, file)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None


def _copy(db: Database, file: ZipFile) -> BackupManifest:
    with db.read() as tx:
        manifest = BackupManifest(
            time=to_datetime(tx.now), key_ids=tx.setting("text_keys") or [], ledger=ledger.head(tx)
        )
        for table, columns in backup_file.saved_tables().items():
            names = ", ".join(f'"{name}"' for name in columns)
            # A restore must insert the data keys in this order, so that SQLite never moves them. See db/sqlite.py.
            order = "ORDER BY seq" if "seq" in columns else ""
            with tx.stream(f"SELECT {names} FROM {table} {order}") as rows:
                # On SQLite a destroyed key leaves a row of zeros.
                kept = (row for row in rows if any(row[-1])) if table == "wu_data_keys" else rows
                backup_file.write_table(file, table, kept)
    backup_file.write_manifest(file, manifest)
    return manifest
