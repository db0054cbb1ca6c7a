"""The archive's tables, as queries name them. `migrations/` makes them, with their keys and indexes."""

from typing import Any

from sqlalchemy import BigInteger, LargeBinary, TableClause, Text, TypeDecorator, column, table

from workup.store import Kind, keys


class Name(TypeDecorator[str]):
    """A caller may put a NUL in an id or a filter, and PostgreSQL refuses one."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and value.replace("\0", "\ufffd")


def _table(name: str, /, **types: Any) -> TableClause:
    return table(f"workup_{name}", *(column(each, kind) for each, kind in types.items()))


# `record` is the JSON of Redis's hash. The other columns repeat parts of it, for the lists.
_LISTED = {"id": Name, "seq": BigInteger, "owner": Name, "status": Name, "group": Name, "release": Name, "record": Text}
jobs = _table("jobs", **_LISTED, review=Name, stage=Name, copies=Text)
workups = _table("workups", **_LISTED, review=Name)

# Each job's text is encrypted under a key of its own, which the text key encrypts. So an erasure has only the small
# table of those keys to clear from the database's files, and a rotation only that table to write again.
texts = _table("texts", id=Name, expires=BigInteger, encrypted=LargeBinary)
job_keys = _table("job_keys", id=Name, key=Text)

ledger = _table("ledger", seq=BigInteger, line=Text)
access = _table("access", seq=BigInteger, line=Text)
reads = _table("reads", job_id=Name, seq=BigInteger)
# The archive's id, and what an emptied Redis needs to go on from it.
facts = _table("facts", name=Text, value=Text)

OF_KIND: dict[Kind, TableClause] = {"job": jobs, "workup": workups}
OF_CHAIN = {keys.LEDGER: ledger, keys.ACCESS: access}
ALL = (jobs, workups, texts, job_keys, ledger, access, reads, facts)


def key_of(named: TableClause) -> list[str]:
    """Its primary key, which is its first column unless it is `reads`."""
    return list(named.c.keys())[: 2 if named is reads else 1]
