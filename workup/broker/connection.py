"""The connection to Redis: its address, what counts as an outage, and a client that a full Redis does not stop."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.exceptions import ExecAbortError, MasterDownError, NoScriptError, OutOfMemoryError, ReadOnlyError
from redis.retry import Retry

from workup.errors import SetupError
from workup.store import keys
from workup.system import Settings

TIMEOUT_SECONDS = 5
# Whatever the store raises when it cannot be used. `is_outage` says whether waiting may help.
Unavailable = redis.RedisError
_PASSING_STATES = re.compile(r"\b(OOM|READONLY|MISCONF|BUSY|LOADING|MASTERDOWN|NOREPLICAS|UNBLOCKED|NOSCRIPT)\b")
_PASSING_ERRORS = (OutOfMemoryError, ReadOnlyError, MasterDownError, NoScriptError)
# The options of an address that redis-py reads, and that leave its replies as they are.
_OPTIONS = re.compile(
    r"db|username|password|client_name|health_check_interval|max_connections|retry_on_timeout|ssl_\w+"
    r"|socket_(timeout|connect_timeout|keepalive|read_size)"
)
# Each command's length comes before its words. The prelude of the store's scripts explains the deletion.
_WHEN_FULL = f"""
redis.call('DEL', '{keys.NOTHING}')
local replies, at = {{}}, 1
while ARGV[at] do
  table.insert(replies, redis.call(unpack(ARGV, at + 1, at + ARGV[at])))
  at = at + ARGV[at] + 1
end
return replies
"""

Command = tuple[tuple[Any, ...], dict[str, Any]]


class Unusable(SetupError, redis.RedisError):
    """This process lacks what the store needs, such as its key. That stops a start. Later on, it is an outage."""


class Client(redis.Redis):
    """Sends again, inside a script, what Redis refuses for lack of memory. New work is refused before it comes here."""

    def execute_command(self, *words: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*words, **options)
        except OutOfMemoryError:
            if words[0].startswith("EVAL"):
                raise
            return self.when_full([(words, options)])[0]

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _Pipeline(self, transaction)

    def when_full(self, commands: list[Command]) -> list[Any]:
        replies = self.eval(_WHEN_FULL, 0, *(word for words, _ in commands for word in (len(words), *words)))
        return [
            parse(reply, **options) if (parse := self.response_callbacks.get(words[0])) else reply
            for reply, (words, options) in zip(replies, commands, strict=True)
        ]


class _Pipeline(Pipeline):
    def __init__(self, client: Client, transaction: bool) -> None:
        super().__init__(client.connection_pool, client.response_callbacks, transaction, None)
        self._client = client

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        """Only Celery watches a key, to put a message back. If that is done twice, the copy does nothing."""
        commands = self.command_stack
        try:
            replies = super().execute(raise_on_error=False)
        except (OutOfMemoryError, ExecAbortError) as error:
            if not is_outage(error):
                raise
            return self._client.when_full(commands)
        # Without a transaction, each command is refused by itself.
        replies = [
            self._client.when_full([command])[0] if isinstance(reply, OutOfMemoryError) else reply
            for command, reply in zip(commands, replies, strict=True)
        ]
        if raise_on_error:
            self.raise_first_error(commands, replies)
        return replies


def is_outage(error: BaseException) -> bool:
    """A refused or silent connection, or a full or read-only server. Not a command or a script that is at fault."""
    if isinstance(error, redis.ResponseError):
        return isinstance(error, _PASSING_ERRORS) or bool(_PASSING_STATES.search(str(error)))
    return isinstance(error, Unavailable)


def redis_url(settings: Settings) -> str:
    """`REDIS_URL`, else the address of the private Redis that `workup serve` runs for this data folder."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    try:
        return settings.private_redis_file.read_text()
    except OSError:
        raise SetupError("REDIS_URL is not set. Set it, or use `workup serve`, which starts its own Redis.") from None


def connect(url: str, **options: Any) -> Client:
    usual = {"decode_responses": True, "socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    # One more try replaces a connection that died while idle. A real outage is reported at once.
    retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
    try:
        client: Client = Client.from_url(url, protocol=2, max_connections=4096, retry=retry, **usual | options)
    except ValueError:
        raise SetupError("REDIS_URL must look like redis://[:password@]host:port/0, or rediss:// for TLS.") from None
    parts = urlsplit(url)
    for name, _ in parse_qsl(parts.query):
        if not _OPTIONS.fullmatch(name):
            raise SetupError(f"REDIS_URL has the option {name[:40]}, which Workup cannot use. Remove it.")
        if name.startswith("ssl_") and parts.scheme != "rediss":
            raise SetupError(f"REDIS_URL has the option {name[:40]}, which needs rediss://.")
    return client


def info(client: Client, section: str) -> dict[str, Any]:
    """Empty if this server or user does not show it."""
    try:
        return dict(client.info(section))
    except redis.ResponseError as error:
        if is_outage(error):
            raise
        return {}


def paired(flat: list[str]) -> dict[str, str]:
    """A hash, as a script returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def milliseconds(redis_time: tuple[int, int]) -> int:
    return redis_time[0] * 1000 + redis_time[1] // 1000
