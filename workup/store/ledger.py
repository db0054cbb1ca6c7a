"""Reads the ledger. `endings` writes it."""

import json
from collections.abc import Iterator
from typing import Any

from workup.audit import entries
from workup.store import keys
from workup.store.database import Database

_BATCH = 1_000


def link_of(last: list[tuple[str, dict[str, str]]]) -> entries.Link:
    """The head, from the reply to XREVRANGE."""
    if not last:
        return entries.START
    entry = json.loads(last[0][1]["entry"])
    return entries.Link(entry["seq"], entry["hash"])


def head(db: Database) -> entries.Link:
    return link_of(db.redis.xrevrange(keys.LEDGER, count=1))


def count(db: Database) -> int:
    return int(db.redis.xlen(keys.LEDGER))


def lines(db: Database, first: int, last: int) -> Iterator[str]:
    """Entries by number, both ends included."""
    for start in range(first, last + 1, _BATCH):
        for _, fields in db.redis.xrange(keys.LEDGER, f"{start}-0", f"{min(last, start + _BATCH - 1)}-0"):
            yield fields["entry"]


def entry(db: Database, seq: int) -> dict[str, Any] | None:
    return next(map(json.loads, lines(db, seq, seq)), None)


def fingerprint(db: Database, engine_sha256: str | None) -> dict[str, Any] | None:
    seq = engine_sha256 and db.redis.hget(keys.FINGERPRINTS, engine_sha256)
    found = entry(db, int(seq)) if seq else None
    return found["fingerprint"] if found else None
