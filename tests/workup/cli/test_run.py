import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.proxy import intercepting_proxy
from tests.support.site import WORKUP
from workup import JobRequest, Result
from workup.cli.outputs import format_value
from workup.datasets.cases import example_case, read_case
from workup.stages import EXAMPLE_NOTICE

CASE = "Fièvre à 39 °C.\nToux."
TURNS = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "A cough."}]


def test_a_run_shows_each_stage_once_and_readably_with_its_hashes(workup, client):
    ran = workup("run", "--example")
    done = client.workup(ran.err.split()[1])
    assert (ran.code, done.jobs[0].priority) == (0, "high")
    assert "History (hpi)\n=============\nComplaint: " in ran.out
    assert "Differential:\n  1. " in ran.out and "Examine:\n  - " in ran.out
    for job in done.jobs:
        assert f"output_sha256  {job.receipt.output_sha256}" in ran.out
        assert f'"{next(iter(job.result.json))}"' not in ran.err
    assert '"complaint"' in workup("run", "--example", "--json").err


def test_json_is_the_workup_as_the_api_gives_it_from_standard_input(live):
    command = [*WORKUP, "run", "-", "--json", "--url", live.url]
    ran = subprocess.run(command, input=CASE.encode("utf-16"), capture_output=True, check=True)
    shown = json.loads(ran.stdout)
    assert shown == live.read(shown)
    assert shown["jobs"][0]["receipt"]["input_sha256"] == live.workup(case=CASE)["jobs"][0]["receipt"]["input_sha256"]


def test_a_failed_stage_is_reported_and_the_run_can_be_resumed_with_findings(workup, client):
    failed = workup("run", "--example", "interview", "--max-new-tokens", 2)
    assert failed.code == 1
    assert "FAILED (incomplete_json)" in failed.out and "failed at hpi.\nNot run: pe, ddx, cdf." in failed.out
    Path("findings.txt").write_text("Tender abdomen.")
    again = failed.out.split("To go on: workup ")[1].split()
    resumed = workup(*again, "--max-new-tokens", 200, "--input", "ddx=@findings.txt", "--json")
    assert resumed.code == 0 and json.loads(resumed.out)["id"] == again[-1]
    assert re.findall(r"\[(\d)/4\] [^\n]*: running", resumed.err) == ["1", "2", "3", "4"]
    request = client.evidence(client.workup(json.loads(resumed.out)["id"])).jobs[2].request
    assert "Tender abdomen." in request["messages"][-1]["content"]


def test_a_part_of_the_chain_runs_and_the_servers_notice_is_shown(workup, live):
    def with_notice(_, response):
        content = response.content.replace(b'"notice":null', b'"notice":' + json.dumps(EXAMPLE_NOTICE).encode())
        return response.status_code, {}, content

    with intercepting_proxy(live.url, with_notice) as url:
        ran = workup("run", "--example", "--stages", "hpi,pe", "--url", url)
    assert ran.code == 0 and "(pe)" in ran.out and "(ddx)" not in ran.out
    assert ran.out.endswith(f"{EXAMPLE_NOTICE}\n") and "--resume" in ran.out


def test_ctrl_c_cancels_the_workup(site):
    site.start_api()
    with subprocess.Popen([*WORKUP, "run", "--example", "--url", site.url], stderr=subprocess.PIPE, text=True) as run:
        assert "No worker" in run.stderr.readline()
        shown = {"id": run.stderr.readline().split()[1], "jobs": []}
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert (run.returncode, site.read(shown)["status"]) == (130, "cancelled")


def test_on_a_terminal_control_characters_in_streamed_text_are_escaped(live):
    def hostile(_, response):
        content = response.content.replace(b'"title":"History"', rb'"title":"[red]H\u001b]0;x\u0007"')
        piece = json.dumps({"job_id": "", "stage": "hpi", "text": "\x1b[2J\x9b[/bold]"}).encode()
        return response.status_code, {}, re.sub(rb'\{"job_id": ?"[^"]*", ?"stage".*', lambda _: piece, content)

    reader, terminal = pty.openpty()
    seen = b""
    with intercepting_proxy(live.url, hostile) as url:
        command = [*WORKUP, "run", "--example", "--url", url]
        with subprocess.Popen(command, stdout=terminal, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as run:
            os.close(terminal)
            with suppress(OSError):
                while block := os.read(reader, 65_536):
                    seen += block
    os.close(reader)
    assert run.returncode == 0
    assert rb"[red]H\x1b]0;x\x07" in seen and rb"\x1b[2J\x9b[/bold]" in seen
    assert b"\x1b]" not in seen and b"\x1b[2J" not in seen


def test_an_output_that_ran_out_of_tokens_says_so(workup, client):
    job = client.wait(client.submit(JobRequest(stage="base", prompt="hi", response_format="text", max_new_tokens=1)))
    assert "CUT SHORT" in workup("jobs", "show", job.id).out


def test_any_json_reads_as_sections_and_lists():
    value = {"red_flags": [], "differential": [{"name": "Gout", "for": ["a", "b"]}, "Other"], "plan": {"urgent": False}}
    assert format_value(value, Result(text="", finish_reason="stop", prompt_tokens=1, generated_tokens=1)) == [
        "Red flags: (empty)",
        "Differential:",
        "  1. Name: Gout",
        "     For:",
        "       - a",
        "       - b",
        "  2. Other",
        "Plan:",
        "  Urgent: no",
    ]


@pytest.mark.parametrize(
    ("name", "content", "case"),
    [
        ("a.txt", CASE.replace("\n", " \r\n").encode("utf-16"), CASE),
        ("a.txt", f"```\n{CASE}\n```\n".encode("utf-8-sig"), CASE),
        ("a.txt", b"[doctor] hi", "[doctor] hi"),
        ("a.txt", b'"It hurts", she says.', '"It hurts", she says.'),
        ("a.JSON", json.dumps(CASE).encode(), CASE),
        ("a.json", json.dumps({"Case": CASE}).encode("utf-16"), CASE),
        ("a", json.dumps(TURNS).encode(), TURNS),
    ],
)
def test_a_case_file_reads_the_same_however_it_was_saved(name, content, case):
    Path(name).write_bytes(content)
    assert read_case(Path(name)).model_dump(exclude_unset=True)["case"] == case


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b" \n", "is empty"),
        (b'{"case": "secret",\n}', "line 2"),
        (b'{"case": "secret", "input": "x"}', "input is not a known key"),
        (b'[{"role": "patient", "content": "secret"}]', "case.0.role"),
        (b'{"inputs": {}}', "case is missing"),
        (b"%PDF-1.7 secret", "is not text"),
        (b"A long and secret note. " * 9 + b"\0 More.", "is not text"),
        (rb"{\rtf1\ansi secret}", "is not text"),
        ("secret “é”".encode() + b"\xff", "is not text"),
        ("秘密 secret".encode("shift_jis") + b"\x81\x40", "is not text"),
    ],
)
def test_a_bad_case_file_gets_one_line_before_any_stack_starts(offline, content, expected):
    Path("case").write_bytes(content)
    ran = offline("run", "case")
    assert (ran.code, ran.err.count("\n")) == (1, 1)
    assert expected in ran.err and "secret" not in ran.err


@pytest.mark.parametrize("name", ["diarrhoea", "interview", "skin-lesion"])
def test_every_example_case_reads(name):
    assert read_case(example_case(name)).case
