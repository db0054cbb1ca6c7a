"""The stored ledger, and the access log, which is a hash chain of the same form."""

import json
from collections.abc import Iterator
from typing import Any

from workup.audit import entries, tree
from workup.audit.heads import HeadKind
from workup.db import Database, Transaction, to_datetime

LEDGER, ACCESS = "wu_ledger", "wu_access"
TABLE_OF: dict[HeadKind, str] = {"head": LEDGER, "access_head": ACCESS}
_BATCH_SIZE = 1_000


def append(tx: Transaction, facts: dict[str, Any], table: str = LEDGER) -> int:
    """Appends an entry, and returns its number."""
    line, link = entries.append(head(tx, table), to_datetime(tx.now), facts)
    tx.insert(table, seq=link.count, line=line)
    if table == LEDGER and link.count % tree.MIN_STORED_SUBTREE == 0:
        tree.extend(tx, link.count)
    return link.count


def head(tx: Transaction, table: str = LEDGER) -> entries.ChainLink:
    for row in tx.rows(f"SELECT seq, line FROM {table} ORDER BY seq DESC LIMIT 1"):
        # A damaged entry must not stop every job. Verifying the hash chain reports it.
        return entries.ChainLink(row["seq"], str((entries.parse(row["line"]) or {}).get("hash")))
    return entries.GENESIS


def count(tx: Transaction, table: str = LEDGER) -> int:
    return int(tx.value(f"SELECT coalesce(max(seq), 0) FROM {table}"))


def page(tx: Transaction, first: int, last: int, table: str = LEDGER) -> list[str]:
    """Returns the entries numbered from `first` to `last`, inclusive."""
    return tx.column(
        f"SELECT line FROM {table} WHERE seq BETWEEN :first AND :last ORDER BY seq", first=first, last=last
    )


def lines(db: Database, first: int, last: int, table: str = LEDGER) -> Iterator[str]:
    """Like `page`, for any number of entries. It reads in batches, and holds no transaction while it yields."""
    for start in range(first, last + 1, _BATCH_SIZE):
        with db.read() as tx:
            found = page(tx, start, min(last, start + _BATCH_SIZE - 1), table)
        yield from found


def entry(tx: Transaction, seq: int, table: str = LEDGER) -> dict[str, Any] | None:
    return next(map(json.loads, page(tx, seq, seq, table)), None)


def contains_link(tx: Transaction, link: entries.ChainLink, table: str) -> bool:
    """Whether the hash chain in `table` passes through this link."""
    return not link.count or (entry(tx, link.count, table) or {}).get("hash") == link.hash


def fingerprint_seq(tx: Transaction, engine_sha256: str) -> int | None:
    """Returns the number of the entry that holds an engine's fingerprint, which is that of its first job."""
    sql = "SELECT ledger_seq FROM wu_fingerprints WHERE engine_sha256 = :engine"
    found: int | None = tx.value(sql, engine=engine_sha256)
    return found


def fingerprint(tx: Transaction, engine_sha256: str | None) -> dict[str, Any] | None:
    seq = engine_sha256 and fingerprint_seq(tx, engine_sha256)
    found = entry(tx, seq) if seq else None
    return found["fingerprint"] if found else None
