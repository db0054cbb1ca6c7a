"""Moves what has ended from Redis to the archive. Redis lets go of a thing only once the archive has committed it.

Any API process may drain. Each reads Redis while it holds the archive's lock, so a later copy is always a newer one.
"""

from dataclasses import dataclass
from typing import Any

from workup.archive import Writer
from workup.maintenance.keeper import CHAINS, KEPT_HASHES, Keeper
from workup.store import Database, Filed, Kind, WorkupRecord, creation, keys, ledger, queries, texts
from workup.store.connection import paired
from workup.store.views import standing
from workup.types import workup_status

_MOST_ITEMS = 200
_MOST_BYTES = 8_000_000
_MOST_ENTRIES = 1_000


@dataclass(repr=False)
class _Item:
    kind: Kind
    filed: Filed
    # What the script that removes it compares.
    stamp: str
    due: str


def drain(db: Keeper) -> bool:
    """One batch. False if there was nothing to do."""
    if db.archive is None or not _has_work(db):
        return False
    with db.writing() as writer:
        items = _due(db)
        ends = {chain: _extend(db, writer, chain) for chain in CHAINS}
        # A job does not go ahead of its entry, so that the archive is whole by itself.
        items = [item for item in items if int(item.filed.fields.get("ledger_seq", 0)) <= ends[keys.LEDGER][0]]
        _file(db, writer, items)
    db.run("evict", items=[_removal(item) for item in items], note_ms=creation.note_ms(db))
    pipe = db.redis.pipeline()
    for chain, (count, named) in ends.items():
        pipe.hset(keys.FILED, chain, count).xtrim(chain, minid=f"{count}-0", approximate=False)
        for job_id in named:
            pipe.zremrangebyscore(keys.ACCESS_TO + job_id, 0, count)
    pipe.execute()
    return True


def file_ledger(db: Keeper) -> None:
    """Drains until the archive has every entry that the ledger now holds."""
    count = ledger.count(db)
    while int(db.redis.hget(keys.FILED, keys.LEDGER) or 0) < count and drain(db):
        pass


def expire(db: Keeper) -> int:
    """Deletes a batch of the archived text that is past its retention, and says of how many jobs."""
    with db.writing() as writer:
        return writer.expire(db.now(), _MOST_ENTRIES)


def lag_seconds(db: Database) -> float:
    """How long the oldest thing that is due has waited."""
    now, filed = db.now(), db.redis.hgetall(keys.FILED)
    since = [score + _after_ms(db) for _, score in db.redis.zrange(keys.UNFILED, 0, 0, withscores=True)]
    for chain in CHAINS:
        first = int(filed.get(chain, 0)) + 1
        since += [ledger.time_of(line) for line in ledger.in_redis(db, first, first, chain).values()]
    return max(0, now - min(since, default=now)) / 1000


def _has_work(db: Database) -> bool:
    filed = db.redis.hgetall(keys.FILED)
    is_behind = any(ledger.count(db, chain) > int(filed.get(chain, 0)) for chain in CHAINS)
    return is_behind or bool(db.redis.zcount(keys.UNFILED, "-inf", db.now() - _after_ms(db)))


def _due(db: Database) -> list[_Item]:
    limits = {"most": _MOST_ITEMS, "most_bytes": _MOST_BYTES, "retention_ms": db.settings.retention_ms}
    items = []
    for kind, flat, text, expires, copies, stamp, due in db.run("drainable", after_ms=_after_ms(db), **limits):
        fields = paired(flat)
        filed = Filed(fields, texts.decrypted(db, fields["id"], paired(text)), expires, copies)
        items.append(_Item(kind, filed, stamp, due))
    return items


def _extend(db: Keeper, writer: Writer, chain: str) -> tuple[int, set[str]]:
    """Returns the archive's new length, and the jobs that the entries of the access record name."""
    count, lines = db.unfiled_entries(writer, chain, _MOST_ENTRIES)
    return count + len(lines), writer.extend(chain, lines)


def _file(db: Database, writer: Writer, items: list[_Item]) -> None:
    writer.file("job", [item.filed for item in items if item.kind == "job"])
    if workups := [item.filed for item in items if item.kind == "workup"]:
        stages = {each.fields["id"]: WorkupRecord.model_validate(each.fields).jobs for each in workups}
        found = queries.records(db, [job_id for ids in stages.values() for job_id in ids])
        records = {record.id: record for record in found if record}
        ran = {name: standing(name, [records[each] for each in ids if each in records]) for name, ids in stages.items()}
        statuses = {name: workup_status([job.status for job in jobs]) for name, jobs in ran.items()}
        writer.file("workup", workups, statuses)
    for name in KEPT_HASHES:
        if new := list(set(db.redis.hkeys(name)) - writer.hash_fields(name)):
            writer.add_to_hash(name, dict(zip(new, db.redis.hmget(name, new), strict=True)))
    writer.set_facts({"counter": db.redis.get(keys.COUNTER) or "0", **({"key": db.setup.key} if db.setup.key else {})})


def _removal(item: _Item) -> dict[str, Any]:
    fields = item.filed.fields
    indexes = keys.indexes(
        f"{item.kind}s",
        fields["owner"],
        **{name: fields.get(name) for name in ("stage", "group", "status", "release", "review")},
    )
    return {"kind": item.kind, "id": fields["id"], "stamp": item.stamp, "due": item.due, "indexes": indexes}


def _after_ms(db: Database) -> int:
    return round(db.settings.archive_after_seconds * 1000)
