"""Finishes erasures: clears deleted text from the files of Redis and of the archive, and says where it cannot."""

import re
import time

import redis

from workup.maintenance import drain
from workup.maintenance.keeper import Keeper
from workup.store import ArchiveAway, Database, keys
from workup.store.connection import info

_LOOK_SECONDS = 0.05
_ANOTHER_RUNS = re.compile("already in progress|child process is active")
_REWRITE_FAILED = "MISCONF Redis could not write its files again."


def pending_seconds(db: Database) -> float | None:
    """How long the oldest erasure has waited for a scrub. None if none waits."""
    asked, done, since = (int(each or 0) for each in db.redis.hmget(keys.SCRUB, "asked", "done", "since"))
    return max(0, db.now() - since) / 1000 if asked > done else None


def scrub(db: Keeper) -> bool:
    """False if it must be tried again. Redis goes first, since it need not wait for a database that is away."""
    began = db.now()
    asked, in_redis = (int(each or 0) for each in db.redis.hmget(keys.SCRUB, "asked", "in_redis"))
    if in_redis < asked:
        _rewrite_files(db)
        if not db.settings.redis_url:
            # The private Redis reads no snapshot. One is there only if it was copied in.
            (db.settings.private_redis_folder / "dump.rdb").unlink(missing_ok=True)
        db.redis.hset(keys.SCRUB, "in_redis", asked)
    if db.archive:
        drain.file_ledger(db)
        if not db.archive.scrub():
            return False
    db.redis.hset(keys.SCRUB, mapping={"done": asked, "since": began})
    return True


def remains(db: Keeper) -> list[str]:
    """A sentence for each place that a scrub cannot reach."""
    found = [
        f"Redis's {files} keeps a copy until it is next written, since this user may not run {command}."
        for command, files in _rewrites(db).items()
        if db.run("permissions", commands=[[command]])
    ]
    if info(db.redis, "replication").get("connected_slaves"):
        found.append("The files of Redis's replicas keep a copy until they are next written.")
    try:
        return found + (db.archive.remains() if db.archive else [])
    except ArchiveAway:
        return [*found, "The archive does not answer. Any copy there is erased when it is back."]


def _rewrites(db: Database) -> dict[str, str]:
    """The commands that write again the files that this Redis keeps. None may make a file where there was none."""
    state = info(db.redis, "persistence")
    has_log = state.get("aof_enabled", True)
    has_snapshot = state.get("rdb_saves") or (not has_log and state.get("rdb_last_load_keys_loaded"))
    try:
        has_snapshot = has_snapshot or db.redis.config_get("save").get("save")
    except redis.ResponseError:
        has_snapshot = has_snapshot or not state
    kept = {"BGREWRITEAOF": has_log and "append-only file", "BGSAVE": has_snapshot and "snapshot"}
    return {command: files for command, files in kept.items() if files}


def _rewrite_files(db: Database) -> None:
    for command in _rewrites(db):
        if db.run("permissions", commands=[[command]]):
            continue
        # One that is under way began before the erasure, and would keep the text.
        while not _begin(db, command):
            time.sleep(_LOOK_SECONDS)
        status = "aof_last_bgrewrite_status" if command == "BGREWRITEAOF" else "rdb_last_bgsave_status"
        if _outwait_rewrites(db).get(status, "ok") != "ok":
            raise redis.ResponseError(_REWRITE_FAILED)


def _begin(db: Database, command: str) -> bool:
    try:
        db.redis.execute_command(command)
    except redis.ResponseError as error:
        if not _ANOTHER_RUNS.search(str(error)):
            raise
        return False
    return True


def _outwait_rewrites(db: Database) -> dict[str, object]:
    while True:
        state = info(db.redis, "persistence")
        if not any(map(state.get, ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"))):
            return state
        time.sleep(_LOOK_SECONDS)
