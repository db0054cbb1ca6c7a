"""Imports stored formats 1 and 2, which kept their records in Redis and an archive. No other code knows them.

Every start calls `import_old_data`, so the modules that do the work are loaded only when there is work.
"""

from zipfile import ZipFile

from workup.broker import Broker
from workup.db import Database
from workup.maintenance.importer import data_folder, old_archive, old_redis_keys
from workup.maintenance.importer.old_backup import BackupSummary, old_backup_summary

__all__ = ["BackupSummary", "import_old_data", "old_backup_summary", "restore_old_backup"]


def import_old_data(db: Database, broker: Broker) -> None:
    """Imports an earlier version's data, if there is any.

    If it must refuse, it raises `SetupError` before any change.
    """
    with db.read() as tx:
        in_database = tx.setting("imported") or old_archive.in_database(tx)
    in_folder = not db.settings.redis_url and old_archive.separate_file(db)
    if in_database or in_folder or broker.redis.exists(*old_redis_keys.SIGNS_OF_DATA):
        from workup.maintenance.importer.upgrade import upgrade

        upgrade(db, broker)
    elif db.settings.redis_url:
        # A process on another machine may have done the import.
        data_folder.rename_signed_heads(db, broker)


def restore_old_backup(db: Database, broker: Broker, file: ZipFile) -> None:
    """Restores an old backup into empty tables. Call `old_backup_summary` first, which checks the file."""
    from workup.maintenance.importer.upgrade import restore

    restore(db, broker, file)
