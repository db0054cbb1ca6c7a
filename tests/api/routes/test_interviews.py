"""Interviews, and stages that wait for findings, through the routes."""

import pytest

from tests.support.simulated import DAY_MS, SimulatedSite, parse_stage_file
from tests.support.stored import locations_of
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
def simulated(store, monkeypatch):
    return SimulatedSite(store, monkeypatch).install(first=parse_stage_file(VISIT))


def ask(simulated, workup, question="Since when?", done=False):
    return simulated.run(workup, question=question, done=done)


def answer(simulated, workup, turn, text, who="ward", **more):
    return simulated.act(who, "turns", workup, turn=turn, text=text, **more)


def said(simulated, workup):
    messages = simulated.call("ward", "GET", f"workups/{workup['id']}/transcript")["messages"]
    return [(each.get("name"), each["content"]) for each in messages]


def verifies(simulated, workup):
    export = simulated.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text.splitlines()
    evidence = Evidence.model_validate(simulated.call("ada", "GET", f"workups/{workup['id']}/evidence"))
    return verify_evidence(evidence, export).ok and evidence


def test_a_whole_visit_has_one_id_and_all_of_it_is_proved_and_erased(simulated):
    workup = simulated.submit("I cough.")
    for turn in (1, 2, 3):
        waiting = ask(simulated, workup, f"Question {turn}?")["waiting_for"]
        assert (waiting["stage"], waiting["turn"], waiting["question"]) == ("ask", turn, f"Question {turn}?")
        assert answer(simulated, workup, turn, f"Answer-{turn}-zq")["id"] == workup["id"]
    now = simulated.run(workup)
    assert (now["status"], now["waiting_for"]["stage"], now["waiting_for"]["question"]) == ("needs_input", "ddx", None)
    assert [(job["turn"], job["answer"]) for job in now["jobs"]] == [
        *((turn, f"Answer-{turn}-zq") for turn in (1, 2, 3)),
        (None, None),
    ]
    assert said(simulated, workup)[:3] == [(None, "I cough."), ("model", "Question 1?"), (None, "Answer-1-zq")]

    assert simulated.act("ward", "resume", workup)["detail"][0]["loc"] == ["body", "inputs", "ddx"]
    simulated.act("ward", "resume", workup, inputs={"ddx": "Wheeze."})
    now = simulated.run(workup)
    assert now["status"] == "succeeded"
    assert all(each in now["jobs"][-1]["result"]["text"] for each in ("I cough.", "Answer-3-zq", "Wheeze."))

    evidence = verifies(simulated, workup)
    assert all(f"Answer-{n}-zq" in evidence.model_dump_json() for n in (1, 2, 3))
    replay = simulated.run(simulated.act("ward", "replay", workup))
    assert replay["status"] == "succeeded"
    assert [job["result"]["json"]["read"] for job in replay["jobs"]] == [
        job["result"]["json"]["read"] for job in now["jobs"]
    ]
    rerun = simulated.act("ward", "rerun", workup)
    assert (rerun["skipped"], [job["stage"] for job in rerun["jobs"]]) == (["ask"], ["hpi"])
    assert "Answer-2-zq" in simulated.run(rerun)["jobs"][0]["result"]["text"]

    assert locations_of(simulated.site, "Answer-1-zq")
    simulated.call("ward", "DELETE", f"workups/{workup['id']}")
    assert locations_of(simulated.site, "-zq") == locations_of(simulated.site, "Question 1") == []


def test_a_changed_answer_does_not_verify(simulated):
    ask(simulated, workup := simulated.submit())
    answer(simulated, workup, 1, "No.", done=True)
    simulated.run(workup)
    evidence = verifies(simulated, workup)
    (item,) = [each for each in evidence.jobs if each.entry["kind"] == "answer"]
    assert item.request["text"] == "No."
    item.request["text"] = "Yes."
    export = simulated.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text.splitlines()
    assert not verify_evidence(evidence, export).ok


def test_an_answer_counts_once_and_only_for_its_turn(simulated):
    workup = simulated.submit()
    assert answer(simulated, workup, 1, "Too early.")["code"] == "stale"
    ask(simulated, workup)
    assert answer(simulated, workup, 2, "Monday.")["code"] == "stale"
    first = answer(simulated, workup, 1, "Monday.")
    assert answer(simulated, workup, 1, "Monday.")["jobs"] == first["jobs"]
    ask(simulated, workup, "A fever?")
    assert answer(simulated, workup, 1, "Monday.")["waiting_for"]["turn"] == 2
    assert answer(simulated, workup, 1, "Tuesday.")["code"] == "stale"
    answer(simulated, workup, 2, "No.")
    assert answer(simulated, workup, 1, "Monday.")["code"] == "stale"
    assert [event["turn"] for event in simulated.read(workup)["history"] if event["kind"] == "answer"] == [1, 2]


@pytest.mark.parametrize(
    "body", [{}, {"turn": 1}, {"text": "Yes."}, {"turn": 1, "text": " "}, {"turn": 1, "text": "a" * 20_001}]
)
def test_a_bad_answer_is_refused_and_the_question_still_waits(simulated, body):
    before = ask(simulated, workup := simulated.submit())
    assert simulated.act("ward", "turns", workup, **body)["code"] == "invalid_request"
    assert simulated.read(workup) == before


def test_it_ends_by_its_condition_and_that_output_is_no_question(simulated):
    ask(simulated, workup := simulated.submit())
    answer(simulated, workup, 1, "Monday.")
    now = ask(simulated, workup, "Never asked?", done=True)
    assert [(job["stage"], job["question"]) for job in now["jobs"]] == [
        ("ask", "Since when?"),
        ("ask", None),
        ("hpi", None),
    ]
    assert "Never asked?" not in now["jobs"][-1]["result"]["json"]["read"]


@pytest.mark.parametrize("while_it_writes", [False, True])
def test_the_caller_ends_it_and_an_unanswered_question_is_in_no_prompt(simulated, while_it_writes):
    workup = simulated.submit()
    if not while_it_writes:
        ask(simulated, workup, "Chest pain?")
    for _ in range(2):
        assert "code" not in simulated.act("ward", "turns", workup, done=True)
    now = ask(simulated, workup, "Chest pain?")
    assert now["waiting_for"]["stage"] == "ddx"
    assert "Chest pain?" not in now["jobs"][-1]["result"]["json"]["read"]
    assert [event["kind"] for event in now["history"]].count("interview_end") == 1
    assert answer(simulated, workup, 1, "Late.")["code"] == "stale"


@pytest.mark.parametrize(
    "fields, code", [({"question": " ", "done": False}, "no_question"), ({"question": "Why?"}, "expression_failed")]
)
def test_a_failed_question_is_asked_again_with_the_answers_kept(simulated, fields, code):
    ask(simulated, workup := simulated.submit())
    answer(simulated, workup, 1, "Monday.")
    assert simulated.run(workup, **fields)["error"]["code"] == code
    assert simulated.act("ward", "turns", workup, done=True)["code"] == "stale"
    simulated.act("ward", "resume", workup)
    now = ask(simulated, workup, "A fever?")
    assert now["waiting_for"]["turn"] == 2 and "Monday." in now["jobs"][-1]["result"]["text"]
    assert verifies(simulated, workup)


def test_a_cancelled_interview_goes_on_where_it_was(simulated):
    ask(simulated, workup := simulated.submit())
    assert simulated.act("ward", "resume", workup)["code"] == "answer_needed"
    assert simulated.act("ward", "cancel", workup)["status"] == "cancelled"
    assert answer(simulated, workup, 1, "Monday.")["code"] == "stale"
    assert simulated.act("ward", "resume", workup)["waiting_for"]["question"] == "Since when?"
    assert answer(simulated, workup, 1, "Monday.")["status"] == "running"


def test_an_abandoned_interview_expires_whole_counted_from_its_last_question(simulated):
    ask(simulated, workup := simulated.submit())
    days = simulated.db.settings.retention_ms // DAY_MS
    simulated.advance_clock((days - 1) * DAY_MS)
    answer(simulated, workup, 1, "Monday-zq.")
    ask(simulated, workup)
    simulated.advance_clock(2 * DAY_MS)
    assert simulated.read(workup)["status"] == "needs_input"
    simulated.advance_clock(days * DAY_MS)
    now = simulated.read(workup)
    assert (now["status"], now["waiting_for"], now["history"][-2]["kind"]) == ("cancelled", None, "expiry")
    assert answer(simulated, workup, 2, "No.")["code"] == "text_gone"
    assert locations_of(simulated.site, "-zq") == []


def test_a_patient_may_take_longer_than_the_deadline(simulated):
    ask(simulated, workup := simulated.submit(deadline_seconds=60))
    simulated.advance_clock(3_600_000)
    answer(simulated, workup, 1, "Monday.")
    assert ask(simulated, workup)["waiting_for"]["turn"] == 2


def test_only_its_owner_or_an_admin_answers_for_the_patient(simulated):
    ask(simulated, workup := simulated.submit())
    assert answer(simulated, workup, 1, "Monday.", who="ito")["code"] == "forbidden"
    assert simulated.act("ito", "turns", workup, done=True)["code"] == "forbidden"


def test_a_corrected_question_goes_to_the_dataset_and_changes_nothing_that_was_asked(simulated):
    ask(simulated, workup := simulated.submit())
    answer(simulated, workup, 1, "Monday.", done=True)
    before, transcript = simulated.run(workup), said(simulated, workup)
    assert simulated.act("ito", "amend", workup, stage="ask", json={"question": "?"})["code"] == "invalid_request"
    better = {"question": "When did it begin?", "done": False}
    now = simulated.act("ito", "amend", workup, stage="ask", turn=1, json=better, seen=simulated.seen(workup))
    assert [job["id"] for job in now["jobs"]] == [job["id"] for job in before["jobs"]]
    assert now["jobs"][0]["question"] == "Since when?" and said(simulated, workup) == transcript
    assert simulated.sign(workup)["status"] == "needs_input"
    dataset = simulated.call("ito", "GET", "dataset")["items"]
    assert {each["job_id"] for each in dataset} == {now["jobs"][0]["correction"], now["jobs"][1]["id"]}
    assert len(verifies(simulated, workup).jobs) == 5
    simulated.call("ward", "DELETE", f"workups/{workup['id']}")
    assert locations_of(simulated.site, "When did it begin?") == []


def test_an_interview_is_reviewed_at_its_end_and_not_between_questions(simulated):
    simulated.install(first=parse_stage_file(VISIT.replace("[stages.hpi]", 'review = "always"\n[stages.hpi]')))
    ask(simulated, workup := simulated.submit())
    assert simulated.sign(workup)["code"] == "not_ended"
    answer(simulated, workup, 1, "Monday.")
    assert ask(simulated, workup)["status"] == "needs_input"
    assert answer(simulated, workup, 2, "No.", done=True)["status"] == "needs_review"
    assert simulated.sign(workup)["jobs"][-1]["stage"] == "hpi"
    # Claiming that the interview took place elsewhere is no way round its review.
    assert simulated.run(simulated.submit(interviewed=True))["status"] == "needs_review"


def test_findings_that_come_with_the_case_need_no_wait(simulated):
    now = simulated.run(simulated.submit(interviewed=True, inputs={"ddx": "Wheeze."}))
    assert (now["status"], now["skipped"]) == ("succeeded", ["ask"])


def test_a_history_can_be_amended_while_the_findings_are_awaited(simulated):
    simulated.run(workup := simulated.submit(interviewed=True))
    now = simulated.act("ito", "amend", workup, stage="hpi", json={"onset": "Monday"})
    assert (now["status"], now["waiting_for"]["stage"]) == ("needs_input", "ddx")
    assert [each["id"] for each in simulated.call("ward", "GET", "workups?status=needs_input")["items"]] == [now["id"]]
