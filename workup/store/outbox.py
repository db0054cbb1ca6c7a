"""Webhooks that are still to be delivered. One that is taken and never settled is due again when its lease lapses."""

from dataclasses import dataclass

from workup.store import keys
from workup.store.database import Database


@dataclass(frozen=True, repr=False)
class Delivery:
    # job:ID, workup:ID or signed:ID
    item: str
    address: str
    # This one included.
    tries: int


def take(db: Database, most: int, busy: dict[str, int], lease_seconds: float) -> list[Delivery]:
    """For each address, as many as make `most` with those that the caller is `busy` with."""
    lease_ms = round(lease_seconds * 1000)
    found = db.run("outbox", most=most, busy=busy, lease_ms=lease_ms)
    return [Delivery(*each) for each in found]


def put_off(db: Database, delivery: Delivery, seconds: float) -> None:
    db.redis.zadd(keys.OUTBOX_TO + delivery.address, {delivery.item: db.now() + round(seconds * 1000)}, xx=True)


def remove(db: Database, delivery: Delivery) -> None:
    pipe = db.redis.pipeline().zrem(keys.OUTBOX_TO + delivery.address, delivery.item)
    pipe.hdel(keys.OUTBOX_TRIES, delivery.item).execute()
