"""Gives Celery the store's Redis client, so that accepted jobs still run when Redis is full."""

from celery import Celery
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES, redis

from workup.store import Client

_SCHEMES = ("redis", "rediss")


class _Channel(redis.Channel):
    def _get_client(self) -> type[Client]:
        return Client


class Transport(redis.Transport):
    Channel = _Channel


class Backend(RedisBackend):
    def _get_client(self) -> type[Client]:
        return Client


def use(app: Celery) -> None:
    TRANSPORT_ALIASES.update(dict.fromkeys(_SCHEMES, f"{__name__}:Transport"))
    app.loader.override_backends = dict.fromkeys(_SCHEMES, f"{__name__}:Backend")
