"""Brings stored data into line with a new setup: format 1 into format 2, or text under a new key.

The setup changes first, in one step, and every reader takes both forms. The rest is safe to repeat, and is marked as
done only at its end, so a kill at any point loses nothing and the next start goes on.
"""

from collections.abc import Iterator
from itertools import islice

import structlog

from workup.maintenance.keeper import Keeper
from workup.store import Database, keys, streams, texts
from workup.store.database import STALE
from workup.types import ENDED

log = structlog.get_logger()

_BATCH = 200
_ARCHIVE_BATCH = 2_000


def finish(db: Keeper) -> None:
    """Does nothing unless a change of setup is unfinished."""
    while db.redis.exists(keys.UNFINISHED):
        setup = db.adopt()
        log.info("migration_started", archive=setup.archive, key=setup.key)
        if setup.key:
            _reencrypt_redis(db)
        if setup.archive:
            _list_for_the_drain(db)
        if setup.key and db.archive:
            _reencrypt_archive(db)
        if db.run_under(setup, "scrub", finishes=True) is not STALE:
            log.info("migration_ended")


def _reencrypt_redis(db: Database) -> None:
    """The old value comes last, since Redis's slow log keeps the start of an argument."""
    for names in _batches(db.redis.scan_iter(f"{keys.TEXT}*", _BATCH * 5)):
        pipe = db.redis.pipeline()
        for key in names:
            pipe.hgetall(key)
        parts = [
            {"key": key, "name": name, "new": texts.reencrypted(db, key.removeprefix(keys.TEXT), name, old), "old": old}
            for key, stored in zip(names, pipe.execute(), strict=True)
            for name, old in stored.items()
            if name != texts.IN_THE_CLEAR
        ]
        db.run("reencrypt", parts=[part for part in parts if part["new"]])
    for key in db.redis.scan_iter(f"{keys.STREAM}*", _BATCH * 5):
        old = db.redis.get(key)
        if new := old and texts.reencrypted(db, key.removeprefix(keys.STREAM), streams.PART, old):
            db.run("reencrypt", parts=[{"key": key, "new": new, "old": old}])


def _list_for_the_drain(db: Database) -> None:
    """Some of the work-ups have not ended. The drain leaves those."""
    indexes = {keys.index("jobs", None, "status", status): "job" for status in ENDED}
    for index, kind in {**indexes, keys.index("workups", None): "workup"}.items():
        for ids in _batches(each for each, _ in db.redis.zscan_iter(index, count=_BATCH)):
            db.redis.zadd(keys.UNFILED, dict.fromkeys((f"{kind}:{each}" for each in ids), db.now()), nx=True)


def _reencrypt_archive(db: Keeper) -> None:
    after: str | None = ""
    while after is not None:
        with db.writing() as writer:
            writer.set_facts({"key": db.setup.key or ""})
            after = writer.reencrypt(after, _ARCHIVE_BATCH)


def _batches(items: Iterator[str]) -> Iterator[list[str]]:
    while batch := list(islice(items, _BATCH)):
        yield batch
