"""Makes Redis rewrite its append-only file and its snapshot, which would otherwise keep the text of deleted keys."""

import re
import time
from typing import Any

import redis
import structlog

log = structlog.get_logger()

_POLL_SECONDS = 0.05
_ANOTHER_RUNS = re.compile("already in progress|child process is active")
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_STATUS = {"BGREWRITEAOF": "aof_last_bgrewrite_status", "BGSAVE": "rdb_last_bgsave_status"}


def rewrite(client: Any) -> None:
    """A managed Redis may refuse the commands. That is logged, and does not stop the upgrade."""
    for command in _commands(client):
        try:
            # A rewrite that is already under way began before the deletion, so wait and start another.
            while not _begin(client, command):
                time.sleep(_POLL_SECONDS)
            while any(map((state := _persistence(client)).get, _BUSY)):
                time.sleep(_POLL_SECONDS)
            cause = None if state.get(_STATUS[command], "ok") == "ok" else "Redis could not write the file"
        except redis.ResponseError as error:
            cause = str(error)
        if cause:
            log.warning("redis_files_keep_old_text", cause=cause, remedy=f"Run {command} on this Redis.")


def _commands(client: Any) -> list[str]:
    """Returns the commands for the files that this Redis already keeps, so that no new file is created."""
    state = _persistence(client)
    has_log = state.get("aof_enabled", True)
    has_snapshot = state.get("rdb_saves") or (not has_log and state.get("rdb_last_load_keys_loaded"))
    try:
        has_snapshot = has_snapshot or client.config_get("save").get("save")
    except redis.ResponseError:
        has_snapshot = has_snapshot or not state
    return [command for command, applies in (("BGREWRITEAOF", has_log), ("BGSAVE", has_snapshot)) if applies]


def _persistence(client: Any) -> dict[str, Any]:
    try:
        return dict(client.info("persistence"))
    except redis.ResponseError:
        return {}


def _begin(client: Any, command: str) -> bool:
    try:
        client.execute_command(command)
    except redis.ResponseError as error:
        if not _ANOTHER_RUNS.search(str(error)):
            raise
        return False
    return True
