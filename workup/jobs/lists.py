"""Pages of jobs and of work-ups. Each filter that is used alone has an index that ends in the list's order."""

from collections.abc import Mapping
from typing import Any

from workup.db import Transaction
from workup.jobs import records, views
from workup.types import Job, Page

# The columns that order each list, and their values at a cursor. A range of times is then a range of any index.
_ORDERS = {
    "wu_jobs": (("seq",), ":cursor"),
    "wu_workups": (("created", "seq"), "(SELECT created FROM wu_workups WHERE seq = :cursor), :cursor"),
}
_CONDITIONS = {
    "owner": "owner = :owner",
    "status": "status = :status",
    "stage": "stage = :stage",
    "release": "release_id = (SELECT id FROM wu_releases WHERE name = :release)",
    # These two find few rows. As subqueries, no other filter can draw the planner away from their indexes.
    "group": 'seq IN (SELECT seq FROM {table} WHERE "group" = :group)',
    # No character of an id sorts after "z".
    "id": "seq IN (SELECT seq FROM {table} WHERE id BETWEEN :id AND :id || 'z' AND id LIKE :id || '%')",
}


def page_of_ids(
    tx: Transaction,
    table: str,
    cursor: int | None,
    limit: int,
    filters: Mapping[str, Any],
    conditions: Mapping[str, str] | None = None,
    oldest_first: bool = False,
    source: str | None = None,
) -> tuple[list[str], int | None]:
    """With the next cursor. A filter that is None is not applied. `conditions` has those that are the table's own.

    `source` is the table with whatever those need joined to it.
    """
    columns, at_cursor = _ORDERS[table]
    beyond = f"({', '.join(columns)}) {'>' if oldest_first else '<'} ({at_cursor})"
    known = {**_CONDITIONS, **(conditions or {}), "cursor": beyond}
    given = {name: value for name, value in {**filters, "cursor": cursor}.items() if value is not None}
    where = " AND ".join(known[name].format(table=table) for name in given) or "TRUE"
    order = ", ".join(name if oldest_first else f"{name} DESC" for name in columns)
    sql = f"SELECT id, seq FROM {source or table} WHERE {where} ORDER BY {order} LIMIT :most"
    rows = tx.rows(sql, most=limit + 1, **given)
    return [row["id"] for row in rows[:limit]], rows[limit - 1]["seq"] if len(rows) > limit else None


def jobs(tx: Transaction, cursor: int | None, limit: int, **filters: str | None) -> Page[Job]:
    """Newest first, by `owner`, the start of an `id`, `status`, `stage`, `group` and `release`."""
    ids, cursor = page_of_ids(tx, "wu_jobs", cursor, limit, filters)
    return Page[Job](items=views.show(tx, records.get_many(tx, ids)), next_cursor=cursor)


def accepted(tx: Transaction, cursor: int | None, limit: int, stage: str | None) -> tuple[list[str], int | None]:
    """The signed and amended jobs that still stand, oldest first."""
    conditions = {"accepted": "in_dataset", "stage": "stage || '' = :stage"}
    return page_of_ids(tx, "wu_jobs", cursor, limit, {"accepted": True, "stage": stage}, conditions, oldest_first=True)


def group_jobs(tx: Transaction, owner: str | None, group: str) -> list[str]:
    """All of their ids, oldest first. No owner is everyone."""
    rows = tx.rows('SELECT id, owner FROM wu_jobs WHERE "group" = :group ORDER BY seq', group=group)
    return [row["id"] for row in rows if owner in (None, row["owner"])]
