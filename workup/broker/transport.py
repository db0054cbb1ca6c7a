"""Celery's Redis transport, changed so that a lost connection does not end the worker."""

from typing import Any

from kombu.transport import redis
from redis import ConnectionError as RedisConnectionError


class _Channel(redis.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Celery may still use a connection that it has given up, and any other error would end the worker."""
        if self.connection is None or self.connection.client is None:
            raise RedisConnectionError("The connection to Redis was lost.")
        return dict(super()._connparams(asynchronous))


class Transport(redis.Transport):
    Channel = _Channel
