"""Amendment and rejection rates, and the review queue's metrics."""

import pytest

from tests.support.played import DAY_MS, Played, stage_file
from workup.workflows import drift

STAGES = """
chain = ["hpi", "pe"]
[stages.hpi]
review = "always"
[stages.pe]
"""
SCHEMA = {"type": "object", "properties": {"meds": {"type": "array"}, "vitals": {"properties": {"pulse": {}}}}}
WRITTEN = {"meds": ["aspirin"], "vitals": {"pulse": 60}}


@pytest.fixture
def played(store, monkeypatch):
    return Played(store, monkeypatch).install(v1=stage_file(STAGES), v2=stage_file(f'{STAGES}title = "New"'))


def held(played, **options):
    return played.run(played.submit(**options), schema=SCHEMA, **WRITTEN)


def amend(played, workup, **changes):
    output = workup["jobs"][0]["result"]["json"] | changes
    assert "code" not in played.act("ito", "amend", workup, stage="hpi", json=output, seen=played.seen(workup))


def test_rates_are_by_the_week_of_the_output_and_by_release_and_field(played):
    # From a Friday to the last millisecond of its week.
    played.now += 3 * DAY_MS - played.now % DAY_MS - 1
    signed, twice, named, rejected, _waiting = (held(played) for _ in range(5))
    played.now += 1
    later = held(played, release="v2")
    played.sign(signed)
    amend(played, twice, meds=[], vitals={"pulse": 90})
    amend(played, twice, meds=["warfarin", "insulin"])
    amend(played, named, vitals={"pulse": 60, "Mrs Okafor": 1}, meds=[])
    amend(played, later, vitals={"pulse": 90})
    for each in rejected, later:
        played.act("ito", "reject", each, reason="Wrong patient.")
    played.call("ward", "DELETE", f"workups/{named['id']}")

    found = played.call("ito", "GET", "reviews/drift?weeks=3")
    assert found["weeks"] == ["2027-01-04", "2027-01-11", "2027-01-18"]
    keys = "week", "release", "stage", "reviewed", "correction_rate", "rejection_rate"
    assert [[row[key] for key in keys] for row in found["items"]] == [
        ["2027-01-11", "v1", "hpi", 4, 0.5, 0.25],
        ["2027-01-18", "v2", "hpi", 1, 1, 1],
    ]
    fields = [{place: each["correction_rate"] for place, each in row["fields"].items()} for row in found["items"]]
    assert fields == [{"/meds": 0.5, "/vitals": 0.25}, {"/vitals/pulse": 1}]
    assert len(played.call("ito", "GET", "reviews/drift?weeks=1")["items"]) == 1
    assert played.call("ito", "GET", "reviews/drift?weeks=105")["code"] == "invalid_request"


def test_the_queues_size_and_age_count_only_what_waits_for_a_reviewer(played):
    def queue():
        with played.db.read() as tx:
            return drift.review_queue(tx)

    assert queue() == (0, 0)
    first = held(played)
    played.now += 5_000
    held(played), held(played, who="ito", skip_review=True), played.submit()
    played.now += 1_000
    amend(played, first, meds=[])
    assert queue() == (2, 6)
    played.sign(first)
    assert queue() == (1, 1)
