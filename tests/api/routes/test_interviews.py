"""Interviews, and stages that wait for findings, through the routes."""

import pytest

from tests.support.played import DAY_MS, Played, stage_file
from tests.support.stored import holders
from workup.audit import Evidence, verify_evidence

VISIT = """
chain = ["ask", "hpi", "ddx"]
[stages.ask]
schema = { type = "object", properties = { question = { type = "string" }, done = { type = "boolean" } } }
interview = { max_turns = 3, until = "ask.done" }
[stages.hpi]
[stages.ddx]
needs_input = true
"""


@pytest.fixture
def played(store, monkeypatch):
    return Played(store, monkeypatch).install(first=stage_file(VISIT))


def ask(played, workup, question="Since when?", done=False):
    return played.run(workup, question=question, done=done)


def answer(played, workup, turn, text, who="ward", **more):
    return played.act(who, "turns", workup, turn=turn, text=text, **more)


def said(played, workup):
    messages = played.call("ward", "GET", f"workups/{workup['id']}/transcript")["messages"]
    return [(each.get("name"), each["content"]) for each in messages]


def verifies(played, workup):
    export = played.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text.splitlines()
    evidence = Evidence.model_validate(played.call("ada", "GET", f"workups/{workup['id']}/evidence"))
    return verify_evidence(evidence, export).ok and evidence


def test_a_whole_visit_has_one_id_and_all_of_it_is_proved_and_erased(played):
    workup = played.submit("I cough.")
    for turn in (1, 2, 3):
        waiting = ask(played, workup, f"Question {turn}?")["waiting_for"]
        assert (waiting["stage"], waiting["turn"], waiting["question"]) == ("ask", turn, f"Question {turn}?")
        assert answer(played, workup, turn, f"Answer-{turn}-zq")["id"] == workup["id"]
    now = played.run(workup)
    assert (now["status"], now["waiting_for"]["stage"], now["waiting_for"]["question"]) == ("needs_input", "ddx", None)
    assert [(job["turn"], job["answer"]) for job in now["jobs"]] == [
        *((turn, f"Answer-{turn}-zq") for turn in (1, 2, 3)),
        (None, None),
    ]
    assert said(played, workup)[:3] == [(None, "I cough."), ("model", "Question 1?"), (None, "Answer-1-zq")]

    assert played.act("ward", "resume", workup)["detail"][0]["loc"] == ["body", "inputs", "ddx"]
    played.act("ward", "resume", workup, inputs={"ddx": "Wheeze."})
    now = played.run(workup)
    assert now["status"] == "succeeded"
    assert all(each in now["jobs"][-1]["result"]["text"] for each in ("I cough.", "Answer-3-zq", "Wheeze."))

    evidence = verifies(played, workup)
    assert all(f"Answer-{n}-zq" in evidence.model_dump_json() for n in (1, 2, 3))
    replay = played.run(played.act("ward", "replay", workup))
    assert replay["status"] == "succeeded"
    assert [job["result"]["json"]["read"] for job in replay["jobs"]] == [
        job["result"]["json"]["read"] for job in now["jobs"]
    ]
    rerun = played.act("ward", "rerun", workup)
    assert (rerun["skipped"], [job["stage"] for job in rerun["jobs"]]) == (["ask"], ["hpi"])
    assert "Answer-2-zq" in played.run(rerun)["jobs"][0]["result"]["text"]

    assert holders(played.site, "Answer-1-zq")
    played.call("ward", "DELETE", f"workups/{workup['id']}")
    assert holders(played.site, "-zq") == holders(played.site, "Question 1") == []


def test_a_changed_answer_does_not_verify(played):
    ask(played, workup := played.submit())
    answer(played, workup, 1, "No.", done=True)
    played.run(workup)
    evidence = verifies(played, workup)
    (item,) = [each for each in evidence.jobs if each.entry["kind"] == "answer"]
    assert item.request["text"] == "No."
    item.request["text"] = "Yes."
    export = played.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text.splitlines()
    assert not verify_evidence(evidence, export).ok


def test_an_answer_counts_once_and_only_for_its_turn(played):
    workup = played.submit()
    assert answer(played, workup, 1, "Too early.")["code"] == "stale"
    ask(played, workup)
    assert answer(played, workup, 2, "Monday.")["code"] == "stale"
    first = answer(played, workup, 1, "Monday.")
    assert answer(played, workup, 1, "Monday.")["jobs"] == first["jobs"]
    ask(played, workup, "A fever?")
    assert answer(played, workup, 1, "Monday.")["waiting_for"]["turn"] == 2
    assert answer(played, workup, 1, "Tuesday.")["code"] == "stale"
    answer(played, workup, 2, "No.")
    assert answer(played, workup, 1, "Monday.")["code"] == "stale"
    assert [event["turn"] for event in played.read(workup)["history"] if event["kind"] == "answer"] == [1, 2]


@pytest.mark.parametrize(
    "body", [{}, {"turn": 1}, {"text": "Yes."}, {"turn": 1, "text": " "}, {"turn": 1, "text": "a" * 20_001}]
)
def test_a_bad_answer_is_refused_and_the_question_still_waits(played, body):
    before = ask(played, workup := played.submit())
    assert played.act("ward", "turns", workup, **body)["code"] == "invalid_request"
    assert played.read(workup) == before


def test_it_ends_by_its_condition_and_that_output_is_no_question(played):
    ask(played, workup := played.submit())
    answer(played, workup, 1, "Monday.")
    now = ask(played, workup, "Never asked?", done=True)
    assert [(job["stage"], job["question"]) for job in now["jobs"]] == [
        ("ask", "Since when?"),
        ("ask", None),
        ("hpi", None),
    ]
    assert "Never asked?" not in now["jobs"][-1]["result"]["json"]["read"]


@pytest.mark.parametrize("while_it_writes", [False, True])
def test_the_caller_ends_it_and_an_unanswered_question_is_in_no_prompt(played, while_it_writes):
    workup = played.submit()
    if not while_it_writes:
        ask(played, workup, "Chest pain?")
    for _ in range(2):
        assert "code" not in played.act("ward", "turns", workup, done=True)
    now = ask(played, workup, "Chest pain?")
    assert now["waiting_for"]["stage"] == "ddx"
    assert "Chest pain?" not in now["jobs"][-1]["result"]["json"]["read"]
    assert [event["kind"] for event in now["history"]].count("interview_end") == 1
    assert answer(played, workup, 1, "Late.")["code"] == "stale"


@pytest.mark.parametrize(
    "fields, code", [({"question": " ", "done": False}, "no_question"), ({"question": "Why?"}, "expression_failed")]
)
def test_a_failed_question_is_asked_again_with_the_answers_kept(played, fields, code):
    ask(played, workup := played.submit())
    answer(played, workup, 1, "Monday.")
    assert played.run(workup, **fields)["error"]["code"] == code
    assert played.act("ward", "turns", workup, done=True)["code"] == "stale"
    played.act("ward", "resume", workup)
    now = ask(played, workup, "A fever?")
    assert now["waiting_for"]["turn"] == 2 and "Monday." in now["jobs"][-1]["result"]["text"]
    assert verifies(played, workup)


def test_a_cancelled_interview_goes_on_where_it_was(played):
    ask(played, workup := played.submit())
    assert played.act("ward", "resume", workup)["code"] == "answer_needed"
    assert played.act("ward", "cancel", workup)["status"] == "cancelled"
    assert answer(played, workup, 1, "Monday.")["code"] == "stale"
    assert played.act("ward", "resume", workup)["waiting_for"]["question"] == "Since when?"
    assert answer(played, workup, 1, "Monday.")["status"] == "running"


def test_an_abandoned_interview_expires_whole_counted_from_its_last_question(played):
    ask(played, workup := played.submit())
    days = played.db.settings.retention_ms // DAY_MS
    played.pass_time((days - 1) * DAY_MS)
    answer(played, workup, 1, "Monday-zq.")
    ask(played, workup)
    played.pass_time(2 * DAY_MS)
    assert played.read(workup)["status"] == "needs_input"
    played.pass_time(days * DAY_MS)
    now = played.read(workup)
    assert (now["status"], now["waiting_for"], now["history"][-2]["kind"]) == ("cancelled", None, "expiry")
    assert answer(played, workup, 2, "No.")["code"] == "text_gone"
    assert holders(played.site, "-zq") == []


def test_a_patient_may_take_longer_than_the_deadline(played):
    ask(played, workup := played.submit(deadline_seconds=60))
    played.pass_time(3_600_000)
    answer(played, workup, 1, "Monday.")
    assert ask(played, workup)["waiting_for"]["turn"] == 2


def test_only_its_owner_or_an_admin_answers_for_the_patient(played):
    ask(played, workup := played.submit())
    assert answer(played, workup, 1, "Monday.", who="ito")["code"] == "forbidden"
    assert played.act("ito", "turns", workup, done=True)["code"] == "forbidden"


def test_a_corrected_question_goes_to_the_dataset_and_changes_nothing_that_was_asked(played):
    ask(played, workup := played.submit())
    answer(played, workup, 1, "Monday.", done=True)
    before, transcript = played.run(workup), said(played, workup)
    assert played.act("ito", "amend", workup, stage="ask", json={"question": "?"})["code"] == "invalid_request"
    better = {"question": "When did it begin?", "done": False}
    now = played.act("ito", "amend", workup, stage="ask", turn=1, json=better, seen=played.seen(workup))
    assert [job["id"] for job in now["jobs"]] == [job["id"] for job in before["jobs"]]
    assert now["jobs"][0]["question"] == "Since when?" and said(played, workup) == transcript
    assert played.sign(workup)["status"] == "needs_input"
    dataset = played.call("ito", "GET", "dataset")["items"]
    assert {each["job_id"] for each in dataset} == {now["jobs"][0]["correction"], now["jobs"][1]["id"]}
    assert len(verifies(played, workup).jobs) == 5
    played.call("ward", "DELETE", f"workups/{workup['id']}")
    assert holders(played.site, "When did it begin?") == []


def test_an_interview_is_reviewed_at_its_end_and_not_between_questions(played):
    played.install(first=stage_file(VISIT.replace("[stages.hpi]", 'review = "always"\n[stages.hpi]')))
    ask(played, workup := played.submit())
    assert played.sign(workup)["code"] == "not_ended"
    answer(played, workup, 1, "Monday.")
    assert ask(played, workup)["status"] == "needs_input"
    assert answer(played, workup, 2, "No.", done=True)["status"] == "needs_review"
    assert played.sign(workup)["jobs"][-1]["stage"] == "hpi"
    # Claiming that the interview took place elsewhere is no way round its review.
    assert played.run(played.submit(interviewed=True))["status"] == "needs_review"


def test_findings_that_come_with_the_case_need_no_wait(played):
    now = played.run(played.submit(interviewed=True, inputs={"ddx": "Wheeze."}))
    assert (now["status"], now["skipped"]) == ("succeeded", ["ask"])


def test_a_history_can_be_amended_while_the_findings_are_awaited(played):
    played.run(workup := played.submit(interviewed=True))
    now = played.act("ito", "amend", workup, stage="hpi", json={"onset": "Monday"})
    assert (now["status"], now["waiting_for"]["stage"]) == ("needs_input", "ddx")
    assert [each["id"] for each in played.call("ward", "GET", "workups?status=needs_input")["items"]] == [now["id"]]
