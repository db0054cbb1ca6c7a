"""Whatever shows an output shows which of its values a length limit ended."""

import json
import uuid
from pathlib import Path

import pytest

from tests.support.proxy import intercepting_proxy
from workup import Result
from workup.cli.outputs import format_value


@pytest.fixture
def cutting_server(live):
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

    with intercepting_proxy(live.url, change) as url:
        yield url


def result(**fields):
    return Result(text="", finish_reason="stop", prompt_tokens=1, generated_tokens=1, **fields)


def test_each_cut_value_is_marked_where_it_stands():
    value = {"mg/day": "metoprolol 12", "whole": "a", "drugs": [{"name": "b"}, {"name": "c"}], "none": []}
    assert format_value(value, result(cut=["/mg~1day", "/drugs", "/drugs/1/name", "/none"])) == [
        "Mg/day: metoprolol 12 [CUT]",
        "Whole: a",
        "Drugs:",
        "  - Name: b",
        "  - Name: c [CUT]",
        "  [CUT]",
        "None: (empty) [CUT]",
    ]
    assert format_value("metoprolol 12", result(cut=[""])) == ["metoprolol 12 [CUT]"]


def test_a_finding_takes_one_line_with_its_quote_and_any_low_confidence():
    quote = {"path": "/0/quote", "source": "case", "turn": None, "start": 0, "end": 5}
    fields = result(quotes=[quote], confidence={"/0/quote": 0.5, "/0/status": 0.499})
    assert format_value([{"quote": "fever", "status": "absent"}], fields) == ['- "fever": absent [doubtful, 49%]']


def test_a_run_and_the_lists_of_jobs_name_the_cut_value(workup, cutting_server):
    group = uuid.uuid4().hex
    ran = workup("run", "--example", "--stages", "hpi,pe", "--group", group, "--url", cutting_server)
    assert ran.out.count("[CUT]") == 1 and "CUT: a length limit ended /complaint before" in ran.out
    assert "In hpi, a length limit cut /complaint." in ran.out
    listed = workup("jobs", "--group", group, "--url", cutting_server).out.splitlines()
    assert ["succeeded (value cut)" in line for line in listed[1:]] == [False, True]


def test_a_batch_has_a_column_of_cut_values_and_counts_them(workup, cutting_server):
    Path("a.csv").write_text("case\nA cough.\n")
    options = ("--workup", "--stages", "hpi,pe", "--format", "jsonl", "--url", cutting_server)
    assert "1 row had a value that a length limit ended" in workup("batch", "a.csv", "--out", ".", *options).out
    assert json.loads(Path("biomistral_pred_a.jsonl").read_text())["cut"] == ["/hpi/complaint"]
