"""One process's connections to the database.

Only one process writes at a time, so a change of state is a plain read, check and write in one transaction.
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

from workup.db.errors import DatabaseUnavailable, disk_full_error
from workup.db.keys import Keyring
from workup.db.location import database_location, redacted_location
from workup.db.transaction import Transaction, new_id
from workup.errors import SetupError
from workup.system import Settings

FORMAT = 3
TIMEOUT_SECONDS = 10
_READ_POOL_SIZE = 8


class Database:
    """Connects on first use. Transactions cannot be nested, so pass the open one to the functions that need it."""

    def __init__(self, settings: Settings, notify: Callable[[list[tuple[str, str]]], None] | None = None) -> None:
        """`notify` is called after each commit with the notifications that the transaction collected."""
        self.settings, self._notify = settings, notify
        self.location = database_location(settings)
        self.name = redacted_location(self.location)
        self.dialect = importlib.import_module(f"workup.db.{'sqlite' if self.is_sqlite else 'postgres'}")
        self.keyring = Keyring(settings)
        # Tests set this to replace the database's clock. It returns milliseconds since 1970.
        self.clock: Callable[[], int] | None = None
        # When a write last failed or was delayed, by `time.monotonic`. Workers could not renew their leases then, so
        # the reconciler gives them a grace period.
        self.last_outage = time.monotonic()
        self._has_failed = False
        self._readers, self._writer = _ConnectionPool(_READ_POOL_SIZE), _ConnectionPool(1)

    @property
    def is_sqlite(self) -> bool:
        return isinstance(self.location, Path)

    def has_tables(self) -> bool:
        """Whether the schema exists. A missing SQLite file is not created."""
        if isinstance(self.location, Path) and not self.location.exists():
            return False
        with self.read() as tx:
            return tx.has_table("wu_settings")

    def create_tables(self) -> str:
        """Creates the tables if they are missing, and returns the database's id."""
        # Check without the write lock first, because another process's import may hold it for minutes.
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
                    f"{self.name} has data of format {found}, and this version reads {FORMAT}. Upgrade Workup."
                )
            return str(tx.setting("id"))

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Opens a read-only transaction, which sees one consistent snapshot."""
        with self._transaction(self._readers, lambda connection: connection.begin_read()) as tx:
            yield tx

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[Transaction]:
        """Opens a write transaction, and commits it if the block raises nothing.

        With `durable=False` the commit is faster, but a power cut may undo it.
        """
        started = time.monotonic()
        try:
            with self._transaction(self._writer, lambda connection: connection.begin_write(durable)) as tx:
                # The outage may have lasted until now, well after the last write that failed.
                if self._has_failed or time.monotonic() - started > self.settings.lease_seconds / 4:
                    self.last_outage, self._has_failed = time.monotonic(), False
                yield tx
        except DatabaseUnavailable:
            self.last_outage, self._has_failed = time.monotonic(), True
            raise
        if tx.notifications and self._notify:
            self._notify(tx.notifications)

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """Opens a separate connection, for statements such as VACUUM that cannot run in a transaction."""
        with self._translating_errors():
            connection = self.dialect.Connection(self.location, TIMEOUT_SECONDS)
            try:
                yield connection
            finally:
                connection.close()

    def close(self) -> None:
        """Closes the idle connections, which must not be inherited by a fork. The next use reconnects."""
        for pool in (self._readers, self._writer):
            pool.close_idle()

    @contextmanager
    def _transaction(self, pool: "_ConnectionPool", begin: Callable[[Any], int | None]) -> Iterator[Transaction]:
        if not pool.slots.acquire(timeout=TIMEOUT_SECONDS):
            raise DatabaseUnavailable("database_unavailable", f"The database {self.name} is too busy. Try again soon.")
        connection, is_reusable = None, False
        try:
            with self._translating_errors():
                connection, now = self._begin(pool, begin)
                try:
                    yield Transaction(self, connection, now)
                except Exception as error:
                    if not isinstance(error, self.dialect.Error):
                        connection.rollback()
                        is_reusable = True
                    raise
                connection.commit()
                is_reusable = True
        finally:
            if is_reusable:
                pool.idle.append(connection)
            elif connection:
                connection.close()
            pool.slots.release()

    def _begin(self, pool: "_ConnectionPool", begin: Callable[[Any], int | None]) -> tuple[Any, int | None]:
        """Begins a transaction, replacing any pooled connection that died while it was idle.

        A dead connection fails at once. A failure that takes over a second is a real outage, and is raised.
        """
        while True:
            idle, started = pool.take_idle(), time.monotonic()
            connection = idle or self.dialect.Connection(self.location, TIMEOUT_SECONDS)
            try:
                return connection, begin(connection)
            except self.dialect.Error:
                connection.close()
                if not idle or time.monotonic() - started > 1:
                    raise

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except self.dialect.Error as error:
            if outage := self.dialect.as_outage(error, self.location):
                raise outage from None
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full_error() from None
            raise


class _ConnectionPool:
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
