"""A job between the queue and its end: sent, claimed, leased, handed back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from workup.store import keys, streams, texts
from workup.store.connection import paired
from workup.store.database import Database
from workup.store.records import JobRecord, as_fields


@dataclass(frozen=True, repr=False)
class Claim:
    record: JobRecord
    # False if another holder runs the job, its turn has not come, or it has ended.
    won: bool
    parts: texts.Parts
    # What an earlier attempt had written.
    streamed: str


def attach(
    db: Database,
    job_id: str,
    message: dict[str, Any],
    delivery: str | None,
    sources: list[str],
    origins: list[str],
    later: list[str],
) -> bool:
    """`origins` are those of the sources that name stored text. False if one of them has gone."""
    fields = as_fields(message=message, delivery=delivery, sources=sources)
    return bool(db.run("attach", id=job_id, fields=fields, origins=origins, later=later))


def take_due(db: Database) -> list[JobRecord]:
    """The jobs that should start now, and that the caller must send a message for."""
    return [JobRecord.from_pairs(fields) for fields in db.run("due")]


def claim(db: Database, job_id: str, holder: str, worker: str, passes: Iterable[str] = ()) -> Claim | None:
    """None if there is no such job. `passes` are the releases whose jobs this worker does not take."""
    asked = {"holder": holder, "worker": worker, "passes": dict.fromkeys(passes, True)}
    fields, text, streamed = db.run("claim", id=job_id, lease_ms=_lease_ms(db), **asked)
    if not fields:
        return None
    record = JobRecord.from_pairs(fields)
    won = record.status == "running" and record.holder == holder
    return Claim(record, won, texts.decrypted(db, job_id, paired(text)), streams.text_of(db, job_id, streamed))


def renew(db: Database, held: dict[str, str]) -> list[str]:
    """Takes job ids by holder, and returns the holders whose jobs are theirs no longer."""
    return list(db.run("renew", held=held, lease_ms=_lease_ms(db)))


def requeue(db: Database, record: JobRecord, rescue: bool = False) -> bool:
    """To the front. A rescue is of a lapsed lease; otherwise its holder hands it back, and no attempt is spent."""
    return bool(db.run("requeue", id=record.id, holder=record.holder, rescue=rescue or None))


def may_hand_on(db: Database, job_id: str, is_copy: bool) -> bool:
    """True for one delivery of an ended canvas job. After that, only for a message that is no copy of the first."""
    return bool(db.run("hand_on", id=job_id, is_copy=is_copy, ms=_lease_ms(db) // 2))


def handed_on(db: Database, job_id: str) -> None:
    """Celery has sent whatever follows this canvas job. The message may hold the user's own arguments, so it goes."""
    db.redis.pipeline().zrem(keys.HANDOFFS, job_id).hdel(keys.JOB + job_id, "message", "handing_on").execute()


def _lease_ms(db: Database) -> int:
    return round(db.settings.lease_seconds * 1000)
