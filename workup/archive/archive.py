"""Connects to the archive, brings its tables up to date, and reads from it."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from sqlalchemy import URL, Connection, bindparam, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from workup.archive import postgres, sqlite, tables, texts
from workup.archive.migrations import migrate
from workup.archive.writing import Writer, read_facts
from workup.errors import SetupError
from workup.store import ArchiveAway, Database, Filed, Kind, Unusable, new_id
from workup.system import Settings

_DIALECTS = {"sqlite": sqlite, "postgresql": postgres, "postgres": postgres}
_MOST_IDS = 500
_IDS: Any = bindparam("ids", expanding=True)
_jobs, _texts, _keys = tables.jobs.c, tables.texts.c, tables.job_keys.c
_FIND_JOBS = (
    select(_jobs.id, _jobs.record, _jobs.copies, _texts.expires, _texts.encrypted, _keys.key)
    .outerjoin(tables.texts, _texts.id == _jobs.id)
    .outerjoin(tables.job_keys, _keys.id == _jobs.id)
    .where(_jobs.id.in_(_IDS))
)
_FIND_TEXT = select(_texts.id, _texts.encrypted, _keys.key).where(_texts.id == _keys.id, _texts.id == bindparam("id"))
_FIND_WORKUPS = select(tables.workups.c.id, tables.workups.c.record).where(tables.workups.c.id.in_(_IDS))


def archive_url(settings: Settings) -> URL | None:
    """`WORKUP_DATABASE_URL`, else a file in the data folder if Redis is there too."""
    if not settings.database_url:
        return None if settings.redis_url else URL.create("sqlite", database=str(settings.archive_file.absolute()))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        url = URL.create("none")
    if url.get_backend_name() not in _DIALECTS or url.database in (None, "", ":memory:"):
        raise SetupError("WORKUP_DATABASE_URL must look like postgresql://user:password@host/name, or sqlite:///path.")
    return url


class SqlArchive:
    """Nothing connects until it is needed, so a process starts while the database is away."""

    def __init__(self, db: Database, url: URL) -> None:
        self._db = db
        self._dialect = _DIALECTS[url.get_backend_name()]
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._engine = self._dialect.engine(url, isolation_level="AUTOCOMMIT", pool_timeout=5, hide_parameters=True)
        self._id: str | None = None

    def close(self) -> None:
        self._engine.dispose()

    def open(self) -> dict[str, str]:
        """Makes or migrates the tables, and returns the archive's facts."""
        with self._transaction(self._dialect.BEGIN_WRITING) as connection:
            if not migrate(connection):
                raise Unusable(f"The archive {self.name} has a newer format. Upgrade Workup.")
            if "id" not in (facts := read_facts(connection)):
                Writer(self._db, connection, self._dialect).set_facts(facts := {"id": new_id()})
        self._id = facts["id"]
        return facts

    def require_this_stores(self) -> None:
        """In another, a job that is stored would be answered as unknown."""
        if (wanted := self._db.setup.archive) != self._id and wanted != self.open()["id"]:
            raise self.another_stores()

    def find(self, kind: Kind, ids: list[str], with_media: bool = False) -> dict[str, Filed]:
        found, remaining = {}, iter(ids)
        with self._reading() as connection:
            while some := list(islice(remaining, _MOST_IDS)):
                for row in connection.execute(_FIND_JOBS if kind == "job" else _FIND_WORKUPS, {"ids": some}).all():
                    found[row.id] = self._job(*row) if kind == "job" else Filed(json.loads(row.record))
            for job_id in [each for each in found if with_media and found[each].text]:
                for row in connection.execute(_FIND_TEXT, {"id": texts.media_id(job_id)}).all():
                    found[job_id].text |= texts.unpack(self._db, *row)
        return found

    def places(
        self, kind: Kind, cursor: int | None, most: int | None, oldest_first: bool, **facets: str | None
    ) -> dict[str, int]:
        columns = tables.OF_KIND[kind].c
        # A group is small, and any other filter could draw the planner away from its index.
        applied = ("owner", "group", "review") if facets.get("group") else facets
        conditions = [columns[name] == facets[name] for name in applied if facets.get(name) and name != "id"]
        if start := facets.get("id"):
            # The range lets the primary key's index be used. No character of an id sorts after "z".
            conditions += [columns.id.between(start, f"{start}z"), columns.id.startswith(start)]
        conditions += [] if cursor is None else [columns.seq > cursor if oldest_first else columns.seq < cursor]
        order = columns.seq if oldest_first else columns.seq.desc()
        query = select(columns.id, columns.seq).where(*conditions).order_by(order).limit(most)
        with self._reading() as connection:
            return {row.id: row.seq for row in connection.execute(query)}

    def lines(self, chain: str, first: int, last: int) -> Iterator[str]:
        columns = tables.OF_CHAIN[chain].c
        query = select(columns.line).where(columns.seq.between(first, last)).order_by(columns.seq)
        with self._reading() as connection:
            return iter(connection.scalars(query).all())

    def reads_of(self, job_id: str, after: int, most: int) -> list[int]:
        columns = tables.reads.c
        query = select(columns.seq).where(columns.job_id == job_id, columns.seq > after).order_by(columns.seq)
        with self._reading() as connection:
            return list(connection.scalars(query.limit(most)))

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """One writer at a time, among all processes. It is committed if the block ends without an error."""
        with self._transaction(self._dialect.BEGIN_WRITING) as connection:
            yield Writer(self._db, connection, self._dialect)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self._transaction(self._dialect.BEGIN_SNAPSHOT) as connection:
            # The snapshot is taken at the first read.
            read_facts(connection)
            yield connection

    def scrub(self) -> bool:
        """Clears deleted keys from the database's files. False if a long reader is in the way."""
        with self._reading() as connection:
            return bool(self._dialect.scrub(connection))

    def remains(self) -> list[str]:
        """Where a scrub cannot reach."""
        with self._connected() as connection:
            return list(self._dialect.remains(connection))

    def another_stores(self) -> Unusable:
        return Unusable(
            f"The archive {self.name} is not the one that this Redis's ended jobs went to. Correct "
            "WORKUP_DATABASE_URL, or run `workup restore`. To move an archive, back it up and restore it."
        )

    def _job(self, job_id: str, record: str, copies: str, expires: int | None, text: bytes, key: str | None) -> Filed:
        is_kept = key and (expires is None or expires > time.time() * 1000)
        parts = texts.unpack(self._db, job_id, text, key) if key and is_kept else {}
        return Filed(json.loads(record), parts, expires, json.loads(copies))

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        self.require_this_stores()
        with self._connected() as connection:
            yield connection

    @contextmanager
    def _transaction(self, opening: tuple[str, ...]) -> Iterator[Connection]:
        with self._connected() as connection:
            for statement in opening:
                connection.exec_driver_sql(statement)
            yield connection
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            # Only the lines after the first quote a row.
            cause = str(error.orig).partition("\n")[0] if isinstance(error, DBAPIError) else "it is too busy"
            raise ArchiveAway(f"The archive {self.name} cannot be used: {cause}.") from None
