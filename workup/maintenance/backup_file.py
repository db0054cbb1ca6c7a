"""The format of a backup: a ZIP file with a manifest, and each table as JSON Lines. It suits either database.

A table's first line names its columns, and each later line is a row. Bytes are in base64.
"""

import base64
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel

from workup.audit import ChainLink
from workup.db import FORMAT
from workup.db.database import schema_statements
from workup.db.transaction import Row
from workup.errors import SetupError
from workup.system import explain_read_errors

_MANIFEST = "manifest.json"
_BATCH_BYTES = 1 << 20
_TABLE = re.compile(r"CREATE TABLE (\w+)")
_COLUMN = re.compile(r'[(,]\s*"?([a-z]\w*)"? ([A-Z_]+)')
# A restore must not bring back a session that has been ended.
_UNSAVED_TABLES = ("wu_workers", "wu_processes", "wu_sessions")
_Converters = dict[str, Callable[[Any], Any]]
# SQLite gives a boolean as a number, which PostgreSQL does not take.
_ENCODERS: _Converters = {"BYTES": lambda value: base64.b64encode(value).decode(), "BOOLEAN": bool}
_DECODERS: _Converters = {"BYTES": base64.b64decode}


class BackupManifest(BaseModel):
    kind: Literal["workup-backup"] = "workup-backup"
    format: int = FORMAT
    time: datetime
    # The ids of the text keys that are needed to read the backup.
    key_ids: list[str]
    # The head of the backup's ledger.
    ledger: ChainLink


@cache
def all_tables() -> dict[str, dict[str, str]]:
    """Returns each table of the schema, with the type of each column."""
    statements = schema_statements({"BYTES": "BYTES"})
    return {found[1]: dict(_COLUMN.findall(each)) for each in statements if (found := _TABLE.search(each))}


def saved_tables() -> dict[str, dict[str, str]]:
    return {table: columns for table, columns in all_tables().items() if table not in _UNSAVED_TABLES}


def write_manifest(file: ZipFile, manifest: BackupManifest) -> None:
    file.writestr(_MANIFEST, manifest.model_dump_json())


def write_table(file: ZipFile, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row must have the schema's columns, in the schema's order."""
    columns = all_tables()[table]
    encoders = [_ENCODERS.get(kind) for kind in columns.values()]
    with file.open(f"{table}.jsonl", "w", force_zip64=True) as lines:
        lines.write(f"{json.dumps(list(columns))}\n".encode())
        for row in rows:
            lines.write(f"{json.dumps(_converted(row, encoders))}\n".encode())


def read_table(file: ZipFile, table: str) -> Iterator[list[Row]]:
    """Yields a table's rows in batches of about a megabyte."""
    with file.open(f"{table}.jsonl") as lines:
        names = json.loads(lines.readline())
        decoders = [_DECODERS.get(all_tables()[table][name]) for name in names]
        while batch := lines.readlines(_BATCH_BYTES):
            yield [dict(zip(names, _converted(json.loads(line), decoders), strict=True)) for line in batch]


def open_backup(path: Path) -> ZipFile:
    with explain_read_errors(path), _reporting_damage(path):
        return ZipFile(path)


def format_of(file: ZipFile) -> int:
    with _reporting_damage(file.filename):
        found = int(json.loads(file.read(_MANIFEST))["format"])
    if found > FORMAT:
        raise SetupError(f"{file.filename} was written by a later version. Upgrade Workup. Nothing was changed.")
    return found


def checked_manifest(file: ZipFile) -> BackupManifest:
    """Reads the whole file and returns its manifest. Raises `SetupError` if any part is damaged."""
    with _reporting_damage(file.filename):
        if file.testzip():
            raise BadZipFile
        for table, columns in saved_tables().items():
            with file.open(f"{table}.jsonl") as lines:
                if not set(json.loads(lines.readline())) <= columns.keys():
                    raise BadZipFile
        return BackupManifest.model_validate_json(file.read(_MANIFEST))


@contextmanager
def _reporting_damage(name: Path | str | None) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError):
        raise SetupError(f"{name} is damaged, or is not a file from `workup backup`. Nothing was changed.") from None


def _converted(row: Iterable[Any], converters: list[Callable[[Any], Any] | None]) -> list[Any]:
    pairs = zip(row, converters, strict=True)
    return [convert(value) if convert and value is not None else value for value, convert in pairs]
