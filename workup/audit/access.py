"""The access log: who read which job's text, and how many keys were refused. It holds no text."""

import json
import threading
import time
from collections import OrderedDict
from typing import Any

from workup.audit import ledger
from workup.audit.entries import timestamp
from workup.db import Database, Transaction, to_datetime

# Each process logs repeated views by the same reader, of the same job and route, once in this time. Every download is
# logged.
REPEAT_SECONDS = 600
_MAX_RECENT_VIEWS = 50_000
_MINUTE_MS = 60_000


class AccessLog:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._recent: OrderedDict[tuple[str, str, str], float] = OrderedDict()
        self._refusals = 0
        self._lock = threading.Lock()

    def record_read(self, reader: str, via: str, job_ids: list[str], download: bool = False) -> None:
        """Logs a read. Call it before returning the text, so that a read that cannot be logged does not happen."""
        now = time.monotonic()
        new = [each for each in dict.fromkeys(job_ids) if download or self._recent.get((reader, via, each), 0) <= now]
        if not new:
            return
        with self._db.write() as tx:
            append(tx, "read", reader=reader, action="download" if download else "view", via=via, jobs=new)
        with self._lock:
            for each in () if download else new:
                self._recent[reader, via, each] = now + REPEAT_SECONDS
                self._recent.move_to_end((reader, via, each))
            while len(self._recent) > _MAX_RECENT_VIEWS:
                self._recent.popitem(last=False)

    def count_refusal(self) -> None:
        """Counts a refused key in memory only, so that callers without a key cannot keep the database busy."""
        with self._lock:
            self._refusals += 1

    def store_refusals(self) -> int:
        """Adds an entry for each minute that has ended. Returns how many keys were refused in the current minute."""
        with self._lock:
            new, self._refusals = self._refusals, 0
        try:
            with self._db.write(durable=False) as tx:
                return _store_refusals(tx, new)
        except Exception:
            with self._lock:
                self._refusals += new
            raise


def append(tx: Transaction, kind: str, **facts: Any) -> None:
    seq = ledger.append(tx, {"kind": kind, **facts}, ledger.ACCESS)
    named = ({"job": job_id, "seq": seq} for job_id in facts.get("jobs", ()))
    tx.run_many("INSERT INTO wu_reads VALUES (:job, :seq)", named)


def entries_about(tx: Transaction, job_ids: list[str], after: int = 0, most: int = 2**31) -> list[dict[str, Any]]:
    """Returns the entries that name any of these jobs, oldest first."""
    sql = """
        SELECT line FROM wu_access WHERE seq IN (
            SELECT access_seq FROM wu_reads WHERE job_id IN :jobs AND access_seq > :after)
        ORDER BY seq LIMIT :most"""
    return [json.loads(line) for line in tx.column(sql, jobs=job_ids, after=after, most=most)]


def _store_refusals(tx: Transaction, new: int) -> int:
    minute = tx.now // _MINUTE_MS
    if new:
        tx.add_to_counters({"refused_keys": new})
        sql = """
            INSERT INTO wu_refusals VALUES (:minute, :new)
            ON CONFLICT (minute) DO UPDATE SET count = wu_refusals.count + excluded.count"""
        tx.run(sql, minute=minute, new=new)
    counts = {row["minute"]: row["count"] for row in tx.rows("SELECT * FROM wu_refusals ORDER BY minute")}
    for past in [each for each in counts if each < minute]:
        append(tx, "refusals", minute=timestamp(to_datetime(past * _MINUTE_MS)), count=counts[past])
        tx.run("DELETE FROM wu_refusals WHERE minute = :past", past=past)
    return int(counts.get(minute, 0))
