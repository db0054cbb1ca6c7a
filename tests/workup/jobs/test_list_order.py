"""Pages of work-ups follow their times of submission."""

import pytest

from workup.db import moment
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


def listed(site, **filters):
    found, cursor = "", None
    while True:
        page = site.query(views.page, cursor, 1, **filters)
        found += "".join(each.id for each in page.items)
        if (cursor := page.next_cursor) is None:
            return found


def test_pages_are_newest_first_by_time_with_any_filter(filled):
    assert listed(filled) == listed(filled, owner="ward") == "254310"
    assert listed(filled, since=moment(2_000), until=moment(5_000)) == "5431"
    assert (listed(filled, signed_by="ito"), listed(filled, signed_by="roy")) == ("2541", "25")
    assert listed(filled, signed_by="ito", until=moment(4_000), owner="ward") == "41"
