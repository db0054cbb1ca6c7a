"""Whatever shows an output shows which of its values a length limit ended."""

import json
from pathlib import Path

import pytest

from tests.support.relay import relay
from workup import Result
from workup.cli.outputs import readable


@pytest.fixture
def cutting(live):
    """The shared server, as if each history's complaint had reached its limit."""

    def mark(job):
        if isinstance(job.get("result"), dict):
            job["result"]["cut"] = ["/complaint"] if job["stage"] == "hpi" else []
        return job

    def marked(line):
        before, brace, rest = line.partition(b"{")
        return before + json.dumps(json.loads(brace + rest, object_hook=mark)).encode() if brace else line

    def change(_, response):
        return response.status_code, {}, b"\n".join(map(marked, response.content.split(b"\n")))

    with relay(live.url, change) as url:
        yield url


def result(**marks):
    return Result(text="", finish_reason="stop", prompt_tokens=1, generated_tokens=1, **marks)


def test_each_cut_value_is_marked_where_it_stands():
    value = {"mg/day": "metoprolol 12", "whole": "a", "drugs": [{"name": "b"}, {"name": "c"}], "none": []}
    assert readable(value, result(cut=["/mg~1day", "/drugs", "/drugs/1/name", "/none"])) == [
        "Mg/day: metoprolol 12 [CUT]",
        "Whole: a",
        "Drugs:",
        "  - Name: b",
        "  - Name: c [CUT]",
        "  [CUT]",
        "None: (empty) [CUT]",
    ]
    assert readable("metoprolol 12", result(cut=[""])) == ["metoprolol 12 [CUT]"]


def test_a_finding_takes_one_line_with_its_quote_and_any_doubt():
    quote = {"path": "/0/quote", "source": "case", "turn": None, "start": 0, "end": 5}
    marks = result(quotes=[quote], confidence={"/0/quote": 0.5, "/0/status": 0.499})
    assert readable([{"quote": "fever", "status": "absent"}], marks) == ['- "fever": absent [doubtful, 49%]']


def test_a_run_and_the_lists_of_jobs_name_the_cut_value(workup, cutting):
    ran = workup("run", "--example", "--stages", "hpi,pe", "--group", "with-a-cut", "--url", cutting)
    assert ran.out.count("[CUT]") == 1 and "CUT: a length limit ended /complaint while" in ran.out
    assert "In hpi, a length limit cut /complaint." in ran.out
    listed = workup("jobs", "--group", "with-a-cut", "--url", cutting).out.splitlines()
    assert ["succeeded (value cut)" in line for line in listed[1:]] == [False, True]


def test_a_batch_has_a_column_of_cut_values_and_counts_them(workup, cutting):
    Path("a.csv").write_text("case\nA cough.\n")
    options = ("--workup", "--stages", "hpi,pe", "--format", "jsonl", "--url", cutting)
    assert "1 row had a value that a length limit ended" in workup("batch", "a.csv", "--out", ".", *options).out
    assert json.loads(Path("biomistral_pred_a.jsonl").read_text())["cut"] == ["/hpi/complaint"]
