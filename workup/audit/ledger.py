"""The stored ledger, and the access log, which is a hash chain of the same form."""

import json
from collections.abc import Iterator
from typing import Any

from workup.audit import entries, tree
from workup.audit.heads import HeadKind
from workup.db import Database, Transaction, moment

LEDGER, ACCESS = "wu_ledger", "wu_access"
TABLE_OF: dict[HeadKind, str] = {"head": LEDGER, "access_head": ACCESS}
_BATCH = 1_000


def append(tx: Transaction, facts: dict[str, Any], table: str = LEDGER) -> int:
    """Returns the entry's number."""
    line, link = entries.append(head(tx, table), moment(tx.now), facts)
    tx.insert(table, seq=link.count, line=line)
    if table == LEDGER and link.count % tree.BLOCK == 0:
        tree.extend(tx, link.count)
    return link.count


def head(tx: Transaction, table: str = LEDGER) -> entries.Link:
    for row in tx.rows(f"SELECT seq, line FROM {table} ORDER BY seq DESC LIMIT 1"):
        # An entry that was damaged must not stop every job. Verifying the chain finds it.
        return entries.Link(row["seq"], str((entries.parse(row["line"]) or {}).get("hash")))
    return entries.START


def count(tx: Transaction, table: str = LEDGER) -> int:
    return int(tx.value(f"SELECT coalesce(max(seq), 0) FROM {table}"))


def page(tx: Transaction, first: int, last: int, table: str = LEDGER) -> list[str]:
    """Entries by number, both ends included."""
    return tx.column(
        f"SELECT line FROM {table} WHERE seq BETWEEN :first AND :last ORDER BY seq", first=first, last=last
    )


def lines(db: Database, first: int, last: int, table: str = LEDGER) -> Iterator[str]:
    """The same for any number of them. No transaction is open while the caller has one."""
    for start in range(first, last + 1, _BATCH):
        with db.read() as tx:
            found = page(tx, start, min(last, start + _BATCH - 1), table)
        yield from found


def entry(tx: Transaction, seq: int, table: str = LEDGER) -> dict[str, Any] | None:
    return next(map(json.loads, page(tx, seq, seq, table)), None)


def holds(tx: Transaction, link: entries.Link, table: str) -> bool:
    return not link.count or (entry(tx, link.count, table) or {}).get("hash") == link.hash


def fingerprint_seq(tx: Transaction, engine_sha256: str) -> int | None:
    """An engine's fingerprint is in the entry of its first job."""
    sql = "SELECT ledger_seq FROM wu_fingerprints WHERE engine_sha256 = :engine"
    found: int | None = tx.value(sql, engine=engine_sha256)
    return found


def fingerprint(tx: Transaction, engine_sha256: str | None) -> dict[str, Any] | None:
    seq = engine_sha256 and fingerprint_seq(tx, engine_sha256)
    found = entry(tx, seq) if seq else None
    return found["fingerprint"] if found else None
