"""A backup: one ZIP file with Redis's keys and the archive's rows, as of one moment. It holds text as it is stored."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from pydantic import BaseModel

from workup.archive import rows_of, tables
from workup.audit import Link, entries
from workup.errors import SetupError
from workup.maintenance.keeper import NEEDS_ARCHIVE, Keeper
from workup.store import Database, Setup, Unusable, access, keys, releases
from workup.store.connection import connect
from workup.store.database import FORMAT, STALE
from workup.system import drafting

MANIFEST = "manifest.json"
REDIS = "redis"
PIECES = "pieces/"
# These describe running processes, which a restored store does not have.
_LEFT_OUT = [keys.WORKERS, keys.HEARTBEATS, keys.SLOTS, keys.KEY_HOLDERS, keys.SENT, keys.SCRUBBER, keys.RESTORING]


class Manifest(BaseModel):
    kind: Literal["workup-backup"] = "workup-backup"
    format: int = FORMAT
    time: datetime
    has_archive: bool
    # The text keys that it needs.
    key_ids: list[str]
    ledger: Link


def take(db: Keeper, path: Path) -> Manifest:
    """A backup of a store that is whole, which the access record is told of."""
    db.check_format()
    archive = db.stored_setup().archive
    if archive and not db.archive:
        raise SetupError(NEEDS_ARCHIVE)
    if archive and db.archive and db.archive.open()["id"] != archive:
        raise db.archive.another_stores()
    manifest = write(db, path, bool(archive))
    # A keeper would migrate the store first. Without the text key this cannot be noted.
    with suppress(Unusable):
        access.append(Database(db.settings), "backup", entries=manifest.ledger.count)
    return manifest


def write(db: Keeper, path: Path, with_archive: bool = True) -> Manifest:
    """It reads no text, so it needs no key."""
    with drafting(path) as draft, ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as file, ExitStack() as stack:
        facts = {}
        # Before and after the snapshot, since a release may be retired or added meanwhile.
        _write_pieces(db, file)
        with ExitStack() as no_drain:
            if db.archive and with_archive:
                facts = no_drain.enter_context(db.archive.writing()).facts()
                snapshot = stack.enter_context(db.archive.snapshot())
            setup, found, last, earlier_key = _redis_snapshot(db)
        _write_pieces(db, file)
        # While a rotation is unfinished, some text is still under the key before.
        key_ids = {each for each in (setup.key, earlier_key, facts.get("key")) if each}
        _write_rows(file, REDIS, ({"key": key.decode(), "expires": at, "dump": dump} for key, at, dump in found))
        for table in tables.ALL if facts else ():
            _write_rows(file, table.name, rows_of(snapshot, table))
        entry = json.loads(last[0][1][1]) if last else None
        head = Link(entry["seq"], entry["hash"]) if entry else entries.START
        manifest = Manifest(time=datetime.now(UTC), has_archive=bool(facts), key_ids=sorted(key_ids), ledger=head)
        file.writestr(MANIFEST, manifest.model_dump_json())
    return manifest


def read_rows(file: ZipFile, name: str) -> Iterator[dict[str, Any]]:
    with file.open(f"{name}.jsonl") as lines:
        for line in lines:
            yield json.loads(line, object_hook=lambda each: base64.b64decode(each["b64"]) if "b64" in each else each)


def _redis_snapshot(db: Keeper) -> tuple[Setup, list[tuple[bytes, int, bytes]], list[Any], str | None]:
    with connect(db.url, decode_responses=False, socket_timeout=None) as binary:
        while (reply := db.run_under(setup := db.stored_setup(), "snapshot", binary, without=_LEFT_OUT)) is STALE:
            pass
    found, last, earlier_key = reply
    return setup, found, last, (earlier_key or b"").decode() or None


def _write_pieces(db: Keeper, file: ZipFile) -> None:
    """They are large and never change, so they stay out of the snapshot, for which Redis stands still."""
    written = set(file.namelist())
    for sha256 in sorted(releases.held_pieces(db, list(releases.read(db).records.values()))):
        if PIECES + sha256 not in written and (piece := db.binary.get(keys.PIECE + sha256)):
            file.writestr(PIECES + sha256, piece, ZIP_STORED)


def _write_rows(file: ZipFile, name: str, rows: Iterable[dict[str, Any]]) -> None:
    with file.open(f"{name}.jsonl", "w", force_zip64=True) as lines:
        for row in rows:
            line = json.dumps(row, default=lambda value: {"b64": base64.b64encode(value).decode()})
            lines.write(f"{line}\n".encode())
