"""The PostgreSQL dialect. `sqlite.py` has the same interface."""

import re
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from workup.db.errors import DatabaseUnavailable, disk_full_error
from workup.db.location import redacted_location
from workup.errors import SetupError

TYPES = {"ROW_ID": "BIGINT PRIMARY KEY", "BYTES": "BYTEA"}
HAS_TABLE = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = :name"
# Otherwise the planner's statistics would keep a sample of the keys after their erasure.
AFTER_SCHEMA = ("ALTER TABLE wu_data_keys ALTER COLUMN wrapped SET STATISTICS 0",)
DESTROY_KEYS = "DELETE FROM wu_data_keys WHERE id IN :ids"
EMPTY_TABLE = "TRUNCATE {}"
Error = psycopg.Error

_NOW = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint"
# Every job that ends appends to the ledger, so writers must take turns anyway. One advisory lock serialises them, as
# SQLite does.
# A process that stalls while it holds the lock loses its connection.
_BEGIN_WRITE = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL synchronous_commit = on;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL lock_timeout = {{milliseconds}};
    SELECT pg_advisory_xact_lock(hashtext('workup'));
    {_NOW}"""
_CONNECTION_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "client_encoding": "utf8",
    "application_name": "workup",
}
_CAN_SWITCH_WAL = """(
    has_function_privilege('pg_switch_wal()', 'execute') AND (current_setting('is_superuser')::bool OR EXISTS (
        SELECT FROM pg_roles WHERE rolname = 'pg_checkpoint' AND pg_has_role(oid, 'usage'))))"""
_OLDER_SNAPSHOTS = """
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND backend_xmin IS NOT NULL AND backend_type = 'client backend' AND xact_start < now() - interval '0.2 s'"""
_RESIDUAL_COPY_WARNINGS = {
    f"NOT {_CAN_SWITCH_WAL}": "PostgreSQL's write-ahead log keeps a copy until it is overwritten, since this user "
    "may not run CHECKPOINT and pg_switch_wal().",
    "current_setting('wal_recycle')::bool": "PostgreSQL's spare log files keep a copy until they are used again, "
    "since wal_recycle is on.",
    "current_setting('archive_mode') <> 'off' OR current_setting('wal_keep_size') <> '0'": "PostgreSQL archives or "
    "keeps its write-ahead log, which has a copy.",
    "EXISTS (SELECT FROM pg_stat_replication) OR EXISTS (SELECT FROM pg_replication_slots)": "PostgreSQL's replicas "
    "and replication slots may keep a copy in their logs.",
}


class Connection:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            options: dict[str, Any] = {**_CONNECTION_DEFAULTS, **conninfo_to_dict(url)}
        except psycopg.ProgrammingError:
            # psycopg's own message would quote the URL, including the password.
            raise SetupError("The database's URL is not a valid PostgreSQL URL. Check WORKUP_DATABASE_URL.") from None
        self._raw = psycopg.connect(autocommit=True, **options)
        self._begin_write = _BEGIN_WRITE.format(milliseconds=round(timeout * 1000))

    def begin_read(self) -> None:
        self._raw.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_write(self, durable: bool) -> int:
        """Takes the write lock, and returns the time in milliseconds.

        `durable` is ignored, because workers outlive a crash of this server and rely on every commit that it confirmed.
        """
        cursor = self._raw.execute(self._begin_write, prepare=False)
        while cursor.nextset():
            pass
        return int(cursor.fetchall()[0][0])

    def now(self) -> int:
        return int(self._value(_NOW))

    def execute(self, sql: str, values: dict[str, Any]) -> Any:
        return self._raw.execute(_to_psycopg_sql(sql), _without_nul(values))

    def execute_many(self, sql: str, rows: list[dict[str, Any]]) -> None:
        self._raw.cursor().executemany(_to_psycopg_sql(sql), map(_without_nul, rows))

    def stream(self, sql: str) -> Any:
        self._raw.execute("SET LOCAL statement_timeout = 0")
        return self._raw.cursor().stream(sql, binary=True)

    def commit(self) -> None:
        self._raw.commit()

    def rollback(self) -> None:
        self._raw.rollback()

    def close(self) -> None:
        self._raw.close()

    def scrub(self) -> bool:
        """Rewrites the table of data keys without its deleted rows. Returns False if a long reader prevents that.

        A plain VACUUM leaves a deleted row's bytes in its page. VACUUM FULL removes them, unless an older snapshot can
        still see the row.
        """
        run = self._raw.execute
        run("SELECT pg_sleep(0.2)")
        if self._value(_OLDER_SNAPSHOTS):
            return False
        run("SET lock_timeout = '1s'")
        run("VACUUM FULL wu_data_keys")
        if self._value(f"SELECT {_CAN_SWITCH_WAL}"):
            run("SELECT pg_switch_wal()")
            run("CHECKPOINT")
        return True

    def compact(self) -> None:
        """Does nothing, because TRUNCATE has already given each emptied table a new file."""

    def remains(self) -> list[str]:
        """Returns a sentence for each place where this server may keep a copy of a destroyed key."""
        (found,) = self._raw.execute(f"SELECT {', '.join(_RESIDUAL_COPY_WARNINGS)}").fetchall()
        return [sentence for sentence, holds in zip(_RESIDUAL_COPY_WARNINGS.values(), found, strict=True) if holds]

    def _value(self, sql: str) -> Any:
        return self._raw.execute(sql).fetchall()[0][0]


def as_outage(error: Exception, url: str) -> DatabaseUnavailable | None:
    """Returns the outage that a driver error stands for, or None if the statement itself was at fault."""
    if isinstance(error, psycopg.errors.DiskFull):
        return disk_full_error()
    transient = psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError
    if not isinstance(error, (*transient, psycopg.errors.InsufficientPrivilege)):
        return None
    # Keep only the first line, because later lines may quote a row.
    cause = str(error).partition("\n")[0].rstrip(".")
    return DatabaseUnavailable(
        "database_unavailable", f"The database {redacted_location(url)} cannot be used: {cause}."
    )


def _without_nul(values: dict[str, Any]) -> dict[str, Any]:
    """Replaces NUL characters, which an API caller may put in an id or a filter and which PostgreSQL refuses."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        return value.replace("\0", "\ufffd") if isinstance(value, str) else value

    return {name: cleaned(value) for name, value in values.items()}


@lru_cache(1024)
def _to_psycopg_sql(sql: str) -> str:
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql.replace("%", "%%"))
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", sql)
