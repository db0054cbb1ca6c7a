"""A transaction, with methods for the few kinds of statement that Workup needs.

A statement names its parameters as `:name`, and `IN :name` takes a list.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

if TYPE_CHECKING:
    from workup.db.database import Database

Row = dict[str, Any]


class Transaction:
    def __init__(self, db: "Database", connection: Any, now: int | None = None) -> None:
        self.db, self.settings = db, db.settings
        self._connection, self._begin_time = connection, now
        # Pairs of a Redis channel and an id, which are published to other processes after the commit.
        self.notifications: list[tuple[str, str]] = []

    @cached_property
    def now(self) -> int:
        """The time in milliseconds. It comes from the database's clock, so that all machines agree."""
        return self.db.clock() if self.db.clock else self._begin_time or int(self._connection.now())

    def run(self, sql: str, /, **values: Any) -> int:
        """Executes a statement, and returns how many rows it changed."""
        return int(self._connection.execute(sql, values).rowcount)

    def run_many(self, sql: str, rows: Iterable[Row]) -> None:
        if listed := list(rows):
            self._connection.execute_many(sql, listed)

    def rows(self, sql: str, /, **values: Any) -> list[Row]:
        cursor = self._connection.execute(sql, values)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def stream(self, sql: str) -> AbstractContextManager[Iterator[tuple[Any, ...]]]:
        """Yields rows one at a time, for results too large for memory. No other statement may run in the block."""
        return closing(self._connection.stream(sql))

    def column(self, sql: str, /, **values: Any) -> list[Any]:
        return [row[0] for row in self._connection.execute(sql, values).fetchall()]

    def value(self, sql: str, /, **values: Any) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        return next(iter(self.column(sql, **values)), None)

    def insert(self, table: str, /, **values: Any) -> None:
        self.run(_insert_sql(table, values), **_to_column_values(values))

    def append(self, table: str, /, **values: Any) -> int:
        """Inserts a row with the table's next `seq`, and returns that number."""
        sql = _insert_sql(table, values, seq=f"(SELECT coalesce(max(seq), 0) + 1 FROM {table})")
        return int(self.value(f"{sql} RETURNING seq", **_to_column_values(values)))

    def update(self, table: str, record_id: str, /, **values: Any) -> None:
        changes = ", ".join(f'"{name}" = :{name}' for name in values)
        self.run(f"UPDATE {table} SET {changes} WHERE id = :id", id=record_id, **_to_column_values(values))

    def has_table(self, name: str) -> bool:
        return bool(self.value(self.db.dialect.HAS_TABLE, name=name))

    def setting(self, name: str) -> Any:
        return json.loads(self.value("SELECT value FROM wu_settings WHERE name = :name", name=name) or "null")

    def set_setting(self, name: str, value: Any) -> None:
        self.run(
            "INSERT INTO wu_settings VALUES (:name, :value) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            name=name,
            value=to_json(value).decode(),
        )

    def add_to_counters(self, amounts: Mapping[str, float]) -> None:
        """Adds each amount to the counter of that name."""
        self.run_many(
            "INSERT INTO wu_counters VALUES (:name, :value) "
            "ON CONFLICT (name) DO UPDATE SET value = wu_counters.value + excluded.value",
            ({"name": name, "value": float(amount)} for name, amount in amounts.items()),
        )


def new_id() -> str:
    return str(uuid.uuid4())


def to_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _insert_sql(table: str, values: Row, **expressions: str) -> str:
    given = {name: f":{name}" for name in values} | expressions
    names = ", ".join(f'"{name}"' for name in given)
    return f"INSERT INTO {table} ({names}) VALUES ({', '.join(given.values())})"


def _to_column_values(values: Row) -> Row:
    """Lists, dictionaries and models are stored as JSON."""
    return {
        name: value if value is None or isinstance(value, str | int | float | bytes) else to_json(value).decode()
        for name, value in values.items()
    }
