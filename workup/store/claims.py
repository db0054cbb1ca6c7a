"""A job between the queue and its end: claimed, leased, streamed, handed back."""

from dataclasses import dataclass
from typing import Any

from workup.store import keys, texts
from workup.store.database import Database
from workup.store.records import JobRecord, as_fields
from workup.types import Generation, JobRequest


@dataclass(frozen=True)
class Claim:
    record: JobRecord
    # False if the job is not queued: another holder runs it, it waits for its turn, or it has ended.
    won: bool
    request_json: str | None
    generation_json: str | None

    @property
    def request(self) -> JobRequest | None:
        return texts.request(self.record, self.request_json)

    @property
    def generation(self) -> Generation | None:
        return texts.generation(self.record, self.generation_json)


@dataclass(frozen=True)
class StreamWrite:
    """Of a running job's text, at its offset in bytes."""

    id: str
    holder: str
    offset: int
    text: str


def attach(
    db: Database, job_id: str, message: dict[str, Any], sources: list[str], origins: list[str], later: list[str]
) -> bool:
    """`origins` are those of the sources that name stored text. False if one of them has gone."""
    fields = as_fields(message=message, sources=sources)
    return bool(db.run("attach", id=job_id, fields=fields, origins=origins, later=later))


def claim(db: Database, job_id: str, holder: str, worker: str) -> Claim | None:
    """None if there is no such job."""
    fields, request, generation = db.run("claim", id=job_id, holder=holder, worker=worker, lease_ms=_lease_ms(db))
    if not fields:
        return None
    record = JobRecord.from_pairs(fields)
    return Claim(record, record.status == "running" and record.holder == holder, request, generation)


def renew(db: Database, held: dict[str, str]) -> list[str]:
    """Takes job ids by holder, and returns the holders whose jobs are theirs no longer."""
    return list(db.run("renew", held=held, lease_ms=_lease_ms(db)))


def write_stream(db: Database, pieces: list[StreamWrite]) -> list[str]:
    """Returns the holders whose jobs are theirs no longer."""
    return list(db.run("stream", pieces=[vars(piece) for piece in pieces]))


def requeue(db: Database, record: JobRecord, rescue: bool = False) -> bool:
    """To the front. A rescue is of a lapsed lease; otherwise its holder hands it back, and no attempt is spent."""
    return bool(db.run("requeue", id=record.id, holder=record.holder, rescue=rescue or None))


def handed_on(db: Database, job_id: str) -> None:
    """Celery has sent whatever follows this canvas job. The message may hold the user's own arguments, so it goes."""
    db.redis.pipeline().zrem(keys.HANDOFFS, job_id).hdel(keys.JOB + job_id, "message").execute()


def _lease_ms(db: Database) -> int:
    return round(db.settings.lease_seconds * 1000)
