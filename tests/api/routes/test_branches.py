"""Conditions and fan-out, through the routes."""

import pytest

from tests.api.routes.test_interviews import verifies
from tests.support.simulated import SimulatedSite, parse_stage_file
from tests.support.stored import locations_of

BRANCHING = """
chain = ["ddx", "test", "refer", "plan"]
[stages.ddx]
[stages.test]
for_each = "ddx.diagnoses"
template = "{{ item }}"
[stages.refer]
when = "ddx.refer"
[stages.plan]
review = { when = "test | selectattr('urgent')" }
"""
THREE = ["asthma", "embolism", "reflux"]


@pytest.fixture
def simulated(store, monkeypatch):
    return SimulatedSite(store, monkeypatch).install(first=parse_stage_file(BRANCHING))


def fan_out(simulated, diagnoses=THREE, refer=False, **options):
    workup = simulated.submit(**options)
    simulated.work(workup["jobs"][0]["id"], diagnoses=diagnoses, refer=refer)
    return simulated.read(workup)


def steps(workup):
    return [(job["stage"], job["item"], job["status"]) for job in workup["jobs"][1:]]


@pytest.mark.parametrize("urgent, status", [(False, "succeeded"), (True, "needs_review")])
def test_one_job_for_each_diagnosis_is_merged_and_only_an_urgent_case_is_held(simulated, urgent, status):
    workup = fan_out(simulated)
    assert steps(workup) == [("test", each, "queued") for each in THREE]
    for job in reversed(workup["jobs"][1:]):
        simulated.work(job["id"], urgent=urgent and job["item"] == "embolism")
    now = simulated.run(workup)
    assert (now["status"], now["skipped"], now["jobs"][-1]["stage"]) == (status, ["refer"], "plan")
    assert [job["result"]["json"]["read"].split()[-1] for job in now["jobs"][1:4]] == [f'"{each}"' for each in THREE]
    assert not urgent or now["waiting_for"]["reasons"] == ["condition"]
    assert verifies(simulated, workup)
    replay = simulated.run(simulated.act("ward", "replay", workup))
    assert (replay["status"], steps(replay), replay["skipped"]) == ("succeeded", steps(now), ["refer"])


def test_amending_the_differential_runs_the_fan_out_and_the_conditions_again(simulated):
    simulated.run(workup := fan_out(simulated), urgent=False)
    now = simulated.act("ito", "amend", workup, stage="ddx", json={"diagnoses": ["angina-zq"], "refer": True})
    assert steps(now) == [("test", "angina-zq", "queued")]
    now = simulated.run(workup, urgent=False)
    assert ([job["stage"] for job in now["jobs"]], now["skipped"]) == (["ddx", "test", "refer", "plan"], [])
    assert verifies(simulated, workup)
    simulated.call("ward", "DELETE", f"workups/{workup['id']}")
    assert locations_of(simulated.site, "angina-zq") == locations_of(simulated.site, "embolism") == []


def test_amending_one_item_keeps_the_others_and_can_make_the_case_urgent(simulated):
    before = simulated.run(workup := fan_out(simulated), urgent=False)
    assert simulated.act("ito", "amend", workup, stage="test", json={"urgent": True})["code"] == "invalid_request"
    simulated.act("ito", "amend", workup, stage="test", index=1, json={"urgent": True})
    now = simulated.run(workup)
    assert [old["id"] == new["id"] for old, new in zip(before["jobs"], now["jobs"], strict=True)] == [1, 1, 0, 1, 0]
    assert (now["status"], steps(now)) == ("needs_review", steps(before))


def test_cancelling_in_the_middle_leaves_nothing_running_and_a_resume_completes_it(simulated):
    workup = fan_out(simulated)
    simulated.work(workup["jobs"][2]["id"], urgent=False)
    now = simulated.act("ward", "cancel", workup)
    assert [status for *_, status in steps(now)] == ["cancelled", "succeeded", "cancelled"]
    assert simulated.call("ada", "GET", "jobs?status=queued")["items"] == []
    assert steps(simulated.act("ward", "resume", workup)) == steps(workup)
    assert simulated.run(workup, urgent=False)["status"] == "succeeded" and verifies(simulated, workup)


def test_one_failed_item_fails_the_work_up_with_its_cause(simulated):
    workup = fan_out(simulated)
    simulated.work(workup["jobs"][2]["id"], fails=True)
    now = simulated.read(workup)
    assert (now["status"], now["error"]["code"]) == ("failed", "broken")
    assert [status for *_, status in steps(now)] == ["cancelled", "failed", "cancelled"]


@pytest.mark.parametrize("diagnoses, code", [("Secret", "expression_failed"), (["Secret"] * 65, "too_many_items")])
def test_a_list_that_cannot_be_used_fails_with_the_cause_until_it_is_amended(simulated, diagnoses, code):
    now = fan_out(simulated, diagnoses)
    assert (now["status"], now["error"]["code"]) == ("failed", code)
    assert "stages.test.for_each" in now["error"]["message"] and "Secret" not in now["error"]["message"]
    assert simulated.act("ward", "resume", now)["error"]["code"] == code
    simulated.act("ito", "amend", now, stage="ddx", json={"diagnoses": [], "refer": False})
    assert simulated.run(now)["skipped"] == ["test", "refer"]


def test_a_review_condition_that_fails_is_not_false(simulated):
    now = simulated.run(fan_out(simulated))
    assert (now["status"], now["error"]["code"]) == ("failed", "expression_failed")
    assert now["jobs"][-1]["result"] is None


def test_only_its_own_condition_skips_a_stage_that_asks_for_review(simulated):
    reviewed = BRANCHING.replace('when = "ddx.refer"', 'when = "ddx.refer"\nreview = "always"')
    dodging = BRANCHING.replace('when = "ddx.refer"', 'when = "false"')
    simulated.install(first=parse_stage_file(reviewed), dodging=parse_stage_file(dodging))
    assert simulated.run(fan_out(simulated, []))["status"] == "succeeded"
    assert simulated.run(fan_out(simulated, [], refer=True))["waiting_for"]["stage"] == "refer"
    assert simulated.submit(stages=["ddx", "test", "plan"])["code"] == "review_needed"
    assert simulated.run(fan_out(simulated, [], refer=True, release="dodging"))["status"] == "needs_review"


def test_erasing_one_item_erases_what_merged_it(simulated):
    now = simulated.run(workup := fan_out(simulated), urgent=False)
    simulated.call("ward", "DELETE", f"jobs/{now['jobs'][1]['id']}")
    assert [job["text_state"] for job in simulated.read(workup)["jobs"]] == ["kept", "erased", "kept", "kept", "erased"]
