"""Gives Celery the store's Redis client, so that accepted jobs still run when Redis is full."""

from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES, _transport_cache, redis
from redis import ConnectionError as RedisConnectionError

from workup.store import Client

_SCHEMES = ("redis", "rediss")


class _Channel(redis.Channel):
    def _get_client(self) -> type[Client]:
        return Client

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Celery may still use a connection that it has given up, and any other error would end the worker."""
        if self.connection is None or self.connection.client is None:
            raise RedisConnectionError("The connection to Redis was lost.")
        return dict(super()._connparams(asynchronous))


class Transport(redis.Transport):
    Channel = _Channel


class Backend(RedisBackend):
    def _get_client(self) -> type[Client]:
        return Client


def use(app: Celery) -> None:
    TRANSPORT_ALIASES.update(dict.fromkeys(_SCHEMES, f"{__name__}:Transport"))
    # A process that has used Redis through Celery before would keep the stock transport.
    _transport_cache.update(dict.fromkeys(_SCHEMES, Transport))
    app.loader.override_backends = dict.fromkeys(_SCHEMES, f"{__name__}:Backend")
