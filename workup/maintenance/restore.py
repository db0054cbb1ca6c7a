"""Puts a backup in place of the store, and erases again what has been erased since it was made."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import redis

from workup.archive import rows_of, tables
from workup.audit import Head, Link, parse
from workup.errors import SetupError
from workup.maintenance import backup, journal, upkeep
from workup.maintenance.keeper import Keeper
from workup.store import access, erasure, keys, ledger, presence, queries, releases
from workup.store.database import FORMAT
from workup.system import reading

_BATCH = 500
# A process that has just stopped counts as up for a few seconds more.
_PATIENCE_SECONDS = 6


@dataclass
class Restored:
    manifest: backup.Manifest
    # A backup of what was there before, if there was anything.
    replaced: Path | None
    erased_again: int
    # Whether the ledger that was replaced went on from the backup's, so that no erasure can have been missed.
    knows_all_erasures: bool
    # Signed heads that the restored chains do not reach, where they now are.
    heads_set_aside: list[Path]


def restore(db: Keeper, path: Path, exports: Iterable[Path] = ()) -> Restored:
    """`exports` are ledger exports that may tell of erasures. Nothing is changed until the file has been checked."""
    with _opened(path) as file:
        manifest = _checked(db, file, path)
        _wait_until_unused(db)
        erased_by, knows_all = _erasures(db, manifest.ledger, exports)
        # The store that tells of them is about to go.
        journal.add(db.settings, dict(erased_by.items() - journal.read(db.settings).items()))
        replaced = _keep_what_is_there(db, path)
        db.redis.set(keys.RESTORING, 1)
        db.is_restoring = True
        _load(db, file, manifest)
    db.adopt()
    heads = _set_heads_aside(db)
    erased = _erase_again(db, journal.read(db.settings))
    facts = {"backup_time": manifest.time.isoformat(), "entries": manifest.ledger.count, "erased_again": erased}
    access.append(db, "restore", **facts)
    db.run("scrub")
    db.redis.delete(keys.RESTORING)
    upkeep.settle(db)
    return Restored(manifest, replaced, erased, knows_all, heads)


def _opened(path: Path) -> ZipFile:
    try:
        with reading(path):
            return ZipFile(path)
    except BadZipFile:
        raise _damaged(path) from None


def _damaged(path: Path) -> SetupError:
    return SetupError(f"{path} is not a whole file from `workup backup`. Nothing was changed.")


def _checked(db: Keeper, file: ZipFile, path: Path) -> backup.Manifest:
    try:
        if file.testzip():
            raise _damaged(path)
        if json.loads(file.read(backup.MANIFEST))["format"] > FORMAT:
            raise SetupError(f"{path} was written by a later release. Upgrade Workup.")
        manifest = backup.Manifest.model_validate_json(file.read(backup.MANIFEST))
        for name in [backup.REDIS, *(table.name for table in tables.ALL if manifest.has_archive)]:
            file.getinfo(f"{name}.jsonl")
    except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError):
        raise _damaged(path) from None
    for key_id in manifest.key_ids:
        db.keyring.require(key_id)
    if manifest.has_archive and not db.archive:
        raise SetupError(f"{path} holds an archive. Set WORKUP_DATABASE_URL to the database that should take it.")
    for row in islice(backup.read_rows(file, backup.REDIS), 1):
        try:
            db.redis.pipeline().restore(keys.NOTHING, 0, row["dump"]).delete(keys.NOTHING).execute()
        except redis.ResponseError as error:
            cause = str(error).rpartition("caused error: ")[2]
            raise SetupError(f"This Redis cannot load {path} ({cause}). Use one as new as the backup's.") from None
    if db.archive:
        db.archive.open()
    return manifest


def _wait_until_unused(db: Keeper) -> None:
    end = time.monotonic() + _PATIENCE_SECONDS
    while names := presence.processes(db):
        if time.monotonic() > end:
            raise SetupError(f"Workup is running on this Redis, as {', '.join(sorted(names))}. Stop it first.")
        time.sleep(0.2)


def _erasures(db: Keeper, backed_up: Link, exports: Iterable[Path]) -> tuple[dict[str, str], bool]:
    """Who erased each job, and whether the store's own ledger is whole from the backup's head to its present end."""
    erased_by: dict[str, str] = {}
    numbers, goes_on = set(), not backed_up.count
    for entry in filter(None, map(parse, _later_lines(db, backed_up.count))):
        numbers.add(entry["seq"])
        goes_on = goes_on or (entry["seq"], entry["hash"]) == backed_up
        erased_by |= _erasure_in(entry)
    for export in exports:
        with reading(export), export.open(encoding="utf-8-sig") as lines:
            for line in filter(str.strip, lines):
                if (entry := parse(line) or {}).get("kind") is None:
                    raise SetupError(f"{export} is not what `workup ledger export` writes. Nothing was changed.")
                erased_by |= _erasure_in(entry)
    end = ledger.count(db)
    is_whole = end and end == max(numbers, default=0) and len(numbers) == end - max(1, backed_up.count) + 1
    return erased_by, bool(goes_on and is_whole and not db.redis.exists(keys.RESTORING))


def _erasure_in(entry: dict[str, str]) -> dict[str, str]:
    return {entry["job_id"]: entry["by"]} if entry.get("kind") == "erasure" else {}


def _later_lines(db: Keeper, first: int) -> Iterator[str]:
    """From wherever they survive, with no regard to whether Redis and the archive belong together."""
    if db.archive:
        with db.archive.snapshot() as snapshot:
            yield from (row["line"] for row in rows_of(snapshot, tables.ledger, tables.ledger.c.seq >= first))
    for start in range(first, ledger.count(db) + 1, _BATCH):
        yield from ledger.in_redis(db, start, start + _BATCH - 1, keys.LEDGER).values()


def _keep_what_is_there(db: Keeper, beside: Path) -> Path | None:
    holds_jobs = db.redis.exists(keys.COUNTER) or (db.archive and "counter" in db.archive.open())
    if not holds_jobs or db.redis.exists(keys.RESTORING):
        return None
    path = beside.with_name(f"{beside.stem}.replaced-{datetime.now(UTC):%Y%m%dT%H%M%S}{beside.suffix}")
    backup.write(db, path)
    return path


def _load(db: Keeper, file: ZipFile, manifest: backup.Manifest) -> None:
    if db.archive:
        with db.archive.writing() as writer:
            writer.clear()
            for table in tables.ALL if manifest.has_archive else ():
                writer.insert(table, backup.read_rows(file, table.name))
    old = (key for key in db.redis.scan_iter(f"{keys.ALL}*", _BATCH) if key != keys.RESTORING)
    while some := list(islice(old, _BATCH)):
        db.redis.delete(*some)
    rows = backup.read_rows(file, backup.REDIS)
    while some := list(islice(rows, _BATCH)):
        pipe = db.redis.pipeline()
        for row in some:
            pipe.restore(row["key"], row["expires"], row["dump"], replace=True, absttl=True)
        pipe.execute()
    for sha256 in releases.held_pieces(db, list(releases.read(db).records.values())):
        with suppress(KeyError):
            db.binary.set(keys.PIECE + sha256, file.read(backup.PIECES + sha256))


def _set_heads_aside(db: Keeper) -> list[Path]:
    """The API signs no chain that does not extend the last head that it signed."""
    moved = []
    for file in sorted(db.settings.data_dir.glob("signed-*.json")):
        head = Head.model_validate_json(file.read_text())
        if not ledger.holds(db, head.link, ledger.CHAIN_OF[head.kind]):
            folder = db.settings.data_dir / "replaced-heads"
            folder.mkdir(mode=0o700, exist_ok=True)
            moved.append(file.replace(folder / f"{file.stem}-{head.count}-{head.hash[:12]}.json"))
    return moved


def _erase_again(db: Keeper, erased_by: dict[str, str]) -> int:
    remaining, erased = iter(erased_by), set[str]()
    while some := list(islice(remaining, _BATCH)):
        for record in queries.records(db, some):
            if record and not record.erased and record.id not in erased:
                erased.update(erasure.erase(db, [record.id], erased_by[record.id]))
    return len(erased)
