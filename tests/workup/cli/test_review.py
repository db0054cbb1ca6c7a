"""The commands on work-ups that reviewers hold, amend, sign and reject."""

import json
import re
import uuid
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.clinic import CASE, CORRECTED, submit_and_wait
from tests.support.proxy import intercepting_proxy, pass_through
from workup import RerunRequest, WorkupError, WorkupRequest

OUTPUT = Path("out/biomistral_pred_a.jsonl")


@pytest.fixture
def workup(clinic, offline, monkeypatch):
    """The command, with the ward's key unless `key` names another."""
    monkeypatch.setenv("WORKUP_URL", clinic.url)

    def run(*arguments, key="ward"):
        monkeypatch.setenv("WORKUP_API_KEY", f"{key}-key")
        return offline(*arguments)

    return run


@pytest.fixture
def group():
    return uuid.uuid4().hex


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_run_stops_for_review_and_goes_on_under_the_same_id(workup, clinic):
    Path("case.txt").write_text(CASE)
    ran = workup("run", "case.txt", "--stages", "hpi,pe")
    held = clinic.ito.workup(ran.err.split()[1])
    assert ran.code == 1 and f"Work-up {held.id}: needs_review." in ran.out and "--resume" not in ran.out
    assert "UNSIGNED" in ran.out and "After hpi it waits for a reviewer (always)" in ran.out
    assert "Still to run: pe." in ran.out and "[1/2]" in ran.err
    assert "waits for review" in workup("run", "--resume", held.id).err

    assert "is cancelled" in workup("jobs", "cancel", held.id).out
    assert ": needs_review." in workup("run", "--resume", held.id).out
    clinic.ito.wait(clinic.ito.sign(held))
    resumed = workup("run", "--resume", held.id)
    assert resumed.code == 0 and f"Work-up {held.id}: succeeded." in resumed.out
    assert resumed.out.count("output_sha256") == 4 and "UNSIGNED" not in resumed.out


def test_show_has_the_history_and_a_rejection(workup, clinic):
    held = submit_and_wait(clinic, stages=["hpi"])
    signed = clinic.ito.sign(clinic.ito.amend(held, "hpi", CORRECTED, "Misheard."))
    clinic.roy.reject(signed, "Wrong\npatient.\x1b[2J")
    shown = workup("jobs", "show", held.id).out
    events = shown.partition("DETAILS\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split()[2:4] for line in events if " hold " not in line] == [
        ["submission", "ward"],
        ["amendment", "ito"],
        ["signature", "ito"],
        ["rejection", "roy"],
    ]
    assert f'replaced {held.jobs[0].id}, "Misheard."' in shown and f"Work-up {held.id}: rejected." in shown
    assert "roy rejected it at" in shown and r"UTC: Wrong patient.\x1b[2J" in shown
    replaced = workup("jobs", "show", held.jobs[0].id).out
    assert "SUPERSEDED" in replaced and f"workup jobs show {held.id}" in replaced
    assert "had already been rejected" in workup("jobs", "cancel", held.id).out
    assert "has rejected" in workup("run", "--resume", held.id).err
    workup("jobs", "erase", held.id)
    erased = workup("jobs", "show", held.id).out
    assert "Wrong" not in erased and "Misheard" not in erased and "roy rejected it" in erased


def test_workups_are_listed_by_review_signer_owner_and_time(workup, clinic, group):
    first, second, signed, rejected = (submit_and_wait(clinic, stages=["hpi"], group=group) for _ in range(4))
    clinic.roy.sign(signed)
    clinic.ito.reject(rejected, "Wrong patient.")

    def listed(*options):
        return [each["id"] for each in json.loads(workup("jobs", "--group", group, "--json", *options, key="ito").out)]

    assert listed("--review", "needed") == listed("--status", "needs_review")[::-1] == [first.id, second.id]
    assert listed("--review", "signed") == listed("--signed-by", "roy") == [signed.id]
    assert listed("--status", "rejected") == [rejected.id]
    assert listed("--signed-by", "ito") == listed("--owner", "lab") == []
    assert listed("--since", second.created_at.isoformat(), "--until", signed.created_at.isoformat()) == [second.id]
    assert len(listed("--until", (rejected.created_at + timedelta(days=1)).date())) == 4
    table = workup("jobs", "--workups", "--group", group).out
    assert "needs_review (hpi)" in table and "succeeded (signed)" in table
    assert "is for jobs" in workup("jobs", "--review", "needed", "--stage", "hpi").err
    assert "is for jobs" in workup("jobs", "--workups", "--status", "waiting").err
    bad = workup("jobs", "--since", "yesterday")
    assert bad.code == 2 and "such as 2026-03-01" in bad.err


def test_evidence_with_a_rejection_verifies_and_replays(workup, clinic):
    held = submit_and_wait(clinic, stages=["hpi"])
    clinic.roy.reject(clinic.ito.sign(held), "Wrong patient.")
    assert "1 job, 1 signature and 1 rejection" in workup("evidence", held.id, "proof.json").err
    workup("ledger", "export", "ledger.jsonl", key="ada")
    verified = workup("ledger", "verify", "ledger.jsonl", "--evidence", "proof.json")
    assert verified.code == 0 and "roy rejected hpi" in verified.out
    replayed = workup("replay", "proof.json")
    assert replayed.code == 0 and "hpi: identical" in replayed.out
    assert f"roy rejected the work-up {held.id}" in replayed.err


def test_the_dataset_leaves_out_rejected_work(workup, clinic):
    kept, rejected = (clinic.ito.sign(submit_and_wait(clinic, stages=["hpi"])) for _ in range(2))
    clinic.roy.reject(rejected, "Wrong patient.")
    assert workup("dataset", "examples.jsonl", key="ito").code == 0
    jobs = {each["job_id"] for each in json_lines("examples.jsonl")}
    assert kept.jobs[0].id in jobs and rejected.jobs[0].id not in jobs


def test_a_resumed_batch_keeps_its_workups_and_scores_only_what_the_model_wrote_and_may_be_used(workup, clinic, group):
    Path("a.jsonl").write_text("".join(json.dumps({"case": f"{CASE} Bed {bed}."}) + "\n" for bed in range(5)))
    batch = ("batch", "a.jsonl", "--out", "out", "--workup", "--stages", "hpi,pe", "--group", group)
    workup(*batch)
    ids = [row["workup_id"] for row in json_lines(OUTPUT)]
    assert {row["error"] for row in json_lines(OUTPUT)} == {"held_for_review: It waits for a reviewer. (stage hpi)"}

    # As if it had been killed with every row on the server.
    OUTPUT.unlink()
    state = Path(f"out/.workup-batch/{OUTPUT.name}.state")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"summary": None}))
    _, signed, amended, rejected, withdrawn = map(clinic.ito.workup, ids)
    clinic.ito.sign(signed)
    clinic.ito.sign(clinic.ito.amend(amended, "hpi", CORRECTED))
    clinic.ito.reject(rejected, "Wrong patient.")
    clinic.ward.cancel(withdrawn)
    resumed, rows = workup(*batch), json_lines(OUTPUT)
    assert resumed.code == 1 and "Wrong patient" not in resumed.err
    assert [row["workup_id"] for row in rows] == ids
    codes = [row["error"] and row["error"].partition(":")[0] for row in rows]
    assert codes == ["held_for_review", None, "amended", "rejected", "cancelled"]
    assert [row["model_output"] is not None for row in rows] == [False, True, False, False, False]


def test_a_batch_cannot_leave_out_a_reviewed_stage(workup):
    Path("a.jsonl").write_text(json.dumps({"case": CASE}))
    ran = workup("batch", "a.jsonl", "--out", "out", "--workup", "--stages", "pe")
    assert ran.code == 1 and "review" in ran.err and not OUTPUT.exists()


def test_a_comparison_makes_trial_runs_of_the_keys_own_work_that_is_neither_rejected_nor_a_trial(workup, clinic):
    asked = WorkupRequest(case=CASE, stages=["hpi"])
    older, newer, rejected = (clinic.ito.wait(clinic.ito.submit(asked)) for _ in range(3))
    submit_and_wait(clinic, stages=["hpi"])
    clinic.ito.reject(rejected, "Wrong patient.")
    clinic.ito.wait(clinic.ito.rerun(older, RerunRequest(stages=["hpi"], skip_review=True)))
    compare = ("compare", "initial", "initial", "--past", 2, "--stages", "hpi,pe", "--out", "out", "--backlog", 1)
    assert "Only a reviewer" in workup(*compare).err

    def reject_the_next(request, response):
        if request.method == "POST":
            clinic.ito.reject(older, "Wrong patient.")
        return pass_through(response)

    with intercepting_proxy(clinic.url, reject_the_next) as url:
        assert workup(*compare, "--overwrite", "--url", url, key="ito").code == 1
    pairs = json_lines("out/comparison.jsonl")
    assert [(pair["original"], pair["verdict"]) for pair in pairs] == [(newer.id, "same"), (older.id, "left_out")]
    trial = clinic.ito.workup(pairs[0]["a"]["workup_id"])
    assert (trial.status, len(trial.jobs)) == ("succeeded", 2)
    assert "It is a trial run" in workup("jobs", "show", trial.id, key="ito").out
    with pytest.raises(WorkupError) as refusal:
        clinic.ito.sign(trial)
    assert refusal.value.code == "not_reviewable"


def test_a_batch_that_skips_review_scores_each_field_and_leaves_the_queue_alone(workup, clinic, group):
    Path("a.jsonl").write_text(json.dumps({"case": CASE, "response": CORRECTED}))
    batch = ("batch", "a.jsonl", "--out", "out", "--workup", "--stages", "hpi,pe", "--group", group, "--skip-review")
    batch += ("--answer-field", "hpi.findings", "--answer-field", "hpi.code", "--json")
    assert "Only a reviewer" in workup(*batch, "--confidence").err
    for max_error, needed in (0.05, 121), (0.1, 59):
        ran = workup(*batch, "--max-error", max_error, key="ito")
        fields = json.loads(ran.out)["files"][0]["fields"]
        assert ran.code == 0 and list(fields) == ["/hpi/findings", "/hpi/code"]
        assert fields["/hpi/code"]["threshold"]["cases_needed"] == needed
    assert "skipped, since" in ran.err
    (row,) = json_lines(OUTPUT)
    assert row["omitted"] == {"/hpi/findings": CORRECTED["findings"]} and fields["/hpi/findings"]["recall"] == 0
    assert [each.review.state for each in clinic.ito.workups(group=group)] == ["skipped"]


def test_drift_is_shown_by_field_and_the_queue_is_in_the_metrics(workup, clinic):
    clinic.ito.amend(submit_and_wait(clinic, stages=["hpi"]), "hpi", CORRECTED)
    assert re.search(r"initial +hpi .*/findings \d+%", workup("drift", key="ito").out)
    waiting = len(list(clinic.ito.workups(review="needed")))
    assert waiting and f"workup_review_queue_depth {waiting}.0" in clinic.http.get("/metrics").text
