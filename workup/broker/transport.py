"""Celery's Redis transport and backend, changed so that a lost connection ends no worker and fails no canvas."""

from typing import Any

from celery.backends.redis import RedisBackend
from kombu.exceptions import OperationalError
from kombu.transport import redis
from redis import ConnectionError as RedisConnectionError
from redis import RedisError

SendError = (OperationalError, RedisError, OSError)


class _Channel(redis.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Celery may still use a connection that it has given up, and any other error would end the worker."""
        if self.connection is None or self.connection.client is None:
            raise RedisConnectionError("The connection to Redis was lost.")
        return dict(super()._connparams(asynchronous))


class Transport(redis.Transport):
    Channel = _Channel


class Backend(RedisBackend):
    def mark_as_failure(self, task_id: str, exc: BaseException, *arguments: Any, **options: Any) -> None:
        """Celery fails a task, and the rest of its chain, if it cannot send the next. Workup sends that again."""
        if not isinstance(exc, SendError):
            super().mark_as_failure(task_id, exc, *arguments, **options)
