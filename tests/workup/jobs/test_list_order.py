"""Pages of work-ups follow their times of submission, and each filter finds its rows through an index."""

import pytest

from workup.db import Transaction, to_datetime
from workup.jobs import lists
from workup.workflows import history, records, views

# The clock was set back before the fourth.
TIMES = [1_000, 2_000, 5_000, 3_000, 3_000, 4_000]


@pytest.fixture
def filled(store):
    with store.db.write() as tx:
        for place, created in enumerate(TIMES):
            columns = {"owner": "ward", "status": "cancelled", "chain_stages": [], "stages": []}
            tx.append("wu_workups", id=str(place), created=created, **columns)
            for signer in ("ito", "ito", "roy")[: place % 3 * 2]:
                history.append(tx, records.get(tx, str(place)), "signature", signer, seen={})
    return store


def listed_ids(site, **filters):
    found, cursor = "", None
    while True:
        page = site.query(views.page, cursor, 1, **filters)
        found += "".join(each.id for each in page.items)
        if (cursor := page.next_cursor) is None:
            return found


def test_pages_are_newest_first_by_time_with_any_filter(filled):
    assert listed_ids(filled) == listed_ids(filled, owner="ward") == "254310"
    assert listed_ids(filled, since=to_datetime(2_000), until=to_datetime(5_000)) == "5431"
    assert (listed_ids(filled, signed_by="ito"), listed_ids(filled, signed_by="roy")) == ("2541", "25")
    assert listed_ids(filled, signed_by="ito", until=to_datetime(4_000), owner="ward") == "41"


@pytest.mark.parametrize("owner", [None, "ward"])
def test_no_filter_makes_sqlite_scan_a_table_or_sort(site, monkeypatch, owner):
    """SQLite's plans do not depend on the rows. PostgreSQL's do, so benchmarks/storage.py measures those."""
    plans, rows = [], Transaction.rows

    def explained(tx, sql, /, **values):
        if "LIMIT :most" in sql:
            plans.append([step["detail"] for step in rows(tx, f"EXPLAIN QUERY PLAN {sql}", **values)])
        return rows(tx, sql, **values)

    site.prepare()
    monkeypatch.setattr(Transaction, "rows", explained)
    for both in ({"status": "failed"}, {"group": "visit"}, {"release": "initial"}):
        for page in (lists.jobs, views.page):
            site.query(page, 9, 1, owner=owner, **both)
    site.query(lists.jobs, 9, 1, owner=owner, stage="pe")
    for own in ({"review": "needed"}, {"review": "signed"}, {"signed_by": "ito"}, {"until": to_datetime(1)}):
        site.query(views.page, 9, 1, owner=owner, **own)
    assert len(plans) == 11
    assert not [step for plan in plans for step in plan if step.startswith(("SCAN wu_", "USE TEMP"))]
