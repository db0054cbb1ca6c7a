"""Statistics about the whole installation's queue. They hold no text and name no owner."""

import math
from dataclasses import dataclass, fields

from workup.db import Transaction
from workup.jobs import queue, receipts

MAX_ENDED_JOBS = 2_000
_ENDED_JOBS = f"""
    SELECT finished, coalesce(queued, finished) AS queued, coalesce(started, finished) AS started, status,
           generated_tokens, j.id, private, wrapped
    FROM wu_jobs j {receipts.JOIN_KEY}
    WHERE finished >= :since AND amends IS NULL ORDER BY finished DESC LIMIT :most"""
_OLDEST_QUEUED = (
    "SELECT queued FROM wu_jobs WHERE queue_rank = :rank AND queue_owner = :owner ORDER BY queue_seq LIMIT 1"
)


@dataclass(frozen=True)
class QueueLoad:
    queued: int
    running: int
    oldest_queued_seconds: float


@dataclass(frozen=True)
class EndedJob:
    """A recently ended job. Times are in milliseconds."""

    queued: int
    started: int
    finished: int
    status: str
    generated_tokens: int


def queue_load(tx: Transaction) -> QueueLoad:
    queues = queue.owner_queues(tx)
    oldest = min((tx.value(_OLDEST_QUEUED, rank=each.rank, owner=each.owner) for each in queues), default=tx.now)
    running = tx.value("SELECT count(*) FROM wu_jobs WHERE status = 'running'")
    return QueueLoad(sum(each.length for each in queues), running, (tx.now - oldest) / 1000)


def ended_since(tx: Transaction, since: int) -> list[EndedJob]:
    """Returns the jobs that ended since then, oldest first. Only the latest `MAX_ENDED_JOBS` are included."""
    rows = [row | receipts.decrypt_fields(tx, row) for row in tx.rows(_ENDED_JOBS, since=since, most=MAX_ENDED_JOBS)]
    return [EndedJob(*(row[each.name] for each in fields(EndedJob))) for row in reversed(rows)]


def queue_wait_intervals(tx: Transaction, endings: list[EndedJob]) -> list[tuple[float, float]]:
    """Returns when each job entered and left the queue, for all queued and running jobs and for these ended ones."""
    rows = tx.rows("SELECT status, queued, started FROM wu_jobs WHERE status IN ('queued', 'running')")
    unended = [(row["queued"], math.inf if row["status"] == "queued" else row["started"]) for row in rows]
    return unended + [(each.queued, each.started) for each in endings]


def counters(tx: Transaction) -> dict[str, float]:
    """Returns every counter, under the names that `metrics.counter_increments` gives them."""
    return {row["name"]: row["value"] for row in tx.rows("SELECT * FROM wu_counters")}


def latest_stage(tx: Transaction) -> str | None:
    """Returns the stage of the latest running job or, if none is running, of the job that ended last."""
    found: str | None = tx.value("SELECT stage FROM wu_jobs WHERE status = 'running' ORDER BY started DESC LIMIT 1")
    return found or tx.value("SELECT stage FROM wu_jobs WHERE finished IS NOT NULL ORDER BY finished DESC LIMIT 1")
