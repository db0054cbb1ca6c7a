"""A job whose output was changed in the database has succeeded, but no command takes it for a success."""

import json
import uuid
from pathlib import Path

import pytest

from tests.support.stored import alter
from workup import Client, WorkupRequest


@pytest.fixture
def altering(live, monkeypatch):
    """Whatever a command submits has ended, and its first output is changed, before the command looks again."""
    submit = Client.submit

    def submit_and_alter(client, request, **options):
        ended = client.wait(queued := submit(client, request, **options))
        first = ended.jobs[0] if isinstance(request, WorkupRequest) else ended
        alter(live.db, first.id, "result", {"text": "22-month-old"})
        return queued

    monkeypatch.setattr(Client, "submit", submit_and_alter)


@pytest.mark.parametrize("options", [(), ("--json",)], ids=["readable", "json"])
def test_a_run_fails_and_the_lists_say_why(workup, altering, options):
    group = uuid.uuid4().hex
    ran = workup("run", "--example", "--stages", "hpi,pe", "--group", group, *options)
    said = ran.out + ran.err
    assert ran.code == 1 and ": failed at hpi." in said and "was changed" in said
    assert "22-month-old" not in said and "--resume" not in said
    _, later, first = workup("jobs", "--group", group).out.splitlines()
    assert "failed (text_altered)" in first and "succeeded" in later
    assert "failed" in workup("jobs", "list", "--workups", "--group", group).out
    assert "FAILED (text_altered)" in workup("jobs", "show", first.split()[0]).out


@pytest.mark.parametrize("options", [("--max-new-tokens", "2"), ("--workup", "--stages", "hpi,pe")], ids=["job", "all"])
def test_a_batch_fails_its_row(workup, altering, options):
    Path("a.jsonl").write_text('{"prompt": "A cough."}')
    assert workup("batch", "a.jsonl", "--out", ".", *options).code == 1
    row = json.loads(Path("biomistral_pred_a.jsonl").read_text())
    assert row["error"].startswith("text_altered") and row["model_output"] is None
