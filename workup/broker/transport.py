"""Celery's Redis transport and result backend, patched so that a lost connection stops no worker or canvas."""

from typing import Any

from celery.backends.redis import RedisBackend
from kombu.exceptions import OperationalError
from kombu.transport import redis
from redis import ConnectionError as RedisConnectionError
from redis import RedisError

SendError = (OperationalError, RedisError, OSError)


class _Channel(redis.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Celery may reuse a connection that it has closed. It recovers from this error, but exits on any other."""
        if self.connection is None or self.connection.client is None:
            raise RedisConnectionError("The connection to Redis was lost.")
        return dict(super()._connparams(asynchronous))


class Transport(redis.Transport):
    Channel = _Channel


class Backend(RedisBackend):
    def mark_as_failure(self, task_id: str, exc: BaseException, *arguments: Any, **options: Any) -> None:
        """Ignores a failure to send the next task, which Workup retries. Celery would fail the rest of its chain."""
        if not isinstance(exc, SendError):
            super().mark_as_failure(task_id, exc, *arguments, **options)
