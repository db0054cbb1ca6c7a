"""The access record: who read which job's text, and how many keys were refused. It holds no text."""

import json
import threading
import time
from collections import OrderedDict
from typing import Any

from workup.audit import entries, timestamp
from workup.store import keys, ledger
from workup.store.connection import milliseconds
from workup.store.database import Database
from workup.store.records import moment

# The same reader, job and route are put on record once in this time, by each process.
REPEAT_SECONDS = 600
_MOST_REMEMBERED = 50_000
_MINUTE_MS = 60_000


class Reads:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._recent: OrderedDict[tuple[str, str, str], float] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, reader: str, via: str, job_ids: list[str]) -> None:
        """Call it before the text is handed over, so that a read that cannot be put on record does not happen."""
        now = time.monotonic()
        new = [each for each in job_ids if self._recent.get((reader, via, each), 0) <= now]
        if not new:
            return
        append(self._db, "read", reader=reader, via=via, jobs=new)
        with self._lock:
            for each in new:
                self._recent[reader, via, each] = now + REPEAT_SECONDS
                self._recent.move_to_end((reader, via, each))
            while len(self._recent) > _MOST_REMEMBERED:
                self._recent.popitem(last=False)


def append(db: Database, kind: str, **facts: Any) -> None:
    _append(db, {"kind": kind, **facts})


def count_refusal(db: Database) -> None:
    minute = db.now() // _MINUTE_MS
    db.redis.pipeline().hincrby(keys.REFUSALS, minute).hincrby(keys.COUNTS, "refused_keys").execute()


def record_refusals(db: Database) -> int:
    """Adds an entry for each minute that is over. Returns how many keys have been refused in this one."""
    time, counted = db.redis.pipeline().time().hgetall(keys.REFUSALS).execute()
    this_minute = milliseconds(time) // _MINUTE_MS
    for minute, count in sorted((int(minute), int(count)) for minute, count in counted.items()):
        if minute < this_minute:
            facts = {"kind": "refusals", "minute": timestamp(moment(minute * _MINUTE_MS)), "count": count}
            _append(db, facts, minute=minute, count=count)
    return int(counted.get(str(this_minute), 0))


def about(db: Database, job_id: str, after: int, most: int) -> list[dict[str, Any]]:
    """The entries that name this job, oldest first."""
    numbers = set(map(int, db.redis.zrangebyscore(keys.ACCESS_TO + job_id, f"({after}", "+inf", 0, most)))
    numbers.update(db.archive.reads_of(job_id, after, most) if db.archive else ())
    return [json.loads(line) for seq in sorted(numbers)[:most] for line in ledger.lines(db, seq, seq, keys.ACCESS)]


def _append(db: Database, facts: dict[str, Any], **more: int) -> None:
    with db.access_turn:
        while True:
            time, last = db.redis.pipeline().time().xrevrange(keys.ACCESS, count=1).execute()
            head = ledger.link_of(last)
            line, _ = entries.append(head, moment(milliseconds(time)), facts)
            if db.run("access", head=head.count, entry=line, jobs=facts.get("jobs", []), **more):
                return
