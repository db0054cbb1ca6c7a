"""The connection to Redis, which carries messages, notifications and live text. All of its data may be lost."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from workup.errors import SetupError
from workup.system import Settings

TIMEOUT_SECONDS = 5
RedisError = redis.RedisError
# This key holds the id of the database whose jobs this Redis carries.
DATABASE_KEY = "workup:database"
_COOLDOWN_SECONDS = 1.0
# The URL options that redis-py understands and that do not change the form of its replies.
_SUPPORTED_URL_OPTIONS = re.compile(
    r"db|username|password|client_name|health_check_interval|max_connections|retry_on_timeout|ssl_\w+"
    r"|socket_(timeout|connect_timeout|keepalive|read_size)"
)


class Broker:
    """A Redis client that connects on first use. Its replies are bytes."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.url = settings, redis_url(settings)
        self.redis = connect(self.url)
        self._options = self.redis.connection_pool.connection_kwargs
        self.db_number = self._options.get("db", 0)
        self._last_failure = float("-inf")

    @contextmanager
    def best_effort(self) -> Iterator[bool]:
        """Suppresses Redis errors, for work that only saves time.

        It yields False for a second after Redis failed to answer, so that callers need not wait for another timeout.
        A Redis that refuses a command, as a full one does, has answered.
        """
        try:
            yield time.monotonic() - self._last_failure > _COOLDOWN_SECONDS
        except (redis.ConnectionError, redis.TimeoutError):
            self._last_failure = time.monotonic()
        except RedisError:
            pass

    def notify(self, notifications: list[tuple[str, str]]) -> None:
        """Publishes pairs of a channel and an id. They may be lost, so every subscriber also polls."""
        with self.best_effort() as is_up:
            if is_up:
                pipe = self.redis.pipeline(transaction=False)
                for channel, topic in dict.fromkeys(notifications):
                    pipe.publish(channel, topic)
                pipe.execute()

    def info(self, section: str) -> dict[str, Any]:
        """Returns a section of INFO, which is empty if this server or user does not allow the command."""
        try:
            return dict(self.redis.info(section))
        except redis.ResponseError:
            return {}

    @contextmanager
    def as_setup_errors(self) -> Iterator[None]:
        """Turns a Redis error in the block into a `SetupError` that gives the remedy."""
        address = f"{self._options.get('host', 'localhost')}:{self._options.get('port', 6379)}"
        try:
            yield
        except redis.AuthenticationError:
            raise SetupError(f"Redis at {address} refused the password. Correct it in REDIS_URL.") from None
        except NoPermissionError as error:
            remedy = "Grant it `~* &* +@all -@admin` with ACL SETUSER."
            raise SetupError(f"The Redis user in REDIS_URL may not use what Workup needs ({error}). {remedy}") from None
        except redis.OutOfMemoryError:
            raise SetupError(f"Redis at {address} is full. Raise its maxmemory, or delete keys.") from None
        except RedisError as error:
            if not self.settings.redis_url:
                message = "REDIS_URL is not set, and `workup serve` is not running. Set it, or start `workup serve`."
                raise SetupError(message) from None
            raise SetupError(f"Redis at {address} does not answer ({error}). Start it, or correct REDIS_URL.") from None


def redis_url(settings: Settings) -> str:
    """Returns `REDIS_URL`, or else the address of the private Redis that `workup serve` runs for this data folder."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    try:
        return settings.private_redis_file.read_text()
    except OSError:
        raise SetupError("REDIS_URL is not set. Set it, or use `workup serve`, which starts its own Redis.") from None


def connect(url: str) -> redis.Redis:
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    # One retry replaces a connection that died while idle. A real outage is reported at once.
    retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
    try:
        client = redis.Redis.from_url(url, protocol=2, max_connections=4096, retry=retry, **timeouts)
    except ValueError:
        raise SetupError("REDIS_URL must look like redis://[:password@]host:port/0, or rediss:// for TLS.") from None
    parts = urlsplit(url)
    for name, _ in parse_qsl(parts.query):
        if not _SUPPORTED_URL_OPTIONS.fullmatch(name):
            raise SetupError(f"REDIS_URL has the option {name[:40]}, which Workup cannot use. Remove it.")
        if name.startswith("ssl_") and parts.scheme != "rediss":
            raise SetupError(f"REDIS_URL has the option {name[:40]}, which needs rediss://.")
    return client
