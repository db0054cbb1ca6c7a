"""Text that was changed in the database is never served, and never reaches a model."""

import pytest

from tests.support.stored import tamper_with


@pytest.mark.parametrize(
    "edit",
    [
        {"text": '{"complaint": "22-month-old"}', "json": {"complaint": "22-month-old"}},
        {"json": {"complaint": "22-month-old"}},
        {"finish_reason": "closed_early"},
        {"prompt_tokens": "22-month-old"},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_a_changed_output_is_not_served_nor_read_by_the_next_stage(live, edit):
    first = live.workup(stages=["hpi"])
    tamper_with(live.db, (job := first["jobs"][0])["id"], "result", edit)
    shown = live.read(job)
    assert (shown["result"], shown["error"]["code"]) == (None, "text_altered")
    for path in "/v1/jobs?limit=9", f"/v1/workups/{first['id']}/events", f"/v1/jobs/{job['id']}/evidence":
        assert "text_altered" in (answer := live.http.get(path).text) and "22-month-old" not in answer
    assert live.http.post(f"/v1/workups/{first['id']}/resume").json()["code"] == "text_altered"
    assert live.http.delete(f"/v1/workups/{first['id']}").json()["jobs"][0]["text_state"] == "erased"


@pytest.mark.parametrize(
    ("field", "edit", "action"),
    [
        ("request", {"case": "Other."}, "resume"),
        ("generation", {"seed": 1}, "replay"),
    ],
)
def test_a_changed_case_or_prompt_is_not_run_again(live, field, edit, action):
    first = live.workup(stages=["hpi"], inputs={"ddx": "Tender."})
    tamper_with(live.db, first["jobs"][0]["id"], field, edit)
    assert live.http.post(f"/v1/workups/{first['id']}/{action}").json()["code"] == "text_altered"


@pytest.mark.parametrize("change", ["encrypted = :other", "name = 'rejection'"])
def test_inputs_that_were_swapped_for_anothers_or_removed_are_not_used(live, change):
    first, other = (live.workup(stages=["hpi"], inputs={"ddx": text}) for text in ("Tender.", "Other."))
    with live.db.write() as tx:
        theirs = tx.value("SELECT encrypted FROM wu_texts WHERE id = :id", id=other["id"])
        tx.run(f"UPDATE wu_texts SET {change} WHERE id = :id", id=first["id"], other=theirs)
    assert live.http.post(f"/v1/workups/{first['id']}/resume").json()["code"] in ("text_altered", "text_gone")
    assert live.read(first)["status"] == "succeeded"
