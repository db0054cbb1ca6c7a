"""Interviews and fan-out, with a real worker."""

import json

import pytest

from tests.support.receiver import verify_webhook
from tests.support.site import wait_until
from workup import Client, ResumeRequest, WorkupRequest
from workup.audit import verify_evidence

ANSWERS = [f"Zebediah has had the pain for {days} days, and it is worse when he climbs stairs." for days in (2, 3, 4)]


@pytest.fixture
def client(visits):
    with Client(visits.url) as client:
        yield client


def test_an_interview_reuses_its_turns_survives_a_restart_and_replays(visits, client):
    answers = iter(ANSWERS)

    def ask(question):
        if (answer := next(answers)) is ANSWERS[0]:
            visits.kill(visits.api)
            visits.kill(visits.worker)
            visits.start_api(visits.port)
            visits.start_worker(WORKUP_SLOTS="4")
        return answer

    begun = client.submit(WorkupRequest(case=f"My chest hurts. {ANSWERS[0]}", chain="visit"))
    waiting = client.interview(begun, ask)
    assert (waiting.id, waiting.status, waiting.waiting_for.stage) == (begun.id, "needs_input", "ddx")
    done = client.wait(client.resume(waiting, ResumeRequest(inputs={"ddx": "A wheeze."})))
    assert (done.status, [job.answer for job in done.jobs]) == ("succeeded", [*ANSWERS, None, None])
    second, third = (job.result for job in done.jobs[1:3])
    # Whole pages of 16 tokens are reused.
    assert third.cached_tokens > second.prompt_tokens - 16 > 100

    evidence = client.evidence(done)
    assert verify_evidence(evidence, client.ledger()).ok
    history = [each["content"] for each in evidence.jobs[3].request["messages"][2:]]
    assert history == [words for job in done.jobs[:3] for words in (job.question, job.answer)]
    replayed = client.wait(client.replay(done))
    assert (replayed.status, [job.replay.identical for job in replayed.jobs]) == ("succeeded", [True] * 5)


def test_a_webhook_tells_of_each_wait_and_holds_no_patient_text(visits, client):
    workup = client.submit(WorkupRequest(case=ANSWERS[0], chain="visit", webhook=f"{visits.receiver.url}/200"))
    asked = client.wait(workup)
    wait_until(lambda: visits.receiver.requests_about({"id": workup.id}))
    client.wait(client.answer(asked, ANSWERS[1], done=True))
    heard = wait_until(lambda: (found := visits.receiver.requests_about({"id": workup.id}))[1:] and found)
    assert [(each["type"], each["data"]["input"]) for each in map(verify_webhook, heard)] == [
        ("workup.input_needed", {"stage": "ask", "turn": 1}),
        ("workup.input_needed", {"stage": "ddx", "turn": None}),
    ]
    for told in (*(each["body"].decode() for each in heard), visits.logs()):
        assert "Zebediah" not in told and asked.waiting_for.question not in told


def test_a_stream_goes_on_across_a_turn_with_nothing_repeated(client):
    workup, after = client.submit(WorkupRequest(case="A cough.", chain="chat")), None
    for turn in (1, 2):
        *events, end = client.stream(workup, after)
        assert (end.item.waiting_for.turn, {event.job_id for event in events}) == (turn, {end.item.jobs[-1].id})
        assert "".join(event.text for event in events).strip() == end.item.waiting_for.question
        workup, after = client.answer(end.item, "Yes."), end.id
    client.cancel(workup)


def test_a_merge_stage_reads_the_list_of_a_fan_outs_outputs(client):
    done = client.wait(client.submit(WorkupRequest(case="A cough.", chain="branches", inputs={"ddx": "A wheeze."})))
    ddx, *tests, _ = done.jobs
    assert (done.status, done.skipped) == ("succeeded", ["refer"])
    prompts = [job.request["messages"][-1]["content"] for job in client.evidence(done).jobs]
    assert prompts[1:3] == [f"Test for {item}".strip() for item in ddx.result.json["differential"]]
    outputs = [job.result.json for job in tests]
    assert prompts[3] == f"Ordered: {'+'.join(each['order'] for each in outputs)} of {json.dumps(outputs)}"
    assert [job.replay.identical for job in client.wait(client.replay(done)).jobs] == [True] * 4
