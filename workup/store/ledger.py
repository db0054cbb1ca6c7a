"""Reads the ledger, and the access record, which is a chain of the same form. `endings` and `access` write them."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from workup.audit import HeadKind, entries
from workup.store import keys
from workup.store.database import Database

CHAIN_OF: dict[HeadKind, str] = {"head": keys.LEDGER, "access_head": keys.ACCESS}
_BATCH = 1_000


def link_of(last: list[tuple[str, dict[str, str]]]) -> entries.Link:
    """The head, from the reply to XREVRANGE."""
    if not last:
        return entries.START
    entry = json.loads(last[0][1]["entry"])
    return entries.Link(entry["seq"], entry["hash"])


def head(db: Database, chain: str = keys.LEDGER) -> entries.Link:
    return link_of(db.redis.xrevrange(chain, count=1))


def count(db: Database, chain: str = keys.LEDGER) -> int:
    return next((_number(stamp) for stamp, _ in db.redis.xrevrange(chain, count=1)), 0)


def in_redis(db: Database, first: int, last: int, chain: str) -> dict[int, str]:
    return {_number(stamp): fields["entry"] for stamp, fields in db.redis.xrange(chain, f"{first}-0", f"{last}-0")}


def lines(db: Database, first: int, last: int, chain: str = keys.LEDGER) -> Iterator[str]:
    """Entries by number, both ends included."""
    last = min(last, count(db, chain))
    for start in range(first, last + 1, _BATCH):
        end = min(last, start + _BATCH - 1)
        recent = in_redis(db, start, end, chain)
        if db.archive and start not in recent:
            yield from db.archive.lines(chain, start, min(recent, default=end + 1) - 1)
        yield from recent.values()


def entry(db: Database, seq: int, chain: str = keys.LEDGER) -> dict[str, Any] | None:
    return next(map(json.loads, lines(db, seq, seq, chain)), None)


def holds(db: Database, link: entries.Link, chain: str) -> bool:
    return not link.count or (entry(db, link.count, chain) or {}).get("hash") == link.hash


def fingerprint(db: Database, engine_sha256: str | None) -> dict[str, Any] | None:
    seq = engine_sha256 and db.redis.hget(keys.FINGERPRINTS, engine_sha256)
    found = entry(db, int(seq)) if seq else None
    return found["fingerprint"] if found else None


def time_of(line: str) -> float:
    """In milliseconds."""
    return datetime.fromisoformat(json.loads(line)["time"]).timestamp() * 1000


def _number(stamp: str) -> int:
    return int(stamp.partition("-")[0])
