"""The order in which jobs start: by priority rank, and within a rank by round robin among the owners."""

from typing import Any, NamedTuple

from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import records
from workup.jobs.records import FRONT_RANK, JobRecord
from workup.types import limits

# A new queue gets a negative turn, so it goes before every queue that has had one, and after older new queues.
_ENQUEUE = """
    INSERT INTO wu_queues VALUES (:rank, :owner, 1, 1, (SELECT count(*) - 1000000000 FROM wu_queues))
    ON CONFLICT (rank, owner) DO UPDATE SET length = wu_queues.length + 1, tail = wu_queues.tail + 1
    RETURNING tail"""
_NEXT_TURN = "(SELECT coalesce(max(turn), 0) + 1 FROM wu_queues WHERE turn > 0)"
_IN_QUEUE = "queue_rank = :rank AND queue_owner = :owner"
_FREE_SLOTS = """
    SELECT (SELECT coalesce(sum(slots), 0) FROM wu_workers WHERE until > :now) AS slots,
           (SELECT count(*) FROM wu_jobs WHERE status = 'running' AND lease_until > :now) AS busy"""


class OwnerQueue(NamedTuple):
    rank: int
    owner: str
    length: int
    tail: int


def owner_queues(tx: Transaction) -> list[OwnerQueue]:
    """Returns the queues that hold a job, in round-robin order."""
    rows = tx.rows("SELECT rank, owner, length, tail FROM wu_queues WHERE length > 0 ORDER BY rank, turn")
    return [OwnerQueue(**row) for row in rows]


def require_capacity(tx: Transaction, owner: str) -> None:
    """Raises `queue_full` at the limit, unless this owner has used less than its reserved share of the queue."""
    found, limit = owner_queues(tx), tx.settings.max_queued
    own = sum(each.length for each in found if each.owner == owner)
    if sum(each.length for each in found) >= limit and own >= limits.owner_reserve(limit):
        raise WorkupError("queue_full", f"The queue holds its limit of {limit} jobs. Try again soon.")


def enqueue(tx: Transaction, rank: int, owner: str) -> dict[str, Any]:
    """Takes a position at the back of the owner's queue.

    The caller must store the returned columns in the job's row.
    """
    owner = "" if rank == FRONT_RANK else owner
    seq = tx.value(_ENQUEUE, rank=rank, owner=owner)
    return {"status": "queued", "queue_rank": rank, "queue_owner": owner, "queue_seq": seq}


def dequeue(tx: Transaction, record: JobRecord, starts: bool) -> dict[str, Any]:
    """Removes a job from its queue. The caller must store the returned columns in the job's row.

    A job that `starts` uses up its owner's turn. A cancelled job does not.
    """
    if record.queue_rank is None:
        return {}
    changes = f"length = length - 1, turn = {_NEXT_TURN if starts else 'turn'}"
    which = {"rank": record.queue_rank, "owner": record.queue_owner}
    tx.run(f"UPDATE wu_queues SET {changes} WHERE rank = :rank AND owner = :owner", **which)
    return dict.fromkeys(("queue_rank", "queue_owner", "queue_seq"))


def jobs_ahead(tx: Transaction, record: JobRecord) -> int | None:
    """Returns how many jobs will start before this one, or None if it is not queued."""
    if record.queue_rank is None:
        return None
    found = owner_queues(tx)
    own = next(each for each in found if (each.rank, each.owner) == (record.queue_rank, record.queue_owner))
    rounds = own.length - 1
    if record.queue_seq != own.tail:
        sql = f"SELECT count(*) FROM wu_jobs WHERE {_IN_QUEUE} AND queue_seq < :seq"
        rounds = tx.value(sql, rank=own.rank, owner=own.owner, seq=record.queue_seq)
    before, after = found[: found.index(own)], found[found.index(own) :]
    ahead = sum(each.length if each.rank < own.rank else min(each.length, rounds + 1) for each in before)
    return ahead + sum(min(each.length, rounds) for each in after if each.rank == own.rank)


def free_slots(tx: Transaction) -> int:
    """Counts the workers' free slots. With no worker it returns 1, so that the first to start finds a message."""
    (found,) = tx.rows(_FREE_SLOTS, now=tx.now)
    return int(found["slots"] - found["busy"] if found["slots"] else 1)


def next_to_start(tx: Transaction) -> list[JobRecord]:
    """Returns the jobs that should take the free slots, in order."""
    found = owner_queues(tx)
    if not found or (count := free_slots(tx)) <= 0:
        return []
    sql = f"SELECT id FROM wu_jobs WHERE {_IN_QUEUE} ORDER BY queue_seq LIMIT :count"
    candidates = [
        (each.rank, round_number, turn, job_id)
        for turn, each in enumerate(found[:count])
        for round_number, job_id in enumerate(tx.column(sql, rank=each.rank, owner=each.owner, count=count))
    ]
    return records.get_many(tx, [job_id for *_, job_id in sorted(candidates)[:count]])
