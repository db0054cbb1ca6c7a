"""The commands, on work-ups that interview, wait for findings, skip a stage or fan out."""

import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.proxy import intercepting_proxy
from tests.support.site import WORKUP
from workup import Client, ResumeRequest, WorkupRequest

TRANSCRIPT = [{"role": "assistant", "content": "What is wrong?"}, {"role": "user", "content": "A cough."}]


@pytest.fixture
def client(visits):
    with Client(visits.url) as client:
        yield client


@pytest.fixture
def workup(visits, offline, monkeypatch):
    monkeypatch.setenv("WORKUP_URL", visits.url)
    Path("case.txt").write_text("I cough.")

    def run(*arguments, piped=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode()), "utf-8"))
        return offline(*arguments)

    return run


def resume_arguments(ran):
    return re.search("To go on: workup (.*)", ran.out + ran.err)[1].split()


def write_rows(*rows):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))


def read_rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def test_a_visit_resumes_under_one_id_wherever_its_input_ends(workup, client):
    first = workup("run", "case.txt", "--chain", "visit", piped="\nSince Monday.\r\n")
    assert first.code == 1 and "it waits for the answer to the model's question 2" in first.out
    assert "Still to run: hpi, ddx." in first.out
    again = resume_arguments(first)
    assert "needs_input (ask, question 2)" in workup("jobs", "--status", "needs_input").out
    assert "Give --resume alone" in workup(*again, "--input", "ddx=Early.").err
    assert workup(*again, "--no-input", piped="Unread.\n").code == 1

    second = workup(*again, "--json", piped="No fever.\n/done\n")
    assert (second.code, json.loads(second.out)["waiting_for"]["stage"]) == (1, "ddx")
    assert resume_arguments(second) == [*again, "--input", "ddx=@FILE"]
    last = workup(*again, piped="A wheeze.\nNo crackles.\n\nUnread.\n")
    done = client.workup(again[-1])
    assert (last.code, [job.answer for job in done.jobs[:3]]) == (0, ["Since Monday.", "No fever.", None])
    assert client.request(done).inputs == {"ddx": "A wheeze.\nNo crackles."}
    for ran in (first, last, workup("jobs", "show", done.id)):
        assert ran.out.count(f"Model: {done.jobs[0].question}\nPatient: Since Monday.\n") == 1
    assert [first.err.count(f"Model: {job.question}") for job in done.jobs[:2]] == [1, 1]

    assert "5 jobs and 2 answers" in workup("evidence", done.id, "evidence.json").err
    workup("ledger", "export", "ledger.jsonl")
    verify = "ledger", "verify", "ledger.jsonl", "--evidence", "evidence.json"
    assert "sent the patient's answer to the model's question 2" in workup(*verify).out
    assert workup("replay", "evidence.json").out.count(": identical") == 5
    assert "ask, question 3: identical" in workup("replay", done.id).out
    Path("evidence.json").write_text(Path("evidence.json").read_text().replace('"text": "No fever', '"text": "Fever'))
    assert workup(*verify).code == 1
    client.erase(done)
    workup("evidence", done.id, "evidence.json")
    assert workup(*verify).out.count("Unproven: The answer to job") == 2


def test_on_a_terminal_a_question_is_escaped_and_ctrl_c_leaves_it_waiting(visits, client):
    def hostile(_, response):
        question = rb'"question":"Why?\u001b[2J\nPatient: Yes."'
        return response.status_code, {}, re.sub(rb'"question": ?"[a-z]+\?"', lambda _: question, response.content)

    keyboard, terminal = pty.openpty()
    seen = b""

    def read_until(words, times=1):
        nonlocal seen
        while seen.count(words) < times:
            seen += os.read(keyboard, 65_536)

    with intercepting_proxy(visits.url, hostile) as url:
        command, environment = [*WORKUP, "run", "--chain", "visit", "--url", url], {**os.environ, "TERM": "xterm"}
        with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment) as run:
            os.close(terminal)
            for times, typed in enumerate([b"I cough.\n", b"Two pasted\nlines.\n", b""], 1):
                read_until(b"\nPatient: " if times == 1 else b"Patient: Yes.\r\n", max(1, times - 1))
                while not seen.endswith(b"Patient: "):
                    seen += os.read(keyboard, 65_536)
                os.write(keyboard, typed)
            run.send_signal(signal.SIGINT)
            read_until(b"To go on: workup run --resume ")
    os.close(keyboard)
    assert rb"Model: Why?\x1b[2J Patient: Yes." in seen and b"\x1b[2J" not in seen
    left = client.workup(re.search(rb"Work-up ([-\w]+)", seen)[1].decode())
    assert (run.returncode, left.waiting_for.turn, left.jobs[0].answer) == (130, 2, "Two pasted\nlines.")


def test_the_manuals_interview_runs(client):
    example = re.search(r"## Interviews\n\n```python\n(.*?)```", (ROOT / "docs/reference/client.md").read_text(), re.S)
    answers = iter(["Since Monday.", ""])
    names = {"client": client, "WorkupRequest": WorkupRequest, "ResumeRequest": ResumeRequest}
    exec(example[1], names := names | {"input": lambda _: next(answers)})
    assert (names["visit"].status, names["visit"].jobs[0].answer) == ("succeeded", "Since Monday.")


def test_items_are_shown_in_order_and_a_skipped_stage_is_named(workup):
    ran = workup("run", "case.txt", "--chain", "branches")
    assert re.findall(r"(?m)^(.*)\n=+$", ran.out) == ["Differential (ddx)", "test, item 1", "test, item 2", "merge"]
    assert ran.code == 0 and ran.out.count("\nFor: ") == 2 and "Skipped: refer." in ran.out and "Not run" not in ran.out


@pytest.mark.parametrize(("chain", "stage", "left"), [("visit", "ddx", []), ("maybe", "examine", ["cancelled"])])
def test_a_row_without_its_findings_fails_and_nothing_is_left_waiting(workup, client, chain, stage, left):
    group = uuid.uuid4().hex
    write_rows({"case": TRANSCRIPT, "inputs": {stage: "A wheeze."}}, {"case": TRANSCRIPT})
    ran = workup("batch", "rows.jsonl", "--out", "out", "--chain", chain, "--group", group)
    whole, lacking = read_rows("out/biomistral_pred_rows.jsonl")
    assert (ran.code, whole["error"], list(whole["outputs"])) == (1, None, ["hpi", stage])
    assert lacking["error"].startswith("needs_input: ") and f"the case has no inputs.{stage}." in ran.err
    assert sorted(each.status for each in client.workups(group=group)) == [*left, "succeeded"]

    options = "--out", "trial", "--chain", chain, "--group", group
    assert workup("compare", "initial", "initial", "rows.jsonl", *options).code == 1
    assert [pair["verdict"] for pair in read_rows("trial/comparison.jsonl")] == ["same", "left_out"]
    assert not list(client.workups("needs_input", group))


def test_a_fan_out_is_a_list_in_a_batch_and_a_comparison(workup, client):
    write_rows({"case": "A cough."})
    options = "--chain", "branches", "--stages", "ddx,test,refer"
    assert workup("batch", "rows.jsonl", "--out", "out", *options, "--confidence").code == 0
    (row,) = read_rows("out/biomistral_pred_rows.jsonl")
    items = client.workup(row["workup_id"]).jobs[1:]
    assert row["outputs"]["test"] == json.loads(row["model_output"]) == [job.result.json for job in items]
    assert [each["job_id"] for each in row["jobs"]["test"]] == [job.id for job in items]
    assert row["jobs"]["refer"] is None and any(place.startswith("/test/1") for place in row["confidence"])

    assert workup("compare", "initial", "initial", "rows.jsonl", "--out", "trial", *options).code == 0
    (pair,) = read_rows("trial/comparison.jsonl")
    assert pair["a"]["jobs"]["test"]["generated_tokens"] == sum(job.result.generated_tokens for job in items)


def test_a_past_interview_is_compared_on_its_transcript_unless_it_still_waits(workup, client):
    done = client.interview(client.submit(WorkupRequest(case="A cough.", chain="chat")), lambda _: "Yes.")
    client.wait(client.submit(WorkupRequest(case="A rash.", chain="chat")))
    assert workup("compare", "initial", "initial", "--past", 1, "--chain", "chat", "--out", "trial").code == 0
    (pair,) = read_rows("trial/comparison.jsonl")
    assert (pair["original"], pair["b"]["outputs"]) == (done.id, {"hpi": done.jobs[-1].result.json})
