"""Text that was changed in Redis is never served, and never reaches a model."""

import pytest

from tests.support.stored import alter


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
    alter(live.db, (job := first["jobs"][0])["id"], "result", edit)
    shown = live.read(job)
    assert (shown["result"], shown["error"]["code"]) == (None, "text_altered")
    for path in "/v1/jobs?limit=9", f"/v1/workups/{first['id']}/events", f"/v1/jobs/{job['id']}/evidence":
        assert "text_altered" in (answer := live.http.get(path).text) and "22-month-old" not in answer
    assert live.job(path=f"/v1/workups/{first['id']}/resume")["jobs"][1]["error"]["code"] == "text_altered"
    assert live.http.delete(f"/v1/workups/{first['id']}").json()["jobs"][0]["text_state"] == "erased"


@pytest.mark.parametrize(
    ("field", "edit", "action"),
    [
        ("request", {"case": "Other."}, "resume"),
        ("later_inputs", {"ddx": "Other."}, "resume"),
        ("generation", {"seed": 1}, "replay"),
    ],
)
def test_a_changed_case_input_or_prompt_is_not_run_again(live, field, edit, action):
    first = live.workup(stages=["hpi"], inputs={"ddx": "Tender."})
    alter(live.db, first["jobs"][0]["id"], field, edit)
    assert live.http.post(f"/v1/workups/{first['id']}/{action}").json()["code"] == "text_altered"
