"""Who read a work-up or a group: one row for each person and occasion."""

import pytest

from tests.support.simulated import SimulatedSite, definition
from workup.audit import access

MINUTE_MS = 60_000


@pytest.fixture
def simulated(store, monkeypatch):
    monkeypatch.setattr(access, "REPEAT_SECONDS", 0)
    return SimulatedSite(store, monkeypatch).install(one=definition("ab", b='"always"'))


def rows(simulated, query, *, without="ada"):
    """The tests' own reads are the admin's."""
    found = simulated.call("eve", "GET", f"access?{query}")["items"]
    return [(each["name"], each["action"], each["workups"]) for each in found if each["reader"] != without]


def test_views_downloads_amendments_and_reruns(simulated):
    workup, other = (simulated.run(simulated.submit(group=group)) for group in ("visit-1", "visit-2"))
    path, job, own = f"workups/{workup['id']}", workup["jobs"][0]["id"], [workup["id"]]
    simulated.call("ward", "GET", f"workups/{other['id']}")
    for each in (path, f"{path}/request", f"jobs/{job}/input", path):
        simulated.now += 30 * MINUTE_MS - 1
        simulated.call("ito", "GET", each)
    for _ in range(2):
        simulated.call("ito", "GET", f"jobs/{job}/evidence")
    simulated.now += 30 * MINUTE_MS
    simulated.call("ito", "GET", path)
    expected = [("ito", action, own) for action in ("view", "download", "download", "view")]
    assert rows(simulated, "group=visit-1") == rows(simulated, f"workup={workup['id']}") == expected

    amended = simulated.act("ada", "amend", workup, stage="a", json={"read": "Corrected."})["jobs"][0]["id"]
    simulated.call("roy", "GET", f"jobs/{amended}")
    again = simulated.run(simulated.act("ada", "rerun", workup, group="elsewhere"))
    simulated.now += 30 * MINUTE_MS
    simulated.call("roy", "GET", f"jobs/{again['jobs'][1]['id']}")
    expected += [("roy", "view", own), ("roy", "view", [again["id"]])]
    simulated.call("ada", "DELETE", path)
    entries = simulated.call("eve", "GET", "access/head")["count"]
    assert rows(simulated, "group=visit-1") == rows(simulated, f"workup={workup['id']}") == expected
    assert simulated.call("eve", "GET", "access/head")["count"] == entries

    whole, paged, cursor = simulated.call("eve", "GET", "access?group=visit-1")["items"], [], 0
    while cursor is not None:
        page = simulated.call("eve", "GET", f"access?group=visit-1&limit=2&cursor={cursor}")
        paged, cursor = paged + page["items"], page["next_cursor"]
    assert paged == whole
    codes = [
        simulated.call("eve", "GET", f"access?{each}")["code"]
        for each in ("group=x", "workup=x", "job=x", "group=x&job=y")
    ]
    assert codes == ["not_found"] * 3 + ["invalid_request"]


def test_a_failed_jobs_error_is_a_read_and_an_earlier_versions_entries_are_not_overstated(simulated):
    workup = simulated.run(simulated.submit(), fails=True)
    job, own = workup["jobs"][0]["id"], [workup["id"]]
    assert simulated.call("ward", "GET", f"jobs/{job}")["error"]["message"] == "It broke."
    with simulated.db.write() as tx:
        for via in ("GET /v1/jobs/<job_id>/evidence", "GET /v1/dataset", "GET /v1/jobs"):
            access.append(tx, "read", reader="old", via=via, jobs=[job])
    earlier = [("old", action, own) for action in ("unknown", "download", "view")]
    assert rows(simulated, f"workup={workup['id']}") == [("ward", "view", own), *earlier]
