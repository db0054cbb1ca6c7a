"""Replaces the stored data with a backup.

While a restore is under way, the setting `restoring` stops Workup from starting. That setting also keeps the decisions
found in the replaced data, so an interrupted restore can be run again, on any machine.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZipFile

from pydantic import Field, ValidationError

from workup.audit import Head, access, ledger
from workup.broker import Broker
from workup.broker.connection import DATABASE_KEY
from workup.broker.recovery import INTACT_KEY
from workup.db import FORMAT, Database, DatabaseUnavailable, Transaction, new_id, to_datetime
from workup.errors import SetupError
from workup.jobs import leases, records
from workup.lifecycle import erasure
from workup.maintenance import backup, backup_file, importer, journal, presence, rotation, scrub
from workup.maintenance.backup_file import BackupManifest
from workup.maintenance.decisions import FinalDecisions

# A process that has just stopped counts as running for a few seconds more.
_STOP_TIMEOUT_SECONDS = 6
# These settings describe the database and not its data, so a restore does not overwrite them.
_PRESERVED_SETTINGS = ["id", "format", "restoring"]


class _RestoreProgress(FinalDecisions):
    """The value of the setting `restoring`."""

    # The path of a backup of the replaced data, if there was any.
    replaced: Path | None = None
    retired_keys: set[str] = Field(default_factory=set)
    # Up to this time, there may have been decisions that the ledger no longer has.
    gap_until: int = 0
    # If the replaced ledger extended the backup's: the hash of the backup's head, and how many entries followed it.
    continued: str | None = None
    later_entries: int = 0


@dataclass(frozen=True)
class RestoreReport:
    manifest: BackupManifest
    replaced: Path | None
    erased_again: int
    rejected_again: int
    revoked_again: int
    # Whether the replaced ledger extended the backup's with no gap, so that no decision can have been missed.
    knows_all_decisions: bool
    # How many entries of the replaced ledger are not in the backup.
    later_entries: int
    # The new paths of the signed heads that the restored hash chains do not reach.
    heads_set_aside: list[Path]


def restore(db: Database, broker: Broker, path: Path, exports: Iterable[Path] = ()) -> RestoreReport:
    """Checks the files and keys, and then restores. `exports` are ledger exports that may hold later decisions."""
    with backup_file.open_backup(path) as file, broker.as_setup_errors():
        broker.redis.ping()
        manifest = _check_backup_and_keys(db, broker, file)
        exported = FinalDecisions()
        exported.add_exports(exports)
        db.create_tables()
        _wait_until_stopped(db, broker)
        progress = _begin(db, manifest, exported, _save_replaced(db, broker, path))
        _empty(db, broker)
        if manifest.format == FORMAT:
            _load(db, file)
        else:
            with db.write() as tx:
                rotation.begin(tx, _newest_key(db, progress.retired_keys))
            importer.restore_old_backup(db, broker, file)
        # Redis's chords and messages do not match the backup, so canvases are recovered as if Redis had been lost.
        broker.redis.delete(INTACT_KEY)
    return _finish(db, manifest, progress)


def _check_backup_and_keys(db: Database, broker: Broker, file: ZipFile) -> BackupManifest:
    if (found := backup_file.format_of(file)) == FORMAT:
        manifest = backup_file.checked_manifest(file)
    else:
        old = importer.old_backup_summary(file, broker)
        manifest = BackupManifest(format=found, time=old.time, key_ids=old.key_ids, ledger=old.ledger)
    for key_id in manifest.key_ids:
        db.keyring.key(key_id)
    if not db.keyring.load():
        # The backup's text is not encrypted. A key is made for it, but never in place of a lost one.
        in_use = None
        if db.has_tables():
            with db.read() as tx:
                in_use = tx.setting("text_keys")
        db.keyring.key(in_use[-1] if in_use else db.keyring.newest_or_generate())
    return manifest


def _wait_until_stopped(db: Database, broker: Broker) -> None:
    end = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while True:
        try:
            with db.read() as tx:
                _require_stopped(tx)
                is_other = broker.redis.get(DATABASE_KEY) not in (None, tx.setting("id").encode())
            # Every API and worker subscribes to one of these channels.
            if is_other and any(
                count for _, count in broker.redis.pubsub_numsub(records.CHANGES_CHANNEL, records.CANCELS_CHANNEL)
            ):
                raise SetupError(
                    "Workup is running on this Redis with another database. Stop it first. If it uses another of "
                    f"this server's numbered databases, delete the key {DATABASE_KEY} from this one."
                )
            return
        except SetupError:
            if time.monotonic() > end:
                raise
        time.sleep(0.2)


def _require_stopped(tx: Transaction) -> None:
    if names := presence.processes(tx):
        raise SetupError(f"Workup is running on this database, as {', '.join(sorted(names))}. Stop it first.")


def _save_replaced(db: Database, broker: Broker, beside: Path) -> Path | None:
    with db.read() as tx:
        if tx.setting("restoring"):
            return None
    # An earlier version's data is replaced too. Import it first, so that it is saved and its erasures are repeated.
    try:
        importer.import_old_data(db, broker)
    except SetupError as error:
        raise SetupError(f"{error.message} To restore without that data, use an empty Redis and database.") from None
    with db.read() as tx:
        if not (ledger.count(tx) or tx.value("SELECT 1 FROM wu_jobs LIMIT 1")):
            return None
    path = beside.with_name(f"{beside.stem}.replaced-{datetime.now(UTC):%Y%m%dT%H%M%S}{beside.suffix}")
    while path.exists():
        path = path.with_stem(f"{path.stem}+")
    backup.write(db, path)
    return path.absolute()


def _begin(db: Database, manifest: BackupManifest, exported: FinalDecisions, replaced: Path | None) -> _RestoreProgress:
    journalled, revoked = journal.read(db.settings), journal.read(db.settings, journal.REVOCATIONS)
    with db.write() as tx:
        _require_stopped(tx)
        if interrupted := tx.setting("restoring"):
            progress = _RestoreProgress.model_validate(interrupted)
        else:
            gap_until, retired = tx.setting("ledger_gap_until") or 0, rotation.retired_keys(tx)
            progress = _RestoreProgress(replaced=replaced, retired_keys=retired, gap_until=gap_until)
            if (count := ledger.count(tx)) and ledger.contains_link(tx, manifest.ledger, ledger.LEDGER):
                progress.continued, progress.later_entries = manifest.ledger.hash, count - manifest.ledger.count
            # Read the whole ledger, because an interrupted restore may be run again with an older backup.
            progress.add_ledger(tx)
        progress.erasures |= exported.erasures
        progress.rejections |= exported.rejections
        progress.revocations |= revoked | exported.revocations
        if progress.continued != manifest.ledger.hash:
            progress.gap_until, progress.later_entries = tx.now, 0
        journal.add(db.settings, {job: by for job, by in progress.erasures.items() if job not in journalled})
        new = {key: by for key, by in progress.revocations.items() if key not in revoked}
        journal.add(db.settings, new, journal.REVOCATIONS)
        tx.set_setting("restoring", progress)
    progress.erasures = journalled | progress.erasures
    return progress


def _newest_key(db: Database, retired: set[str]) -> str:
    """Returns the last key that has not been retired. An operator may have appended an old key to read this backup."""
    held = db.keyring.load()
    return ([each for each in held if each not in retired] or held)[-1]


def _empty(db: Database, broker: Broker) -> None:
    """Empties the database and gives it a new id, so that a process on a copy of the data cannot share its Redis."""
    with db.write() as tx:
        for table in backup_file.all_tables().keys() - {"wu_settings"}:
            tx.run(db.dialect.EMPTY_TABLE.format(table))
        tx.run("DELETE FROM wu_settings WHERE NOT name IN :own", own=_PRESERVED_SETTINGS)
        tx.set_setting("id", database_id := new_id())
    broker.redis.set(DATABASE_KEY, database_id)
    with db.connection() as connection:
        connection.compact()
        connection.scrub()


def _load(db: Database, file: ZipFile) -> None:
    for table in backup_file.saved_tables():
        for rows in backup_file.read_table(file, table):
            names, values = (", ".join(map(form.format, rows[0])) for form in ('"{}"', ":{}"))
            if table == "wu_settings":
                rows = [row for row in rows if row["name"] not in _PRESERVED_SETTINGS]
            with db.write(durable=False) as tx:
                tx.run_many(f"INSERT INTO {table} ({names}) VALUES ({values})", rows)


def _finish(db: Database, manifest: BackupManifest, progress: _RestoreProgress) -> RestoreReport:
    heads = _set_heads_aside(db)
    with db.write() as tx:
        for job in records.select(tx, "WHERE j.status = 'running' ORDER BY j.seq"):
            leases.requeue(tx, job, spends_attempt=False)
        tx.set_setting("restored_at", tx.now)
        tx.set_setting("retired_keys", sorted(retired := rotation.retired_keys(tx) | progress.retired_keys))
        rotation.begin(tx, key_id := _newest_key(db, retired))
    revoked, rejected, erased = progress.revoke_again(db), progress.reject_again(db), progress.erase_again(db)
    rotation.finish(db)
    with db.write() as tx:
        facts = {"backup_time": manifest.time.isoformat(), "entries": manifest.ledger.count, "key": key_id}
        access.append(tx, "restore", **facts, erased_again=erased, rejected_again=rejected, revoked_again=revoked)
        erasure.request_scrub(tx)
        tx.set_setting("ledger_gap_until", max(progress.gap_until, tx.setting("ledger_gap_until") or 0))
        tx.set_setting("restoring", None)
    # If this scrub fails, the API retries it later.
    with suppress(DatabaseUnavailable):
        scrub.scrub(db)
    knows_all = to_datetime(progress.gap_until) < manifest.time
    return RestoreReport(
        manifest, progress.replaced, erased, rejected, revoked, knows_all, progress.later_entries, heads
    )


def _set_heads_aside(db: Database) -> list[Path]:
    """Moves away the signed heads that the restored data does not reach.

    The API refuses to sign a hash chain that does not extend the last head that it signed.
    """
    moved, folder = [], db.settings.data_dir / "replaced-heads"
    for file in sorted(db.settings.data_dir.glob("signed-*.json")):
        try:
            head = Head.model_validate_json(file.read_bytes())
        except ValidationError:
            mark = "damaged"
        else:
            with db.read() as tx:
                if ledger.contains_link(tx, head.link, ledger.TABLE_OF[head.kind]):
                    continue
            mark = f"{head.count}-{head.hash[:12]}"
        folder.mkdir(mode=0o700, exist_ok=True)
        moved.append(file.replace(folder / f"{file.stem}-{mark}.json"))
    return moved
