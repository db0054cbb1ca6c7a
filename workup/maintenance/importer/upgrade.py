"""Runs the import in two transactions: the first copies the old store, and the second removes it.

If the process is killed during the first, the old store is intact, and the next start begins again. The first sets
`imported` and the second clears it, so the next start also repeats an interrupted removal.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from zipfile import ZipFile

import redis
import structlog

from workup.broker import Broker
from workup.broker.connection import DATABASE_KEY
from workup.broker.recovery import INTACT_KEY
from workup.db import Database, DatabaseUnavailable, KeyUnavailable, Transaction
from workup.errors import SetupError
from workup.lifecycle import erasure
from workup.maintenance import journal, scrub
from workup.maintenance.importer import (
    decisions,
    fence,
    jobs,
    logs,
    old_archive,
    old_backup,
    old_redis_keys,
    removal,
    webhooks,
    workups,
)
from workup.maintenance.importer.data_folder import key_path_file, rename_signed_heads
from workup.maintenance.importer.old_archive import OldArchive
from workup.maintenance.importer.old_store import OldStore
from workup.maintenance.importer.releases import ImportedReleases
from workup.system.logs import configure_logging

log = structlog.get_logger()

_REDIS_TIMEOUT_SECONDS = 60
_HAS_RECORDS = " OR ".join(f"EXISTS (SELECT 1 FROM wu_{name})" for name in ("jobs", "ledger", "access", "releases"))


def upgrade(db: Database, broker: Broker) -> None:
    if not structlog.is_configured():
        # A command that starts its own server has not configured logging, and must keep its standard output clean.
        configure_logging("text", db.settings.log_level)
    with _client(broker) as client:
        with _write_when_unlocked(db) as tx, ExitStack() as stack:
            # Another process may have done the import while this one waited for the lock.
            if not tx.setting("imported") and (old := _find_old_store(tx, client, broker, stack)):
                _import(tx, old)
        _finish(db, broker, client)


def restore(db: Database, broker: Broker, file: ZipFile) -> None:
    """Only Redis can read its own dumps, so the backup is loaded as an old store, and that is imported."""
    has_archive = old_backup.BackupSummary.model_validate_json(file.read("manifest.json")).has_archive
    with _client(broker) as client:
        with _write_when_unlocked(db) as tx:
            fence.install(client, is_restoring=True)
            removal.delete_keys(client)
            old_backup.load_redis(client, file)
            old_archive.drop_tables(tx)
            if has_archive:
                old_backup.load_archive(tx, file)
            old = OldStore(tx, client, broker.redis, OldArchive(tx) if has_archive else None)
            # The backup's key may have been replaced since.
            tx.set_setting("text_keys", tx.setting("text_keys") or [db.keyring.newest_or_generate()])
            _copy(tx, old)
            tx.set_setting("imported", {"from_file": False, "from_redis": False})
        _finish(db, broker, client)


def _find_old_store(tx: Transaction, client: Any, broker: Broker, stack: ExitStack) -> OldStore | None:
    if fence.has_unfinished_load(client):
        # A restore of an old backup was interrupted, and other data has been restored since. Drop the partial copy.
        removal.delete_keys(client)
        fence.install(client)
    fence.require_no_restore(client)
    in_redis = client.exists(*old_redis_keys.SIGNS_OF_DATA)
    wanted = json.loads(client.get(old_redis_keys.SETUP) or "{}").get("archive")
    archives = [OldArchive(tx)] if old_archive.in_database(tx) else []
    # With REDIS_URL, a file in the data folder may belong to the Redis of `workup serve` instead.
    if (path := old_archive.separate_file(tx.db)) and (wanted or not tx.settings.redis_url):
        archives += filter(None, [stack.enter_context(old_archive.open_file(tx.db, path))])
    archives = [each for each in archives if not wanted or each.fact("id") == wanted]
    if wanted and not archives:
        raise SetupError(
            f"This Redis holds the data of an earlier version, whose ended jobs are in an archive that {tx.db.name} "
            "does not hold. Nothing was changed. Set WORKUP_DATABASE_URL and WORKUP_DATA_DIR as they were."
        )
    if in_redis and not wanted and any(each.last_entry("workup_ledger")[0] for each in archives):
        raise SetupError(
            "This Redis and the archive hold the data of two different installations of an earlier version. Nothing "
            "was changed. Set REDIS_URL and WORKUP_DATABASE_URL as they were."
        )
    return OldStore(tx, client, broker.redis, next(iter(archives), None)) if in_redis or archives else None


def _import(tx: Transaction, old: OldStore) -> None:
    client = old.redis
    if tx.value(f"SELECT {_HAS_RECORDS}"):
        where = old.archive.file if old.archive and old.archive.file else "This Redis"
        raise SetupError(
            f"{where} holds the data of an earlier version, but {tx.db.name} already has records of its own, and the "
            "two cannot be merged. Nothing was changed. Import it into an empty database, or move it out of the way."
        )
    old.require_agreement()
    _require_keys(tx, old)
    fence.require_stopped(client)
    with suppress(redis.OutOfMemoryError):
        if not client.set(DATABASE_KEY, tx.setting("id"), nx=True) and client.get(DATABASE_KEY) != tx.setting("id"):
            raise SetupError("Another process is importing this Redis into another database. Give both the same one.")
    in_redis = bool(client.exists(*old_redis_keys.SIGNS_OF_DATA))
    if not in_redis:
        log.warning("importing_archive_alone", cause="Redis is empty, so the releases and the latest jobs are lost")
    fence.install(client)
    try:
        before = old.change_marker()
        _copy(tx, old)
        _erase_again(tx)
        if old.change_marker() != before:
            raise fence.still_running_error("it wrote during the import")
    except Exception:
        fence.remove(client)
        raise
    tx.set_setting("imported", {"from_file": bool(old.archive and old.archive.file), "from_redis": in_redis})


def _require_keys(tx: Transaction, old: OldStore) -> None:
    keyring = tx.db.keyring
    try:
        for key_id in old.key_ids:
            keyring.key(key_id)
    except KeyUnavailable as error:
        note = key_path_file(tx.settings)
        hint = f" `workup serve` last used {note.read_text()}." if note.exists() else ""
        raise SetupError(f"{error.message}{hint} Nothing was changed.") from None
    tx.set_setting("text_keys", [old.key_id or keyring.newest_or_generate()])


def _copy(tx: Transaction, old: OldStore) -> None:
    log.info("import_started", database=tx.db.name)
    decisions.create_index(tx)
    logs.import_ledger(tx, old)
    logs.import_access_log(tx, old)
    releases = ImportedReleases(tx, old)
    workups.import_all(tx, old, releases)
    jobs.import_remaining(tx, old, releases)
    decisions.drop_index(tx)
    jobs.import_notes(tx, old)
    jobs.import_links(tx, old)
    jobs.import_choices(tx, old)
    jobs.import_idempotency_keys(tx, old)
    webhooks.import_all(tx, old)
    tx.add_to_counters(old.redis.hgetall(old_redis_keys.COUNTS))
    for name, count in old.redis.hgetall(old_redis_keys.REVIEW_COUNTS).items():
        release, _, rest = name.partition("|")
        tx.add_to_counters({f"review|{releases.id_of_name(release) or ''}|{rest}": count})
    jobs.requeue(tx)
    workups.restart_stalled(tx)
    log.info("import_copied", **{name: tx.value(f"SELECT count(*) FROM wu_{name}") for name in ("jobs", "workups")})


def _erase_again(tx: Transaction) -> None:
    """Repeats the erasures in the data folder's journal. If Redis was lost, some may never have reached the archive."""
    for job_id, by in journal.read(tx.settings).items():
        if tx.value("SELECT 1 FROM wu_jobs WHERE id = :id AND text_state <> 'erased'", id=job_id):
            erasure.erase_batch(tx, [job_id], set(), by)


def _finish(db: Database, broker: Broker, client: Any) -> None:
    with _write_when_unlocked(db) as tx:
        if not (imported := tx.setting("imported")):
            return
        removal.remove_old_store(tx, client, imported["from_file"])
        rename_signed_heads(db, broker)
        key_path_file(db.settings).unlink(missing_ok=True)
        fence.install(client)
        if imported["from_redis"]:
            # Redis still has the users' own tasks and their chords' counters, so canvases need no recovery.
            client.set(INTACT_KEY, 1)
        tx.set_setting("imported", None)
    # If this scrub fails, the API retries it later.
    with suppress(DatabaseUnavailable):
        scrub.scrub(db)
    log.info("import_ended")


def _client(broker: Broker) -> Any:
    return redis.Redis.from_url(broker.url, protocol=2, decode_responses=True, socket_timeout=_REDIS_TIMEOUT_SECONDS)


@contextmanager
def _write_when_unlocked(db: Database) -> Iterator[Transaction]:
    """Opens a write transaction, waiting without a time limit for another process's import to end."""
    with ExitStack() as stack:
        while True:
            try:
                tx = stack.enter_context(db.write())
                break
            except DatabaseUnavailable as error:
                if not _is_locked(error):
                    raise
                log.info("import_waiting", cause="another process is writing to the database")
        if not db.is_sqlite:
            # The transaction is idle while Redis works.
            tx.run("SET LOCAL idle_in_transaction_session_timeout = '1h'")
            tx.run("SET LOCAL statement_timeout = 0")
        yield tx


def _is_locked(error: DatabaseUnavailable) -> bool:
    return "lock" in error.message.rpartition("cannot be used")[2]
