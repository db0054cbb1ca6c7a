"""Imports the ledger and the access log unchanged, with the tables that index them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from workup.audit import entries
from workup.db import Transaction
from workup.maintenance.importer import old_keys
from workup.maintenance.importer.old_store import OldStore

T = TypeVar("T")
_BATCH = 1_000


class Erasure(NamedTuple):
    at: int
    actor: str


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch


def import_ledger(tx: Transaction, old: OldStore) -> None:
    """It also fills the table `import_erasures`, which the caller drops."""
    tx.run("CREATE TABLE import_erasures (id TEXT PRIMARY KEY, at BIGINT NOT NULL, actor TEXT NOT NULL)")
    has_releases = old.redis.hexists(old_keys.RELEASE_STATE, "default")
    for seq, entry in _copied(tx, old, old_keys.LEDGER, "wu_ledger"):
        if entry.get("kind") == "erasure":
            at = round(datetime.fromisoformat(entry["time"]).timestamp() * 1000)
            sql = "INSERT INTO import_erasures VALUES (:id, :at, :actor) ON CONFLICT DO NOTHING"
            tx.run(sql, id=entry["job_id"], at=at, actor=entry["by"])
        elif entry.get("kind") == "release" and has_releases:
            tx.insert("wu_release_changes", ledger_seq=seq)
    for engine_sha256, ledger_seq in old.hash(old_keys.FINGERPRINTS).items():
        tx.insert("wu_fingerprints", engine_sha256=engine_sha256, ledger_seq=int(ledger_seq))


def import_access_log(tx: Transaction, old: OldStore) -> None:
    reads = (
        {"job": job_id, "seq": seq}
        for seq, entry in _copied(tx, old, old_keys.ACCESS, "wu_access")
        for job_id in set(entry.get("jobs", ()))
    )
    for batch in batches(reads):
        tx.run_many("INSERT INTO wu_reads VALUES (:job, :seq)", batch)
    for minute, count in old.redis.hgetall(old_keys.REFUSALS).items():
        tx.insert("wu_refusals", minute=int(minute), count=int(count))


def erasures(tx: Transaction, job_ids: list[str]) -> dict[str, Erasure]:
    """As the ledger has them. If Redis was lost, a job's archived record may not show its erasure."""
    rows = tx.rows("SELECT id, at, actor FROM import_erasures WHERE id IN :ids", ids=job_ids)
    return {row.pop("id"): Erasure(**row) for row in rows}


def _copied(tx: Transaction, old: OldStore, chain: str, table: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """A damaged entry is copied too, so that verifying the chain still finds it."""
    for batch in batches(old.entries(chain)):
        tx.run_many(f"INSERT INTO {table} VALUES (:seq, :line)", ({"seq": seq, "line": line} for seq, line in batch))
        yield from ((seq, entries.parse(line) or {}) for seq, line in batch)
