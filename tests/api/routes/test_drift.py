"""Amendment and rejection rates, and the review queue's metrics."""

import pytest

from tests.support.simulated import DAY_MS, SimulatedSite, parse_stage_file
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
def simulated(store, monkeypatch):
    return SimulatedSite(store, monkeypatch).install(
        v1=parse_stage_file(STAGES), v2=parse_stage_file(f'{STAGES}title = "New"')
    )


def held(simulated, **options):
    return simulated.run(simulated.submit(**options), schema=SCHEMA, **WRITTEN)


def amend(simulated, workup, **changes):
    output = workup["jobs"][0]["result"]["json"] | changes
    assert "code" not in simulated.act("ito", "amend", workup, stage="hpi", json=output, seen=simulated.seen(workup))


def test_rates_are_by_the_week_of_the_output_and_by_release_and_field(simulated):
    # From a Friday to the last millisecond of its week.
    simulated.now += 3 * DAY_MS - simulated.now % DAY_MS - 1
    signed, twice, named, rejected, _waiting = (held(simulated) for _ in range(5))
    simulated.now += 1
    later = held(simulated, release="v2")
    simulated.sign(signed)
    amend(simulated, twice, meds=[], vitals={"pulse": 90})
    amend(simulated, twice, meds=["warfarin", "insulin"])
    amend(simulated, named, vitals={"pulse": 60, "Mrs Okafor": 1}, meds=[])
    amend(simulated, later, vitals={"pulse": 90})
    for each in rejected, later:
        simulated.act("ito", "reject", each, reason="Wrong patient.")
    simulated.call("ward", "DELETE", f"workups/{named['id']}")

    found = simulated.call("ito", "GET", "reviews/drift?weeks=3")
    assert found["weeks"] == ["2027-01-04", "2027-01-11", "2027-01-18"]
    keys = "week", "release", "stage", "reviewed", "correction_rate", "rejection_rate"
    assert [[row[key] for key in keys] for row in found["items"]] == [
        ["2027-01-11", "v1", "hpi", 4, 0.5, 0.25],
        ["2027-01-18", "v2", "hpi", 1, 1, 1],
    ]
    fields = [{place: each["correction_rate"] for place, each in row["fields"].items()} for row in found["items"]]
    assert fields == [{"/meds": 0.5, "/vitals": 0.25}, {"/vitals/pulse": 1}]
    assert len(simulated.call("ito", "GET", "reviews/drift?weeks=1")["items"]) == 1
    assert simulated.call("ito", "GET", "reviews/drift?weeks=105")["code"] == "invalid_request"


def test_the_queues_size_and_age_count_only_what_waits_for_a_reviewer(simulated):
    def queue():
        with simulated.db.read() as tx:
            return drift.review_queue(tx)

    assert queue() == (0, 0)
    first = held(simulated)
    simulated.now += 5_000
    held(simulated), held(simulated, who="ito", skip_review=True), simulated.submit()
    simulated.now += 1_000
    amend(simulated, first, meds=[])
    assert queue() == (2, 6)
    simulated.sign(first)
    assert queue() == (1, 1)
