"""What the installation as a whole is doing. None of it is text, or tied to an owner."""

import json
from dataclasses import dataclass

from workup.store import keys
from workup.store.database import Database
from workup.store.metrics import Sample
from workup.store.records import FRONT, RANKS

# In the queue's score, a rank counts for this much. The scripts have the same number.
_RANK_WEIGHT = 2**44


@dataclass(frozen=True)
class Load:
    queued: int
    running: int
    oldest_queued_seconds: float


@dataclass(frozen=True)
class Ending:
    """A recently ended job, and how many were queued at that time."""

    milliseconds: int
    queued: int
    sample: Sample


def load(db: Database) -> Load:
    pipe = db.redis.pipeline().zcard(keys.QUEUED).zcard(keys.LEASES)
    for rank in (FRONT, *RANKS.values()):
        pipe.zrangebyscore(keys.QUEUED, rank * _RANK_WEIGHT, "+inf", 0, 1)
    queued, running, *firsts = pipe.execute()
    since = [int(at) for first in firsts if first and (at := db.redis.hget(keys.JOB + first[0], "queued"))]
    return Load(queued, running, (db.now() - min(since)) / 1000 if since else 0)


def queued_at(db: Database, most: int = 100) -> list[int]:
    """When each queued job joined the queue. Of a longer queue, evenly spaced jobs are read."""
    ids, pipe = db.redis.zrange(keys.QUEUED, 0, -1), db.redis.pipeline()
    for each in ids[:: 1 + len(ids) // most]:
        pipe.hget(keys.JOB + each, "queued")
    return [int(time) for time in pipe.execute() if time]


def counts(db: Database) -> dict[str, float]:
    """As `metrics.counts` names them."""
    return {name: float(value) for name, value in db.redis.hgetall(keys.COUNTS).items()}


def endings_since(db: Database, milliseconds: int) -> list[Ending]:
    return [
        Ending(int(stamp.partition("-")[0]), int(fields["queued"]), Sample(**json.loads(fields["job"])))
        for stamp, fields in db.redis.xrange(keys.SAMPLES, milliseconds)
    ]


def latest_stage(db: Database) -> str | None:
    """Of a running job, else of the one that ended last."""
    running, ended = db.redis.pipeline().zrange(keys.LEASES, -1, -1).xrevrange(keys.SAMPLES, count=1).execute()
    if running:
        return str(db.redis.hget(keys.JOB + running[0], "stage"))
    return str(json.loads(ended[0][1]["job"])["stage"]) if ended else None
