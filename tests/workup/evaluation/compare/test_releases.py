"""`compare`, `batch` and `run` on a server that has releases. They share a file so that the server starts only once."""

import csv
import json
import signal
import stat
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.support.proxy import intercepting_proxy, pass_through
from tests.support.release_site import WARD, add_release
from tests.support.site import WORKUP, wait_until
from workup import WorkupRequest

COMPLAINTS = ["Chest pain", "A cough", "Fever", "Pain in the left leg", "No fever, but a cough"]
OUT = ("--out", "out")
BATCH_OUTPUT = "out/biomistral_pred_a.jsonl"


def write(rows):
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def cases(count):
    return [{"case": f"{COMPLAINTS[number % 5]} for {number + 2} days."} for number in range(count)]


def read(path="out/comparison.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def summary():
    return json.loads(Path("out/summary.json").read_text())


def test_a_release_compared_with_itself_shows_no_change(workup, client):
    write(cases(4))
    ran = workup("compare", "one", "one", "a.jsonl", *OUT)
    assert ran.code == 0 and "0 of 4 cases changed" in ran.out
    pairs, figures = read(), summary()
    assert [pair["line"] for pair in pairs if pair["verdict"] == "same" and not pair["a"]["error"]] == [1, 2, 3, 4]
    assert len({pair[side]["workup_id"] for pair in pairs for side in "ab"}) == 8
    assert len({json.dumps(pair["a"]["outputs"]) for pair in pairs}) > 1
    assert figures["a"]["generated_tokens"] == figures["b"]["generated_tokens"] > 0
    assert {job.priority for job in client.workup(pairs[0]["b"]["workup_id"]).jobs} == {"low"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").glob("[a-z]*")} == {0o600}


def test_with_one_adapter_swapped_only_that_stage_and_later_ones_change(workup, client):
    write(cases(2))
    ran = workup("compare", "one", "two", "a.jsonl", *OUT, "--json")
    pairs, figures = read(), json.loads(ran.out)
    assert ran.code == 0 and figures == summary()
    assert [figures["stages"][stage]["changed"] for stage in ("hpi", "pe", "ddx")] == [0, 0, 2]
    assert figures["stages"]["ddx"]["fields"] == {"/differential/*": 2}
    a, b = (client.workup(pairs[0][side]["workup_id"]) for side in "ab")
    assert (a.release, b.release) == ("one", "two")
    first = {side: each.jobs[2].result.json["differential"][0] for side, each in zip("ab", (a, b), strict=True)}
    assert pairs[0]["changes"][0] == {"stage": "ddx", "pointer": "/differential/0", "field": "/differential/*", **first}
    with Path("out/changes.csv").open(encoding="utf-8-sig", newline="") as file:
        assert len(list(csv.DictReader(file))) == sum(len(pair["changes"]) for pair in pairs)

    # Use the outputs of `one` as the right answers.
    write(
        [
            row | {"response": pair["a"]["outputs"]["ddx"]["differential"][0]}
            for row, pair in zip(cases(2), pairs, strict=True)
        ]
    )
    scored = ("a.jsonl", *OUT, "--stages", "hpi,pe,ddx", "--answer-field", "ddx.differential", "--fail-if-worse")
    assert "other cases" in workup("compare", "one", "two", *scored).err
    worse = workup("compare", "one", "two", *scored, "--overwrite")
    accuracy = summary()["scores"]["accuracy"]
    assert worse.code == 1 and "two is worse than one. Its accuracy is lower by 1.000." in worse.out
    assert (accuracy["a"], accuracy["b"], accuracy["b_worse"], accuracy["interval"][0]) == (1, 0, 2, -1)
    again = workup("compare", "one", "two", *scored, "--margin", 1)
    assert again.code == 0 and "nothing is run" in again.err
    assert "other releases or options" in workup("compare", "two", "one", *scored).err
    assert workup("compare", "two", "one", *scored, "--overwrite").code == 0


def test_failures_and_refusals_count_against_their_release_and_a_bad_row_against_neither(workup):
    write([*cases(1), {"case": "Fever.", "input_pe": "A rash."}, None])
    ran = workup("compare", "one", "broken", "a.jsonl", *OUT)
    figures = summary()
    assert ran.code == 1 and "Not compared: line 3: invalid_request: not a JSON object" in ran.err
    assert [pair["verdict"] for pair in read()] == ["changed", "changed", "left_out"]
    assert (figures["a"]["failed"], figures["b"]["failures"]) == (0, {"incomplete_json": 1, "invalid_request": 1})
    assert figures["stages"]["pe"]["only_in"] == "a" and "It failed in 2 of the cases, against 0." in ran.out
    assert figures["stages"]["cdf"]["only_in"] is None and read()[0]["b"]["jobs"]["cdf"]["job_id"] is None


def test_prompts_for_one_stage_get_rouge_if_their_answers_are_texts(workup):
    write([{"prompt": complaint, "response": "pain in the chest"} for complaint in COMPLAINTS[:2]])
    assert workup("compare", "one", "two", "a.jsonl", *OUT, "--stage", "ddx", "--labels", "up,down").code == 0
    assert list(summary()["scores"]) == ["accuracy"] and read()[0]["a"]["model_output"] in ("up", "down")
    workup("compare", "one", "two", "a.jsonl", *OUT, "--stage", "base", "--max-new-tokens", 4, "--overwrite")
    assert list(summary()["scores"]) == ["accuracy", "rouge1", "rouge2", "rougeLsum"] and summary()["changed"] == 0


def test_stopped_and_run_again_it_runs_no_case_twice_and_a_cancelled_one_is_left_out(workup, release_site, client):
    write(cases(4))
    group, made = uuid.uuid4().hex, []
    command = ("compare", "one", "two", "a.jsonl", *OUT, "--stages", "hpi", "--group", group, "--backlog", "1")

    def hang_up(request, response):
        if request.method == "POST":
            made.append(response.json()["id"])
        return pass_through(response) if len(made) < 5 else None

    with intercepting_proxy(release_site.url, hang_up) as url:
        process = subprocess.Popen([*WORKUP, *command, "--url", url], stderr=subprocess.PIPE, text=True)
        wait_until(lambda: len(made) >= 5)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    client.erase(client.workup(made[-1]))
    resumed = workup(*command)
    pairs = read()
    assert [pair["verdict"] for pair in pairs] == ["same", "same", "left_out", "same"] and resumed.code == 1
    assert {each.id for each in client.workups(group=group)} == {p[side]["workup_id"] for p in pairs for side in "ab"}


def test_past_workups_are_rerun_and_the_reruns_are_erased_with_them(workup, client):
    kept, erased, newest = (
        client.wait(client.submit(WorkupRequest(case=f"{complaint}.", chain=chain, inputs={"cdf": "Pale."})))
        for complaint, chain in zip(COMPLAINTS, (None, None, "quick"), strict=False)
    )
    client.erase(erased)
    client.wait(client.replay(kept))
    for count in (1, 2):
        assert workup("compare", "one", "two", "--past", count, *OUT, "--overwrite").code == 0
    pairs = read()
    assert [(pair["original"], pair["verdict"]) for pair in pairs] == [(newest.id, "same"), (kept.id, "changed")]
    assert pairs[1]["a"]["outputs"] == {job.stage: job.result.json for job in kept.jobs}
    assert list(pairs[0]["b"]["outputs"]) == ["hpi", "cdf"] and COMPLAINTS[0] not in json.dumps(pairs)
    client.erase(kept)
    states = [{job.text_state for side in "ab" for job in client.workup(p[side]["workup_id"]).jobs} for p in pairs]
    assert states == [{"kept"}, {"erased"}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("one three a.jsonl", "There is no release three."),
        ("one two", "either a file of CASES or --past"),
        ("one two a.jsonl --past 2", "either a file of CASES or --past"),
        ("one two --past 2 --answer-column x", "--answer-column is for a file"),
        ("one two a.jsonl --fail-if-worse", "needs right answers"),
        (
            "one broken a.jsonl --chain quick",
            "In the release broken: --chain: there is no chain quick. Choose from brief.",
        ),
        ("one broken a.jsonl --stages pe", "In the release broken: --stages: choose from hpi, ddx, cdf"),
        ("one two .", "is a folder"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(workup, client, arguments, cause):
    write(cases(1))
    before = client.ledger_head().count
    ran = workup("compare", *arguments.split(), *OUT)
    assert ran.code == 1 and cause in ran.err and client.ledger_head().count == before


def test_a_key_that_is_not_an_admins_compares_only_its_own_workups(workup, release_site, monkeypatch):
    release_site.workup(stages=["hpi"])
    monkeypatch.setenv("WORKUP_API_KEY", WARD)
    found = workup("compare", "one", "two", "--past", 1, "--chain", "quick", *OUT)
    assert found.code == 1 and "This key has no work-up of the chain quick" in found.err


def test_a_batch_stays_on_the_release_that_it_began_on(workup, release_site, client, tiny_mistral):
    add_release(release_site, tiny_mistral, "passing")
    client.use_release("passing")
    write(cases(3))
    command = ("batch", "a.jsonl", *OUT, "--chain", "quick", "--backlog", 1)
    sent = []

    def refuse_the_second(request, response):
        sent.extend([request] * (request.method == "POST"))
        return pass_through(response) if len(sent) < 2 else (403, {}, b'{"code": "forbidden", "detail": "No."}')

    with intercepting_proxy(release_site.url, refuse_the_second) as url:
        assert "1 row safe on disk" in workup(*command, "--url", url).err
    client.use_release("two")
    client.retire_release("passing")
    assert "This batch began on passing. The release passing is retired" in workup(*command).err
    assert "passing is retired" in workup("compare", "one", "passing", "a.jsonl", "--out", "other").err
    add_release(release_site, tiny_mistral, "passing")
    resumed = workup(*command)
    rows = read(BATCH_OUTPUT)
    assert resumed.code == 0 and "It stays on the release passing" in resumed.err
    ran = [client.workup(row["workup_id"]) for row in rows]
    assert [(each.release, each.chain, len(each.jobs)) for each in ran] == [("passing", "quick", 2)] * 3
    assert [row["release"] for row in rows] == ["passing"] * 3
    assert "other options" in workup(*command, "--release", "one").err
    assert "They ran on the release one." in workup(*command, "--release", "one", "--overwrite").out


def test_run_takes_a_release_and_a_chain_and_a_resume_keeps_them(workup):
    Path("case.txt").write_text("Fever.")
    first = json.loads(
        workup("run", "case.txt", "--release", "broken", "--chain", "brief", "--stages", "hpi", "--json").out
    )
    resumed = workup("run", "--resume", first["id"], "--json")
    found = json.loads(resumed.out)
    assert (found["release"], found["chain"], [job["stage"] for job in found["jobs"]]) == (
        "broken",
        "brief",
        ["hpi", "cdf"],
    )
    assert found["id"] == first["id"] and "To go on" not in resumed.err
    assert "[2/2]" in resumed.err and first["jobs"][0]["result"]["text"] not in resumed.err
    assert "keeps its chain" in workup("run", "--resume", first["id"], "--chain", "quick").err
    assert "no release of this name" in workup("run", "case.txt", "--release", "three").err
