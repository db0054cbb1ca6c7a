"""Imports the ledger and the access log unchanged, with the tables that index them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from workup.audit import entries, ledger, tree
from workup.db import Transaction
from workup.maintenance.importer import decisions, old_redis_keys
from workup.maintenance.importer.old_store import OldStore

T = TypeVar("T")
_BATCH = 1_000


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch


def import_ledger(tx: Transaction, old: OldStore) -> None:
    has_releases = old.redis.hexists(old_redis_keys.RELEASE_STATE, "default")
    for seq, entry in _copy_chain(tx, old, old_redis_keys.LEDGER, "wu_ledger"):
        decisions.index(tx, seq, entry)
        if entry.get("kind") == "release" and has_releases:
            tx.insert("wu_release_changes", ledger_seq=seq)
    tree.extend(tx, ledger.count(tx))
    for engine_sha256, ledger_seq in old.hash(old_redis_keys.FINGERPRINTS).items():
        tx.insert("wu_fingerprints", engine_sha256=engine_sha256, ledger_seq=int(ledger_seq))


def import_access_log(tx: Transaction, old: OldStore) -> None:
    reads = (
        {"job": job_id, "seq": seq}
        for seq, entry in _copy_chain(tx, old, old_redis_keys.ACCESS, "wu_access")
        for job_id in set(entry.get("jobs", ()))
    )
    for batch in batches(reads):
        tx.run_many("INSERT INTO wu_reads VALUES (:job, :seq)", batch)
    for minute, count in old.redis.hgetall(old_redis_keys.REFUSALS).items():
        tx.insert("wu_refusals", minute=int(minute), count=int(count))


def _copy_chain(tx: Transaction, old: OldStore, chain: str, table: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Copies a hash chain, and yields its entries. A damaged entry is copied too, so that verification reports it."""
    for batch in batches(old.entries(chain)):
        tx.run_many(f"INSERT INTO {table} VALUES (:seq, :line)", ({"seq": seq, "line": line} for seq, line in batch))
        yield from ((seq, entries.parse(line) or {}) for seq, line in batch)
