"""Conditions and fan-out, through the routes."""

import pytest

from tests.api.routes.test_interviews import verifies
from tests.support.played import Played, stage_file
from tests.support.stored import holders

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
def played(store, monkeypatch):
    return Played(store, monkeypatch).install(first=stage_file(BRANCHING))


def fan_out(played, diagnoses=THREE, refer=False, **options):
    workup = played.submit(**options)
    played.work(workup["jobs"][0]["id"], diagnoses=diagnoses, refer=refer)
    return played.read(workup)


def steps(workup):
    return [(job["stage"], job["item"], job["status"]) for job in workup["jobs"][1:]]


@pytest.mark.parametrize("urgent, status", [(False, "succeeded"), (True, "needs_review")])
def test_one_job_for_each_diagnosis_is_merged_and_only_an_urgent_case_is_held(played, urgent, status):
    workup = fan_out(played)
    assert steps(workup) == [("test", each, "queued") for each in THREE]
    for job in reversed(workup["jobs"][1:]):
        played.work(job["id"], urgent=urgent and job["item"] == "embolism")
    now = played.run(workup)
    assert (now["status"], now["skipped"], now["jobs"][-1]["stage"]) == (status, ["refer"], "plan")
    assert [job["result"]["json"]["read"].split()[-1] for job in now["jobs"][1:4]] == [f'"{each}"' for each in THREE]
    assert not urgent or now["waiting_for"]["reasons"] == ["condition"]
    assert verifies(played, workup)
    replay = played.run(played.act("ward", "replay", workup))
    assert (replay["status"], steps(replay), replay["skipped"]) == ("succeeded", steps(now), ["refer"])


def test_amending_the_differential_runs_the_fan_out_and_the_conditions_again(played):
    played.run(workup := fan_out(played), urgent=False)
    now = played.act("ito", "amend", workup, stage="ddx", json={"diagnoses": ["angina-zq"], "refer": True})
    assert steps(now) == [("test", "angina-zq", "queued")]
    now = played.run(workup, urgent=False)
    assert ([job["stage"] for job in now["jobs"]], now["skipped"]) == (["ddx", "test", "refer", "plan"], [])
    assert verifies(played, workup)
    played.call("ward", "DELETE", f"workups/{workup['id']}")
    assert holders(played.site, "angina-zq") == holders(played.site, "embolism") == []


def test_amending_one_item_keeps_the_others_and_can_make_the_case_urgent(played):
    before = played.run(workup := fan_out(played), urgent=False)
    assert played.act("ito", "amend", workup, stage="test", json={"urgent": True})["code"] == "invalid_request"
    played.act("ito", "amend", workup, stage="test", index=1, json={"urgent": True})
    now = played.run(workup)
    assert [old["id"] == new["id"] for old, new in zip(before["jobs"], now["jobs"], strict=True)] == [1, 1, 0, 1, 0]
    assert (now["status"], steps(now)) == ("needs_review", steps(before))


def test_cancelling_in_the_middle_leaves_nothing_running_and_a_resume_completes_it(played):
    workup = fan_out(played)
    played.work(workup["jobs"][2]["id"], urgent=False)
    now = played.act("ward", "cancel", workup)
    assert [status for *_, status in steps(now)] == ["cancelled", "succeeded", "cancelled"]
    assert played.call("ada", "GET", "jobs?status=queued")["items"] == []
    assert steps(played.act("ward", "resume", workup)) == steps(workup)
    assert played.run(workup, urgent=False)["status"] == "succeeded" and verifies(played, workup)


def test_one_failed_item_fails_the_work_up_with_its_cause(played):
    workup = fan_out(played)
    played.work(workup["jobs"][2]["id"], fails=True)
    now = played.read(workup)
    assert (now["status"], now["error"]["code"]) == ("failed", "broken")
    assert [status for *_, status in steps(now)] == ["cancelled", "failed", "cancelled"]


@pytest.mark.parametrize("diagnoses, code", [("Secret", "expression_failed"), (["Secret"] * 65, "too_many_items")])
def test_a_list_that_cannot_be_used_fails_with_the_cause_until_it_is_amended(played, diagnoses, code):
    now = fan_out(played, diagnoses)
    assert (now["status"], now["error"]["code"]) == ("failed", code)
    assert "stages.test.for_each" in now["error"]["message"] and "Secret" not in now["error"]["message"]
    assert played.act("ward", "resume", now)["error"]["code"] == code
    played.act("ito", "amend", now, stage="ddx", json={"diagnoses": [], "refer": False})
    assert played.run(now)["skipped"] == ["test", "refer"]


def test_a_review_condition_that_fails_is_not_false(played):
    now = played.run(fan_out(played))
    assert (now["status"], now["error"]["code"]) == ("failed", "expression_failed")
    assert now["jobs"][-1]["result"] is None


def test_only_its_own_condition_skips_a_stage_that_asks_for_review(played):
    reviewed = BRANCHING.replace('when = "ddx.refer"', 'when = "ddx.refer"\nreview = "always"')
    dodging = BRANCHING.replace('when = "ddx.refer"', 'when = "false"')
    played.install(first=stage_file(reviewed), dodging=stage_file(dodging))
    assert played.run(fan_out(played, []))["status"] == "succeeded"
    assert played.run(fan_out(played, [], refer=True))["waiting_for"]["stage"] == "refer"
    assert played.submit(stages=["ddx", "test", "plan"])["code"] == "review_needed"
    assert played.run(fan_out(played, [], refer=True, release="dodging"))["status"] == "needs_review"


def test_erasing_one_item_erases_what_merged_it(played):
    now = played.run(workup := fan_out(played), urgent=False)
    played.call("ward", "DELETE", f"jobs/{now['jobs'][1]['id']}")
    assert [job["text_state"] for job in played.read(workup)["jobs"]] == ["kept", "erased", "kept", "kept", "erased"]
