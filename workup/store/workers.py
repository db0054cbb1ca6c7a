"""The workers' manifests."""

from workup.store import keys
from workup.store.database import Database
from workup.types import Manifest


def publish(db: Database, manifest: Manifest) -> None:
    """The worker counts as up for one lease from now, unless its load failed."""
    text, now = manifest.model_dump_json(), db.now()
    gone = db.redis.zrangebyscore(keys.HEARTBEATS, "-inf", now)
    pipe = db.redis.pipeline().set(keys.MANIFEST, text)
    if gone:
        pipe.zrem(keys.HEARTBEATS, *gone).hdel(keys.WORKERS, *gone).hdel(keys.SLOTS, *gone)
    pipe.hset(keys.WORKERS, manifest.name, text)
    pipe.hset(keys.SLOTS, manifest.name, manifest.engine.slots if manifest.engine else 0)
    lasts = 0 if manifest.status == "load_failed" else db.settings.lease_seconds * 1000
    pipe.zadd(keys.HEARTBEATS, {manifest.name: now + lasts}).execute()


def withdraw(db: Database, name: str) -> None:
    db.redis.pipeline().zrem(keys.HEARTBEATS, name).hdel(keys.WORKERS, name).hdel(keys.SLOTS, name).execute()


def live(db: Database) -> list[Manifest]:
    """The workers that are up, ready ones first."""
    names = db.redis.zrangebyscore(keys.HEARTBEATS, f"({db.now()}", "+inf")
    found = [Manifest.model_validate_json(text) for text in names and db.redis.hmget(keys.WORKERS, names) if text]
    return sorted(found, key=lambda manifest: (manifest.status != "ready", manifest.name))


def last(db: Database) -> Manifest | None:
    text = db.redis.get(keys.MANIFEST)
    return Manifest.model_validate_json(text) if text else None
