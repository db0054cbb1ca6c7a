"""What the installation as a whole is doing. None of it is text, or tied to an owner."""

import json
import math
from dataclasses import dataclass

from workup.store import keys
from workup.store.database import Database
from workup.store.metrics import Sample
from workup.store.records import FRONT, RANKS

# In the queue's score, a rank counts for this much. The scripts have the same number.
_RANK_WEIGHT = 2**44
# The scripts keep at least so many.
_ENDINGS_KEPT = 2_000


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


@dataclass(frozen=True)
class Wait:
    """When a job joined the queue and left it, in milliseconds, and how many jobs it stands for."""

    joined: float
    left: float
    jobs: float = 1


def load(db: Database) -> Load:
    pipe = db.redis.pipeline().zcard(keys.QUEUED).zcard(keys.LEASES)
    for rank in (FRONT, *RANKS.values()):
        pipe.zrangebyscore(keys.QUEUED, rank * _RANK_WEIGHT, "+inf", 0, 1)
    queued, running, *firsts = pipe.execute()
    since = [int(at) for first in firsts if first and (at := db.redis.hget(keys.JOB + first[0], "queued"))]
    return Load(queued, running, (db.now() - min(since)) / 1000 if since else 0)


def waits(db: Database, endings: list[Ending], most: int = 100) -> list[Wait]:
    """Of the jobs that are queued, that run, and that have these endings. Of a longer queue, `most` are read."""
    queued, running = db.redis.pipeline().zrange(keys.QUEUED, 0, -1).zrange(keys.LEASES, 0, -1).execute()
    sampled, pipe = queued[:: 1 + len(queued) // most], db.redis.pipeline()
    for each in sampled + running:
        pipe.hmget(keys.JOB + each, "queued", "started")
    times = pipe.execute()
    found = [Wait(int(at), math.inf, len(queued) / len(sampled)) for at, _ in times[: len(sampled)] if at]
    found += [Wait(int(at), int(started)) for at, started in times[len(sampled) :] if at and started]
    return found + [
        Wait(each.milliseconds - each.sample.seconds * 1000, each.milliseconds - each.sample.running_seconds * 1000)
        for each in endings
    ]


def endings_kept_since(db: Database) -> int | None:
    """The time of the oldest ending, once older ones are being dropped."""
    kept, oldest = db.redis.pipeline().xlen(keys.SAMPLES).xrange(keys.SAMPLES, count=1).execute()
    return int(oldest[0][0].partition("-")[0]) if kept >= _ENDINGS_KEPT else None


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
