import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

SHORT = {"prompt": "cough", "max_new_tokens": 8}
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_job_is_accepted_with_its_location_and_ends_with_a_receipt(live):
    response = live.http.post("/v1/jobs", json={**SHORT, "adapter_key": " PE ", "response_format": "text"})
    assert (response.status_code, response.json()["status"], response.json()["stage"]) == (202, "queued", "pe")
    job = live.http.get(response.headers["Location"], params={"wait": 60}).json()
    assert (job["status"], job["attempts"], job["queue_position"], job["error"]) == ("succeeded", 1, None, None)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert job["receipt"]["input_sha256"] == sha256("<s>[INST] cough [/INST]")
    assert job["receipt"]["output_sha256"] == sha256(job["result"]["text"])
    assert job["receipt"]["parent"] is None


def test_a_schema_and_choices_hold_the_output(live):
    result = live.job(prompt="well?", schema=SCHEMA)["result"]
    assert result["json"] == json.loads(result["text"])
    assert result["json"] in ({"ok": True}, {"ok": False})
    assert live.job(prompt="well?", choices=["up", "down"])["result"]["text"] in ("up", "down")


def test_a_case_takes_the_stages_own_prompt_and_schema(live):
    job = live.job(stage="hpi", case="Fever.")
    assert job["receipt"]["input_sha256"] == sha256("<s>[INST] Take a history.\n\nFever. [/INST]")
    assert list(job["result"]["json"]) == ["complaint"]


def test_json_that_runs_out_of_tokens_fails_with_the_partial_hash(live):
    job = live.job(prompt="x", schema=SCHEMA, max_new_tokens=2)
    assert (job["status"], job["error"]["code"], job["result"]) == ("failed", "incomplete_json", None)
    assert len(job["receipt"]["output_sha256"]) == 64


def test_json_that_may_close_says_that_it_did(live):
    endless = {"type": "object", "properties": {"a": {"type": "array", "items": {"const": "x"}}}, "required": ["a"]}
    # Token 96 is the byte "]", and the others are the tokens that hold one: the list can never end by itself.
    barred = {str(token): -100 for token in (96, *range(260, 512))}
    job = live.job(prompt="x", schema=endless, on_limit="close", logit_bias=barred, max_new_tokens=300)
    assert job["result"]["finish_reason"] == "closed_early"
    assert set(job["result"]["json"]["a"]) == {"x"}


def test_a_prompt_longer_than_the_context_is_refused_with_both_numbers(live):
    job = live.job(prompt="pain " * 5000, max_new_tokens=1)
    assert job["error"]["code"] == "context_exceeded"
    assert "4096" in job["error"]["message"] and "500" in job["error"]["message"]


def test_sampling_follows_the_jobs_own_seed(live):
    sampled = {**SHORT, "do_sample": True, "temperature": 1, "max_new_tokens": 20}
    jobs = [live.submit(**sampled, seed=seed) for seed in (0, 1, 0)]
    first, other, again = (live.finish(job)["receipt"] for job in jobs)
    assert first == again
    assert first["output_sha256"] != other["output_sha256"]


def test_the_request_hash_covers_what_decides_the_output_and_nothing_else(live):
    def request_hash(**body):
        return live.job(**{**SHORT, **body})["receipt"]["request_sha256"]

    plain = request_hash()
    assert plain == request_hash(seed=42, priority="low", group="g", metadata={"a": 1}, top_p=0.5)
    assert plain == request_hash(prompt="", messages=[{"role": "user", "content": "cough"}])
    assert plain != request_hash(max_new_tokens=9)
    orders = [{"type": "object", "properties": dict.fromkeys(names, True)} for names in ("ab", "ba")]
    assert request_hash(schema=orders[0]) != request_hash(schema=orders[1])


@pytest.mark.parametrize("path, body", [("/v1/jobs", SHORT), ("/v1/workups", {"case": "Fever.", "seed": 1})])
def test_an_idempotency_key_gives_one_job_however_often_it_is_sent(live, path, body):
    headers = {"Idempotency-Key": str(uuid4())}
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: live.http.post(path, json=body, headers=headers), range(6)))
    answers.append(live.http.post(path, json=dict(reversed(body.items())), headers=headers))
    assert {(answer.status_code, answer.json()["id"]) for answer in answers} == {(202, answers[0].json()["id"])}
    other = live.http.post(path, json={**body, "seed": 2}, headers=headers)
    assert (other.status_code, other.json()["code"]) == (409, "idempotency_conflict")


def test_jobs_are_listed_newest_first_by_filter_and_cursor(live):
    group = str(uuid4())
    ids = [live.job(**SHORT, response_format="text", stage=stage, group=group)["id"] for stage in ("pe", "ddx") * 3]

    def listed(**filters):
        found, cursor = [], ""
        while cursor is not None:
            page = live.http.get("/v1/jobs", params={"group": group, "limit": 2, "cursor": cursor, **filters}).json()
            found, cursor = found + [job["id"] for job in page["items"]], page["next_cursor"]
        return found

    assert listed() == listed(status="succeeded") == ids[::-1]
    assert listed(stage="pe") == ids[4::-2]
    assert listed(status="failed") == []


def test_jobs_wait_for_a_worker_and_then_run_by_priority(idle):
    jobs = [idle.submit(**SHORT, priority=priority) for priority in ("low", "normal", "high", "normal")]
    chain = idle.submit("/v1/workups", case="Fever.", priority="high")
    cancelled = idle.submit(**SHORT, priority="low")
    assert [idle.read(job, wait=0.01)["queue_position"] for job in jobs] == [5, 3, 1, 4]
    assert idle.http.post(f"/v1/jobs/{cancelled['id']}/cancel").json()["status"] == "cancelled"

    idle.start_worker()
    low, normal, high, later = (idle.finish(job)["ledger_seq"] for job in jobs)
    stages = [job["ledger_seq"] for job in idle.finish(chain)["jobs"]]
    assert [high, *stages, normal, later, low] == list(range(2, 10))
    assert idle.read(cancelled)["attempts"] == 0


def test_cancelling_a_job_that_has_ended_changes_nothing(live):
    job = live.job(**SHORT)
    assert live.http.post(f"/v1/jobs/{job['id']}/cancel").json() == job


def test_a_deadline_passes_even_with_no_worker(idle):
    assert idle.job(**SHORT, deadline_seconds=0.01)["error"]["code"] == "deadline_exceeded"


def test_stages_are_listed_with_their_schemas_and_adapters(live):
    answer = live.http.get("/v1/stages").json()
    assert answer["chain"] == [stage["name"] for stage in answer["stages"]] == ["hpi", "pe", "ddx", "cdf"]
    assert answer["stages"][3]["schema"]["required"] == ["urgent"]
    assert answer["stages"][3]["adapter"].endswith("cdf")


def test_a_cut_value_is_named_or_on_request_fails_the_job(live, mistral_tokenizer):
    asked = {"case": "Cough.", "logit_bias": {str(mistral_tokenizer.convert_tokens_to_ids("e")): 100}}
    assert live.job(**asked)["result"]["cut"] == ["/complaint"]
    failed = live.job(**asked, on_cut="fail")
    assert (failed["error"]["code"], failed["result"]) == ("value_cut", None) and "/complaint" in failed["error"][
        "message"
    ]
    assert live.job(path=f"/v1/jobs/{failed['id']}/replay")["replay"]["identical"]


def test_choices_that_cannot_run_are_refused_at_once(live):
    assert live.http.post("/v1/jobs", json={"prompt": "x", "choices": ["a", " "]}).json()["code"] == "invalid_schema"
