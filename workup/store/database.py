"""The connection to Redis, and the scripts that run in it."""

import json
import re
import threading
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import MasterDownError, NoPermissionError, NoScriptError, OutOfMemoryError, ReadOnlyError
from redis.retry import Retry

from workup.errors import SetupError
from workup.store import keys
from workup.system import Settings

FORMAT = 1
TIMEOUT_SECONDS = 5
# Whatever Redis raises. `is_outage` says whether waiting may help.
Unavailable = redis.RedisError
_PASSING_STATES = re.compile(r"\b(OOM|READONLY|MISCONF|BUSY|LOADING|MASTERDOWN|NOREPLICAS|UNBLOCKED|NOSCRIPT)\b")
_PASSING_ERRORS = (OutOfMemoryError, ReadOnlyError, MasterDownError, NoScriptError)
# The options of an address that redis-py reads, and that leave its replies as they are.
_OPTIONS = re.compile(
    r"db|username|password|client_name|health_check_interval|max_connections|retry_on_timeout|ssl_\w+"
    r"|socket_(timeout|connect_timeout|keepalive|read_size)"
)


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


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.url = redis_url(settings)
        try:
            self.redis = redis.Redis.from_url(
                self.url,
                protocol=2,
                decode_responses=True,
                max_connections=4096,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                # One more try replaces a connection that died while idle. A real outage is reported at once.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
        except ValueError:
            raise SetupError(
                "REDIS_URL must look like redis://[:password@]host:port/0, or rediss:// for TLS."
            ) from None
        _check_options(self.url)
        self.number = self.redis.connection_pool.connection_kwargs.get("db", 0)
        # Ledger writes retry when the head moves. Within one process, taking turns is cheaper.
        self.ledger_turn = threading.Lock()
        names = ", ".join(f"{name}='{value}'" for name, value in vars(keys).items() if name.isupper())
        sources = {file.name: file.read_text() for file in (resources.files(__package__) / "lua").iterdir()}
        prelude = f"local K = {{{names}}}\n{sources.pop('prelude.lua')}"
        self._scripts = {name[:-4]: self.redis.register_script(prelude + text) for name, text in sources.items()}

    def run(self, script: str, **arguments: Any) -> Any:
        """Arguments that are None are left out, since Lua's JSON null is true."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self._scripts[script](args=[json.dumps(given, ensure_ascii=False)])

    def now(self) -> int:
        return milliseconds(self.redis.time())

    def check(self) -> "Database":
        """Raises `SetupError` unless Redis answers and holds a format that this release reads."""
        options = self.redis.connection_pool.connection_kwargs
        place = f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        try:
            self.redis.setnx(keys.FORMAT, FORMAT)
            found = int(self.redis.get(keys.FORMAT))
            if found <= FORMAT and (lacked := self.run("permissions")):
                raise self.not_permitted(lacked)
        except redis.AuthenticationError:
            raise SetupError(f"Redis at {place} refused the password. Correct it in REDIS_URL.") from None
        except NoPermissionError as error:
            raise self.not_permitted(f"what Workup needs ({error})") from None
        except Unavailable as error:
            if not self.settings.redis_url:
                raise SetupError(
                    "REDIS_URL is not set, and `workup serve` is not running. Do one of the two."
                ) from None
            raise SetupError(f"Redis at {place} does not answer ({error}). Start it, or correct REDIS_URL.") from None
        if found > FORMAT:
            raise SetupError(f"Redis holds Workup data of format {found}, and this release reads {FORMAT}. Upgrade it.")
        return self

    def not_permitted(self, what: str) -> SetupError:
        remedy = "Grant it `~* &* +@all -@admin` with ACL SETUSER."
        return SetupError(f"The Redis user in REDIS_URL may not use {what}. {remedy}")


def _check_options(url: str) -> None:
    parts = urlsplit(url)
    for name, _ in parse_qsl(parts.query):
        if not _OPTIONS.fullmatch(name):
            raise SetupError(f"REDIS_URL has the option {name[:40]}, which Workup cannot use. Remove it.")
        if name.startswith("ssl_") and parts.scheme != "rediss":
            raise SetupError(f"REDIS_URL has the option {name[:40]}, which needs rediss://.")


def milliseconds(redis_time: tuple[int, int]) -> int:
    return redis_time[0] * 1000 + redis_time[1] // 1000
