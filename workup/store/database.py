"""The store as one process sees it: Redis with its scripts, the text key, and the archive if it reads one."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from typing import Any

import redis
from pydantic import BaseModel
from redis.exceptions import NoPermissionError

from workup.errors import SetupError, WorkupError
from workup.store import keys
from workup.store.cipher import Keyring, key_of
from workup.store.connection import Unavailable, connect, milliseconds, redis_url
from workup.store.filed import Archive
from workup.system import Settings

# The newest that this release reads. A store is format 1 until it has an archive or a text key.
FORMAT = 2


class Setup(BaseModel, frozen=True):
    """What every process must agree on. Redis holds it, and refuses a script from a process that knows another."""

    # The ids of the archive, and of the key that new text is encrypted under.
    archive: str | None = None
    key: str | None = None

    @property
    def stored(self) -> str:
        return self.model_dump_json() if self.archive or self.key else ""


@dataclass(frozen=True, repr=False)
class Text:
    """Patient text among a script's arguments. It is encrypted on its way, if the store has a key."""

    text: str
    # What it is bound to: an id and the name of a part.
    place: str


class Database:
    """Workers and canvas programs follow the setup that they find. `maintenance.Keeper` is the one that makes it."""

    archive: Archive | None = None
    # While a backup is restored, only this process's scripts run.
    is_restoring = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.url = redis_url(settings)
        self.redis = connect(self.url)
        # It connects when it is first used.
        self.binary = connect(self.url, decode_responses=False)
        self.number = self.redis.connection_pool.connection_kwargs.get("db", 0)
        self.keyring = Keyring(settings)
        self._setup: Setup | None = None
        # Writes to a chain retry when its head moves. Within one process, taking turns is cheaper.
        self.ledger_turn, self.access_turn = threading.Lock(), threading.Lock()
        folder = resources.files(__package__) / "lua"
        names = ", ".join(f"{name}='{value}'" for name, value in vars(keys).items() if name.isupper())
        parts = sorted((folder / "prelude").iterdir(), key=lambda file: file.name)
        prelude = "\n".join([f"local K = {{{names}}}", *(file.read_text() for file in parts)])
        self._scripts = {
            file.name.removesuffix(".lua"): self.redis.register_script(prelude + file.read_text())
            for file in folder.iterdir()
            if file.is_file()
        }

    @property
    def setup(self) -> Setup:
        return self._setup or self.adopt()

    def stored_setup(self) -> Setup:
        return Setup.model_validate_json(self.redis.get(keys.SETUP) or "{}")

    def adopt(self) -> Setup:
        """Takes the setup that Redis now holds. Raises `Unusable` without its key."""
        if (found := self.stored_setup()).key:
            self.keyring.require(found.key)
        self._setup = found
        return found

    def run(self, script: str, **arguments: Any) -> Any:
        while (reply := self.run_under(self.setup, script, **arguments)) is STALE:
            self.adopt()
        return reply

    def run_under(self, setup: Setup, script: str, client: redis.Redis | None = None, **arguments: Any) -> Any:
        """`STALE` if that is not Redis's setup. Arguments that are None are left out, since Lua's JSON null is true."""
        given = {name: value for name, value in arguments.items() if value is not None}
        given |= {"setup": setup.stored, "archived": bool(setup.archive), "restoring": self.is_restoring}
        argument = json.dumps(given, ensure_ascii=False, default=lambda text: self.encrypt(text, setup))
        try:
            return self._scripts[script](args=[argument], client=client)
        except redis.ResponseError as error:
            if "STALESETUP" not in str(error):
                raise
            return STALE

    def encrypt(self, text: Text, setup: Setup) -> str:
        return self.keyring.encrypt(setup.key, text.text, text.place) if setup.key else text.text

    def decrypt(self, stored: str, place: str) -> str:
        """Raises `ValueError` if it was changed."""
        if (key_id := key_of(stored)) is None:
            return stored
        if key_id not in self.keyring.held:
            if not self.adopt().key:
                return stored
            self.keyring.load()
        return self.keyring.decrypt(stored, place)

    def now(self) -> int:
        return milliseconds(self.redis.time())

    def check(self) -> "Database":
        """Raises `SetupError` unless Redis answers, and this process can read what it holds."""
        with self.explaining():
            self.check_format()
            if (lacked := self.run_under(self.stored_setup(), "permissions")) not in (None, STALE):
                raise self.not_permitted(lacked)
            self.adopt()
        return self

    def check_format(self) -> None:
        self.redis.setnx(keys.FORMAT, 1)
        if (found := int(self.redis.get(keys.FORMAT))) > FORMAT:
            raise SetupError(f"Redis holds Workup data of format {found}, and this release reads {FORMAT}. Upgrade it.")
        if self.redis.exists(keys.RESTORING):
            raise SetupError("A restore into this Redis did not finish. Run `workup restore` again.")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """What the store raises in the block becomes a `SetupError` with its remedy."""
        options = self.redis.connection_pool.connection_kwargs
        place = f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        try:
            yield
        except WorkupError as error:
            raise SetupError(error.message) from None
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

    def not_permitted(self, what: str) -> SetupError:
        remedy = "Grant it `~* &* +@all -@admin +bgrewriteaof` with ACL SETUSER."
        return SetupError(f"The Redis user in REDIS_URL may not use {what}. {remedy}")


STALE = object()
