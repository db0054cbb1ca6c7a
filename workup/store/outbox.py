"""Webhooks that are still to be delivered. One that is taken and never settled is due again when its lease lapses."""

from dataclasses import dataclass

from workup.store import keys
from workup.store.database import Database

QUEUES = f"{keys.OUTBOX}:to:"  # sorted set for each address: its webhooks, by when they are due
ADDRESSES = f"{keys.OUTBOX}:addresses"  # set: those that have a queue


@dataclass(frozen=True, repr=False)
class Delivery:
    # job:ID or workup:ID
    item: str
    address: str
    # This one included.
    tries: int


def take(db: Database, most: int, busy: dict[str, int], lease_seconds: float) -> list[Delivery]:
    """For each address, as many as make `most` with those that the caller is `busy` with."""
    lease_ms = round(lease_seconds * 1000)
    found = db.run("outbox", queues=QUEUES, addresses=ADDRESSES, most=most, busy=busy, lease_ms=lease_ms)
    return [Delivery(*each) for each in found]


def put_off(db: Database, delivery: Delivery, seconds: float) -> None:
    db.redis.zadd(QUEUES + delivery.address, {delivery.item: db.now() + round(seconds * 1000)}, xx=True)


def remove(db: Database, delivery: Delivery) -> None:
    db.redis.pipeline().zrem(QUEUES + delivery.address, delivery.item).hdel(keys.OUTBOX_TRIES, delivery.item).execute()
