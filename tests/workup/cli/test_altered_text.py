"""A job whose output was changed in the database keeps its `succeeded` status, but commands report it as failed."""

import json
import uuid
from pathlib import Path

import pytest

from tests.support.stored import tamper_with
from workup import Client, WorkupRequest


@pytest.fixture
def altered_outputs(live, monkeypatch):
    """Waits for each submission to end and alters its first stored output, before the command reads it."""
    submit = Client.submit

    def submit_and_alter(client, request, **options):
        ended = client.wait(queued := submit(client, request, **options))
        first = ended.jobs[0] if isinstance(request, WorkupRequest) else ended
        tamper_with(live.db, first.id, "result", {"text": "22-month-old"})
        return queued

    monkeypatch.setattr(Client, "submit", submit_and_alter)


@pytest.mark.parametrize("options", [(), ("--json",)], ids=["readable", "json"])
def test_a_run_fails_and_the_lists_say_why(workup, altered_outputs, options):
    group = uuid.uuid4().hex
    ran = workup("run", "--example", "--stages", "hpi,pe", "--group", group, *options)
    output = ran.out + ran.err
    assert ran.code == 1 and ": failed at hpi." in output and "was changed" in output
    assert "22-month-old" not in output and "--resume" not in output
    _, later, first = workup("jobs", "--group", group).out.splitlines()
    assert "failed (text_altered)" in first and "succeeded" in later
    assert "failed" in workup("jobs", "list", "--workups", "--group", group).out
    assert "FAILED (text_altered)" in workup("jobs", "show", first.split()[0]).out


@pytest.mark.parametrize("options", [("--max-new-tokens", "2"), ("--workup", "--stages", "hpi,pe")], ids=["job", "all"])
def test_a_batch_fails_its_row(workup, altered_outputs, options):
    Path("a.jsonl").write_text('{"prompt": "A cough."}')
    assert workup("batch", "a.jsonl", "--out", ".", *options).code == 1
    row = json.loads(Path("biomistral_pred_a.jsonl").read_text())
    assert row["error"].startswith("text_altered") and row["model_output"] is None
