"""Reads a backup of format 2: a ZIP file with Redis's keys, as DUMP gave them, and the archive's rows."""

import base64
import json
import zlib
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any
from zipfile import BadZipFile, ZipFile

import redis
from pydantic import BaseModel

from workup.audit import ChainLink
from workup.broker import Broker
from workup.db import Transaction
from workup.errors import SetupError
from workup.maintenance.importer import old_archive, old_redis_keys

_PIECES = "pieces/"
_BATCH = 100


class BackupSummary(BaseModel):
    time: datetime
    # The head of the backup's ledger.
    ledger: ChainLink
    # The ids of the text keys that are needed to read the backup.
    key_ids: list[str]
    has_archive: bool


def old_backup_summary(file: ZipFile, broker: Broker | None = None) -> BackupSummary:
    """Raises `SetupError` if the file is damaged, or if the Redis of `broker` is too old to load it."""
    try:
        if file.testzip():
            raise BadZipFile
        summary = BackupSummary.model_validate_json(file.read("manifest.json"))
        for table in old_archive.TABLES if summary.has_archive else ():
            file.getinfo(f"{table}.jsonl")
        sample = [row["dump"] for row in islice(_rows(file, "redis"), 1)]
    except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError):
        raise SetupError(
            f"{file.filename} is damaged, or is not a file from `workup backup`. Nothing was changed."
        ) from None
    if broker and sample:
        try:
            broker.redis.pipeline().restore(old_redis_keys.SCRATCH, 0, sample[0]).delete(
                old_redis_keys.SCRATCH
            ).execute()
        except redis.ResponseError as error:
            cause = str(error).rpartition("caused error: ")[2]
            remedy = "Use a Redis that is as new as the backup's. Nothing was changed."
            raise SetupError(f"This Redis cannot load {file.filename} ({cause}). {remedy}") from None
    return summary


def load_archive(tx: Transaction, file: ZipFile) -> None:
    for table, columns in old_archive.TABLES.items():
        tx.run(f"CREATE TABLE {table} ({', '.join(f'{name} {kind}' for name, kind in columns.items())})")
        rows, sql = _rows(file, table), f"INSERT INTO {table} VALUES ({', '.join(f':{name}' for name in columns)})"
        # A row of text may hold large media.
        while batch := list(islice(rows, 1 if table == "workup_texts" else _BATCH)):
            tx.run_many(sql, batch)


def load_redis(client: Any, file: ZipFile) -> None:
    for row in _rows(file, "redis"):
        if row["key"] != old_redis_keys.FORMAT:
            client.restore(row["key"], row["expires"], row["dump"], replace=True, absttl=True)
    for name in file.namelist():
        if name.startswith(_PIECES):
            client.set(old_redis_keys.PIECE + name.removeprefix(_PIECES), file.read(name))


def _rows(file: ZipFile, name: str) -> Iterator[dict[str, Any]]:
    with file.open(f"{name}.jsonl") as lines:
        for line in lines:
            yield json.loads(line, object_hook=lambda each: base64.b64decode(each["b64"]) if "b64" in each else each)
