"""Writes to the archive, within one transaction. Every write is safe to repeat."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import ModuleType
from typing import Any

from sqlalchemy import Connection, TableClause, bindparam, delete, literal, select, tuple_, update

from workup.archive import tables, texts
from workup.store import Database, Filed, Kind, keys

_PAGE = 500
# Those with a colon are copies of Redis's hashes, and may be long.
_is_fact = ~tables.facts.c.name.contains(":")


def read_facts(connection: Connection) -> dict[str, str]:
    return {row.name: row.value for row in connection.execute(select(tables.facts).where(_is_fact))}


def rows_of(connection: Connection, table: TableClause, *conditions: Any) -> Iterator[dict[str, Any]]:
    """All of them, a page at a time."""
    key = tuple_(*(table.c[name] for name in tables.key_of(table)))
    query = select(table).where(*conditions).order_by(*key.clauses).limit(_PAGE)
    page = connection.execute(query).mappings().all()
    while page:
        yield from map(dict, page)
        last = tuple_(*(literal(page[-1][name], table.c[name].type) for name in tables.key_of(table)))
        page = connection.execute(query.where(key > last)).mappings().all()


class Writer:
    def __init__(self, db: Database, connection: Connection, dialect: ModuleType) -> None:
        self._db, self.connection, self._dialect = db, connection, dialect

    def facts(self) -> dict[str, str]:
        return read_facts(self.connection)

    def set_facts(self, facts: Mapping[str, str]) -> None:
        self._put(tables.facts, [{"name": name, "value": value} for name, value in facts.items()])

    def hash_fields(self, key: str) -> set[str]:
        """Of the archive's copy of one of Redis's hashes."""
        names = self.connection.scalars(select(tables.facts.c.name).where(tables.facts.c.name.startswith(f"{key} ")))
        return {name.partition(" ")[2] for name in names}

    def hash(self, key: str) -> dict[str, str]:
        rows = self.connection.execute(select(tables.facts).where(tables.facts.c.name.startswith(f"{key} ")))
        return {name.partition(" ")[2]: value for name, value in rows}

    def add_to_hash(self, key: str, fields: Mapping[str, str]) -> None:
        self.set_facts({f"{key} {name}": value for name, value in fields.items()})

    def last(self, chain: str) -> tuple[int, str | None]:
        """The number and the line of its last entry."""
        table = tables.OF_CHAIN[chain]
        found = self.connection.execute(select(table).order_by(table.c.seq.desc()).limit(1)).first()
        return (found.seq, found.line) if found else (0, None)

    def extend(self, chain: str, lines: dict[int, str]) -> set[str]:
        """An erasure in the ledger takes its job's text along. Returns the jobs that the access record names."""
        self.insert(tables.OF_CHAIN[chain], [{"seq": seq, "line": line} for seq, line in lines.items()])
        entries = {seq: json.loads(line) for seq, line in lines.items()}
        if chain == keys.LEDGER:
            self.delete_texts([entry["job_id"] for entry in entries.values() if entry["kind"] == "erasure"])
            return set()
        named = {(job_id, seq) for seq, entry in entries.items() for job_id in entry.get("jobs", ())}
        self.insert(tables.reads, [{"job_id": job_id, "seq": seq} for job_id, seq in named])
        return {job_id for job_id, _ in named}

    def file(self, kind: Kind, items: list[Filed], statuses: Mapping[str, str] | None = None) -> None:
        """A work-up's record has no status of its own, so `statuses` gives it."""
        table, rows = tables.OF_KIND[kind], []
        for item in items:
            fields = item.fields
            row = {**fields, "seq": int(fields["seq"]), "record": json.dumps(fields), "copies": json.dumps(item.copies)}
            row |= {"status": statuses[fields["id"]]} if statuses else {}
            rows.append({name: row.get(name) for name in table.c.keys()})  # noqa: SIM118
        self._put(table, rows)
        self.delete_texts([item.fields["id"] for item in items if item.fields.get("erased")])
        # Text never changes once its job has ended, so that of a recalled job is here already.
        packed = [
            (row_id, item.expires, *texts.pack(self._db, row_id, parts))
            for item in items
            if not item.fields.get("recalled")
            for row_id, parts in texts.rows(item.fields["id"], item.text).items()
        ]
        self._put(
            tables.texts, [{"id": id_, "expires": expires, "encrypted": text} for id_, expires, text, _ in packed]
        )
        self._put(tables.job_keys, [{"id": row_id, "key": key} for row_id, *_, key in packed])

    def expire(self, now: int, most: int) -> int:
        query = select(tables.texts.c.id).where(tables.texts.c.expires <= now).limit(most)
        self.delete_texts(due := list(self.connection.scalars(query)))
        return len(due)

    def delete_texts(self, job_ids: list[str]) -> None:
        for table in (tables.job_keys, tables.texts) if job_ids else ():
            self.connection.execute(delete(table).where(table.c.id.in_([*job_ids, *map(texts.media_id, job_ids)])))

    def reencrypt(self, after: str, most: int) -> str | None:
        """Puts the next jobs' keys under the current text key. Returns the last id, or None at the end."""
        table = tables.job_keys
        rows = self.connection.execute(select(table).where(table.c.id > after).order_by(table.c.id).limit(most)).all()
        new = [
            {"job": job_id, "new": found} for job_id, key in rows if (found := texts.reencrypted(self._db, job_id, key))
        ]
        if new:
            self.connection.execute(
                update(table).where(table.c.id == bindparam("job")).values(key=bindparam("new")), new
            )
        return rows[-1].id if rows else None

    def clear(self) -> None:
        for table in tables.ALL:
            self.connection.execute(delete(table))

    def insert(self, table: TableClause, rows: Iterable[dict[str, Any]]) -> None:
        remaining = iter(rows)
        while some := list(islice(remaining, _PAGE)):
            self.connection.execute(table.insert(), some)

    def _put(self, table: TableClause, rows: list[dict[str, Any]]) -> None:
        if rows:
            statement, key = self._dialect.insert(table), tables.key_of(table)
            changes = {name: statement.excluded[name] for name in rows[0] if name not in key}
            self.connection.execute(statement.on_conflict_do_update(index_elements=key, set_=changes), rows)
