"""Fences off the processes of earlier versions, so that they cannot use Redis during or after its import."""

import time
from contextlib import suppress
from typing import Any

import redis

from workup.broker.connection import DATABASE_KEY
from workup.db import FORMAT
from workup.errors import SetupError
from workup.maintenance.importer import old_redis_keys

# The values that this version stores in RESTORING. `loading` means that the old keys are only a copy of a backup.
_UPGRADED, _LOADING = "upgraded", "loading"
# A killed process counts as running until its lease expires, which takes ten seconds by default.
_STOP_TIMEOUT_SECONDS = 12
_POLL_SECONDS = 0.2


def install(client: Any, is_restoring: bool = False) -> None:
    """Makes earlier versions refuse to start, and stops running processes of format 2 from writing."""
    # A full Redis must still be imported. The import checks at its end that nothing was written meanwhile.
    with suppress(redis.OutOfMemoryError):
        client.mset({old_redis_keys.FORMAT: FORMAT, old_redis_keys.RESTORING: _LOADING if is_restoring else _UPGRADED})


def remove(client: Any) -> None:
    """Lets the earlier version run again, after an import has failed."""
    with suppress(redis.RedisError):
        client.delete(old_redis_keys.RESTORING, old_redis_keys.FORMAT, DATABASE_KEY)
        client.set(old_redis_keys.FORMAT, 2 if client.exists(old_redis_keys.SETUP) else 1)


def has_unfinished_load(client: Any) -> bool:
    return bool(client.get(old_redis_keys.RESTORING) == _LOADING)


def require_no_restore(client: Any) -> None:
    if client.get(old_redis_keys.RESTORING) not in (None, _UPGRADED):
        raise SetupError("A restore into this Redis did not finish. Run `workup restore` again.")


def require_stopped(client: Any) -> None:
    """Waits for the old processes' leases to expire. Raises as soon as a process renews its lease."""
    first, end = _leases(client), time.monotonic() + _STOP_TIMEOUT_SECONDS
    while leases := _leases(client):
        if time.monotonic() > end or any(until > first.get(name, 0) for name, until in leases.items()):
            raise still_running_error(", ".join(sorted(leases)))
        time.sleep(_POLL_SECONDS)
    if _has_subscriber(client):
        raise still_running_error("an API")


def still_running_error(what: str) -> SetupError:
    return SetupError(
        f"An earlier version of Workup is still using this Redis ({what}). Nothing was changed. Stop its API, its "
        "workers and your canvas programs, and start this version again."
    )


def _leases(client: Any) -> dict[str, float]:
    now = client.time()[0] * 1000
    return {
        name.split()[0]: until
        for key in (old_redis_keys.KEY_HOLDERS, old_redis_keys.HEARTBEATS)
        for name, until in client.zrangebyscore(key, now, "+inf", withscores=True)
    }


def _has_subscriber(client: Any) -> bool:
    """Detects an API of format 1, which has no lease, by its subscription.

    Redis's numbered databases share their channels, so the subscriber's database number is compared too.
    """
    number = str(client.connection_pool.connection_kwargs.get("db", 0))
    with suppress(redis.ResponseError):
        if client.pubsub_numsub(old_redis_keys.CHANGES)[0][1]:
            return any(each["db"] == number and each["sub"] != "0" for each in client.client_list("pubsub"))
    return False
