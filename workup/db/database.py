"""One process's connections to the database.

There is one writer at a time among all processes, so a change of state is a plain read, check and write.
"""

import errno
import importlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Any

from workup.db.errors import Unavailable, disk_full
from workup.db.keys import Keyring
from workup.db.location import database_location, public_name
from workup.db.transaction import Transaction, new_id
from workup.errors import SetupError
from workup.system import Settings

FORMAT = 3
TIMEOUT_SECONDS = 10
_READERS = 8


class Database:
    """Nothing connects until it is needed. Never begin a transaction inside another: pass the first one on."""

    def __init__(self, settings: Settings, notify: Callable[[list[tuple[str, str]]], None] | None = None) -> None:
        """`notify` is given a transaction's notices, after its commit."""
        self.settings, self._notify = settings, notify
        self.location = database_location(settings)
        self.name = public_name(self.location)
        self.dialect = importlib.import_module(f"workup.db.{'sqlite' if self.is_sqlite else 'postgres'}")
        self.keyring = Keyring(settings)
        # In place of the database's own, in milliseconds.
        self.clock: Callable[[], int] | None = None
        # When a write last failed or was held up, by `time.monotonic`. Workers could not renew their leases then.
        self.last_outage = time.monotonic()
        self._has_failed = False
        self._readers, self._writer = _Pool(_READERS), _Pool(1)

    @property
    def is_sqlite(self) -> bool:
        return isinstance(self.location, Path)

    def has_tables(self) -> bool:
        """It creates no file."""
        if isinstance(self.location, Path) and not self.location.exists():
            return False
        with self.read() as tx:
            return tx.has_table("wu_settings")

    def create_tables(self) -> str:
        """Does nothing if they exist. Returns the database's id."""
        # Without the write lock, which another process's import may hold for minutes.
        with self.read() as tx:
            if tx.has_table("wu_settings") and tx.setting("format") == FORMAT:
                return str(tx.setting("id"))
        with self.write() as tx:
            if not tx.has_table("wu_settings"):
                for statement in (*schema_statements(self.dialect.TYPES), *self.dialect.AFTER_SCHEMA):
                    tx.run(statement)
                tx.set_setting("id", new_id())
                tx.set_setting("format", FORMAT)
            if (found := tx.setting("format")) > FORMAT:
                raise SetupError(
                    f"{self.name} has data of format {found}, and this version reads {FORMAT}. Upgrade it."
                )
            return str(tx.setting("id"))

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Everything that it reads is as of one moment."""
        with self._begun(self._readers, lambda connection: connection.begin_read()) as tx:
            yield tx

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[Transaction]:
        """It is committed if the block ends without an error. Unless it is `durable`, a power cut may undo it."""
        asked = time.monotonic()
        try:
            with self._begun(self._writer, lambda connection: connection.begin_write(durable)) as tx:
                # The outage may have lasted until now, well after the last write that failed.
                if self._has_failed or time.monotonic() - asked > self.settings.lease_seconds / 4:
                    self.last_outage, self._has_failed = time.monotonic(), False
                yield tx
        except Unavailable:
            self.last_outage, self._has_failed = time.monotonic(), True
            raise
        if tx.notices and self._notify:
            self._notify(tx.notices)

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """One of its own, outside any transaction."""
        with self._explaining():
            connection = self.dialect.Connection(self.location, TIMEOUT_SECONDS)
            try:
                yield connection
            finally:
                connection.close()

    def close(self) -> None:
        """It connects again if it is used again. No connection may cross a fork."""
        for pool in (self._readers, self._writer):
            pool.close_idle()

    @contextmanager
    def _begun(self, pool: "_Pool", begin: Callable[[Any], int | None]) -> Iterator[Transaction]:
        if not pool.slots.acquire(timeout=TIMEOUT_SECONDS):
            raise Unavailable("database_unavailable", f"The database {self.name} is too busy.")
        connection, is_sound = None, False
        try:
            with self._explaining():
                connection, now = self._begin(pool, begin)
                try:
                    yield Transaction(self, connection, now)
                except Exception as error:
                    if not isinstance(error, self.dialect.Error):
                        connection.rollback()
                        is_sound = True
                    raise
                connection.commit()
                is_sound = True
        finally:
            if is_sound:
                pool.idle.append(connection)
            elif connection:
                connection.close()
            pool.slots.release()

    def _begin(self, pool: "_Pool", begin: Callable[[Any], int | None]) -> tuple[Any, int | None]:
        """A connection that died while it was idle is replaced. One that fails after a wait met a real outage."""
        while True:
            idle, asked = pool.take_idle(), time.monotonic()
            connection = idle or self.dialect.Connection(self.location, TIMEOUT_SECONDS)
            try:
                return connection, begin(connection)
            except self.dialect.Error:
                connection.close()
                if not idle or time.monotonic() - asked > 1:
                    raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except self.dialect.Error as error:
            if outage := self.dialect.outage(error, self.location):
                raise outage from None
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full() from None
            raise


class _Pool:
    def __init__(self, size: int) -> None:
        self.slots = threading.BoundedSemaphore(size) if size > 1 else threading.Lock()
        self.idle: list[Any] = []

    def take_idle(self) -> Any:
        with suppress(IndexError):
            return self.idle.pop()

    def close_idle(self) -> None:
        while connection := self.take_idle():
            connection.close()


def schema_statements(types: dict[str, str]) -> list[str]:
    text = re.sub(r"--.*", "", (resources.files(__package__) / "schema.sql").read_text())
    text = re.sub("|".join(types), lambda found: types[found[0]], text)
    return [statement for statement in text.split(";") if statement.strip()]
