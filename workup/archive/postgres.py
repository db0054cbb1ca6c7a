"""What is particular to PostgreSQL."""

from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine
from sqlalchemy.dialects.postgresql import insert

__all__ = ["insert"]

BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    # Redis forgets what this commits, and a process that stalls must not hold the lock for ever.
    "SET LOCAL synchronous_commit = on",
    "SET LOCAL idle_in_transaction_session_timeout = '5min'",
    "SET LOCAL lock_timeout = '15s'",
    "SELECT pg_advisory_xact_lock(hashtext('workup'))",
)
BEGIN_SNAPSHOT = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
_CONNECTION = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "client_encoding": "utf8",
    "application_name": "workup",
}
_MAY_CLEAR_THE_LOG = """(
    has_function_privilege('pg_switch_wal()', 'execute') AND (current_setting('is_superuser')::bool OR EXISTS (
        SELECT FROM pg_roles WHERE rolname = 'pg_checkpoint' AND pg_has_role(oid, 'usage'))))"""
_OLDER_SNAPSHOTS = """
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND backend_xmin IS NOT NULL AND backend_type = 'client backend' AND xact_start < now() - interval '0.2 s'"""
_WHAT_REMAINS = {
    f"NOT {_MAY_CLEAR_THE_LOG}": "PostgreSQL's write-ahead log keeps a copy until it is overwritten, since this user "
    "may not run CHECKPOINT and pg_switch_wal().",
    "current_setting('wal_recycle')::bool": "PostgreSQL's spare log files keep a copy until they are used again, "
    "since wal_recycle is on.",
    "current_setting('archive_mode') <> 'off' OR current_setting('wal_keep_size') <> '0'": "PostgreSQL archives or "
    "keeps its write-ahead log, which has a copy.",
    "EXISTS (SELECT FROM pg_stat_replication) OR EXISTS (SELECT FROM pg_replication_slots)": "PostgreSQL's replicas "
    "and replication slots may keep a copy in their logs.",
}


def engine(url: URL, **options: Any) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_CONNECTION, **url.query})
    return create_engine(url, pool_pre_ping=True, **options)


def scrub(connection: Connection) -> bool:
    """A plain VACUUM leaves a deleted row's bytes in its page. A full one keeps rows that an older snapshot sees."""
    run = connection.exec_driver_sql
    run("SELECT pg_sleep(0.2)")
    if run(_OLDER_SNAPSHOTS).scalar_one():
        return False
    run("SET lock_timeout = '1s'")
    try:
        run("VACUUM FULL workup_job_keys")
    finally:
        run("RESET lock_timeout")
    if run(f"SELECT {_MAY_CLEAR_THE_LOG}").scalar_one():
        run("SELECT pg_switch_wal()")
        run("CHECKPOINT")
    return True


def remains(connection: Connection) -> list[str]:
    found = connection.exec_driver_sql(f"SELECT {', '.join(_WHAT_REMAINS)}").one()
    return [sentence for sentence, holds in zip(_WHAT_REMAINS.values(), found, strict=True) if holds]
