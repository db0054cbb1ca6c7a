"""Pages of jobs and of work-ups. Each filter has an index that ends in the list's order.

The index is chosen here. PostgreSQL would otherwise scan the whole table for a value that is common only in old rows,
and SQLite would choose at random between the indexes of two filters.
"""

from collections.abc import Mapping
from typing import Any

from workup.db import Transaction
from workup.jobs import records, views
from workup.types import Job, Page

# The columns that order each list, and their values at a cursor. Every index ends in these columns, so a filter on time
# is a range scan of any of them.
_ORDERS = {
    "wu_jobs": (("seq",), ":cursor"),
    "wu_workups": (("created", "seq"), "(SELECT created FROM wu_workups WHERE seq = :cursor), :cursor"),
}
# The filters that test for equality, with their columns.
_EQUALITY_COLUMNS = {
    **{"owner": "owner", "status": "status", "review_status": "status", "stage": "stage", "group": '"group"'},
    **{"release": "release_id", "signed_by": "signer", "delivery": "delivery_state"},
}
_CONDITIONS = {
    # No character of an id sorts after "z".
    "id": "seq IN (SELECT seq FROM {table} WHERE id BETWEEN :id AND :id || 'z' AND id LIKE :id || '%')",
    **{"signed": "signed", "accepted": "in_dataset", "since": "created >= :since", "until": "created < :until"},
}
# The filters that each index serves, most selective first.
_INDEXES = (
    *({"id"}, {"signed_by"}, {"group"}, {"accepted"}, {"delivery"}, {"owner", "signed"}, {"signed"}),
    *({"owner", "review_status"}, {"review_status"}, {"owner", "status"}, {"owner"}),
    *({"status"}, {"stage"}, {"release"}),
)
_WITH_SIGNERS = """
    wu_signers JOIN (SELECT seq, id, owner, status, "group", release_id, signed, delivery_state FROM wu_workups) w
    USING (seq)"""


def page_of_ids(
    tx: Transaction, table: str, cursor: int | None, limit: int, filters: Mapping[str, Any], oldest_first: bool = False
) -> tuple[list[str], int | None]:
    """Returns one page of ids and the next page's cursor. A filter whose value is None is not applied."""
    given = {name: value for name, value in filters.items() if value is not None}
    if "release" in given:
        given["release"] = tx.value("SELECT id FROM wu_releases WHERE name = :name", name=given["release"]) or 0
    (order, at_cursor), indexed = _ORDERS[table], _index_for(given)
    leading = [name for name in _EQUALITY_COLUMNS if name in indexed][:1]
    # Unlike `=`, `IN` keeps the column in the sort order, so the planner picks the index that begins with it.
    where = [f"{_EQUALITY_COLUMNS[name]} IN :{name}" for name in leading]
    for name, column in _EQUALITY_COLUMNS.items():
        if name in given and name not in leading:
            # A unary plus stops SQLite from using an index for that column.
            where.append(f"{'+' * (tx.db.is_sqlite and name not in indexed)}{column} = :{name}")
    where += [condition.format(table=table) for name, condition in _CONDITIONS.items() if name in given]
    if cursor is not None:
        where.append(f"({', '.join(order)}) {'>' if oldest_first else '<'} ({at_cursor})")
    columns = [*(_EQUALITY_COLUMNS[name] for name in leading), *order]
    sql = f"""
        SELECT id, seq FROM {_WITH_SIGNERS if "signed_by" in given else table} WHERE {" AND ".join(where) or "TRUE"}
        ORDER BY {", ".join(each if oldest_first else f"{each} DESC" for each in columns)} LIMIT :most"""
    rows = tx.rows(sql, **given | {name: [given[name]] for name in leading}, cursor=cursor, most=limit + 1)
    return [row["id"] for row in rows[:limit]], rows[limit - 1]["seq"] if len(rows) > limit else None


def _index_for(given: Mapping[str, Any]) -> set[str]:
    """Chooses the most selective index. Most rows have succeeded, so a filter on that status comes last."""
    usable = [each for each in _INDEXES if each <= given.keys()]
    if given.get("status") == "succeeded":
        usable.sort(key=lambda each: each == {"status"})
    return next(iter(usable), set())


def jobs(tx: Transaction, cursor: int | None, limit: int, **filters: str | None) -> Page[Job]:
    """Lists jobs, newest first. The filters are `owner`, `id` (a prefix), `status`, `stage`, `group` and `release`."""
    ids, cursor = page_of_ids(tx, "wu_jobs", cursor, limit, filters)
    return Page[Job](items=views.show(tx, records.get_many(tx, ids)), next_cursor=cursor)


def accepted_job_ids(
    tx: Transaction, cursor: int | None, limit: int, stage: str | None
) -> tuple[list[str], int | None]:
    """Lists the ids of signed and amended jobs that have not been replaced, rejected or erased, oldest first."""
    return page_of_ids(tx, "wu_jobs", cursor, limit, {"accepted": True, "stage": stage}, oldest_first=True)


def group_job_ids(tx: Transaction, owner: str | None, group: str) -> list[str]:
    """Returns the ids of a group's jobs, oldest first. If `owner` is None, every owner's jobs are included."""
    rows = tx.rows('SELECT id, owner FROM wu_jobs WHERE "group" = :group ORDER BY seq', group=group)
    return [row["id"] for row in rows if owner in (None, row["owner"])]
