import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import wait_until
from workup.types import limits


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else {"type": "string"}


@pytest.mark.parametrize(
    "fields, place, cause",
    [
        ({"temprature": 1}, ["temprature"], "Extra inputs"),
        ({"max_new_tokens": limits.NEW_TOKENS + 1}, ["max_new_tokens"], "32768"),
        ({"max_new_tokens": 0}, [], "only counts"),
        ({"seed": 2**53}, ["seed"], "less than"),
        ({"priority": "urgent"}, ["priority"], "'high'"),
        ({"group": "a b"}, ["group"], "pattern"),
        ({"stop": [""]}, ["stop", 0], "at least 1"),
        ({"metadata": {"a": "x" * limits.METADATA_BYTES}}, ["metadata"], "16384 bytes"),
        ({"messages": [{"role": "user", "content": "x"}] * 1001}, ["messages"], "1000"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, ["messages", 0], "needs `url`"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"n": 2**60}]}]}, ["messages", 0], "too large"),
        ({"case": "x"}, [], "not both"),
        ({"schema": {"type": "object"}, "choices": ["a"]}, [], "not both"),
        ({"schema": {"type": "objekt"}}, ["schema"], "type"),
        ({"schema": {"$ref": "http://127.0.0.1/schema.json"}}, ["schema"], "$ref"),
        ({"schema": {"description": "x" * limits.SCHEMA_BYTES}}, ["schema"], "65536 bytes"),
        ({"schema": nested(limits.SCHEMA_DEPTH + 1)}, ["schema"], "32"),
        ({"webhook": "http://127.0.0.1/hook"}, ["webhook"], "WORKUP_WEBHOOK_URLS"),
        ({"prompt": "\ud800"}, ["prompt"], "surrogate"),
        ({"temperature": float("nan")}, ["temperature"], "NaN"),
        ({"metadata": {"a": [float("inf")]}}, ["metadata", "a", 0], "infinity"),
    ],
)
def test_a_bad_field_is_named_with_its_cause_and_nothing_is_queued(live, fields, place, cause):
    newest = live.http.get("/v1/jobs?limit=1").json()["items"]
    response = live.http.post("/v1/jobs", content=json.dumps({"prompt": "secret words", **fields}))
    error = response.json()["detail"][0]
    assert (response.status_code, error["loc"][1 : len(place) + 1]) == (422, place)
    assert cause in error["msg"]
    assert "secret words" not in response.text
    assert [job["id"] for job in live.http.get("/v1/jobs?limit=1").json()["items"]] == [job["id"] for job in newest]


@pytest.mark.parametrize(
    "fields, rule",
    [
        ({"max_new_tokens": limits.NEW_TOKENS + 1}, {"le": limits.NEW_TOKENS}),
        ({"deadline_seconds": 0}, {"gt": 0}),
        ({"stop": ["a"] * 17}, {"max_length": 16}),
        ({"case": " "}, {"min_length": 1}),
        ({"metadata": {"a": "x" * limits.METADATA_BYTES}}, {"max_bytes": limits.METADATA_BYTES}),
        ({"priority": "secret"}, {"expected": "'high', 'normal' or 'low'"}),
        ({"prompt": "x", "case": "secret"}, None),
    ],
)
def test_a_field_error_states_its_rule_as_data(live, fields, rule):
    assert live.http.post("/v1/jobs", json=fields).json()["detail"][0].get("ctx") == rule


@pytest.mark.parametrize(
    "fields, code, param",
    [
        ({"prompt": "x", "stage": "pe", "max_new_tokens": 1}, "incomplete_json", "max_new_tokens"),
        ({"prompt_token_ids": [5] * 70_000}, "context_exceeded", "prompt"),
    ],
)
def test_a_job_with_too_few_tokens_names_the_field_to_change(live, fields, code, param):
    error = live.job(**fields)["error"]
    assert (error["code"], error["param"]) == (code, param)


def test_a_list_is_refused_at_its_first_bad_item_and_a_long_key_is_not_repeated(live):
    first, second = live.http.post("/v1/jobs", json={"prompt_token_ids": [-1] * 9000, "k" * 9000: 0}).json()["detail"]
    assert (first["loc"], second["loc"]) == (["body", "prompt_token_ids", 0], ["body", "k" * 200])


@pytest.mark.parametrize(
    "item, count, cause",
    [([], 200_000, "brackets"), (0, 1_000_000, "commas"), ("\n" * 1000, 2500, "2000000 bytes")],
    ids=range(3),
)
def test_a_body_with_too_many_values_is_refused_before_it_is_parsed(live, item, count, cause):
    response = live.http.post("/v1/jobs", json={"stop": [item] * (count + 2)})
    assert (response.status_code, response.json()["code"]) == (413, "body_too_large")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    "content, cause",
    [
        (b'{"prompt": "x",}', "line 1, column"),
        (b'{"prompt": "\xe9"}', "UTF-8"),
        (b"[]", "dictionary"),
        (b'{"seed": ' + b"9" * 5000 + b"}", "digits"),
        (b'{"metadata": ' + b"[" * 100 + b"]" * 100 + b"}", "64 levels"),
        (b"[" * 100_000, "64 levels"),
    ],
    ids=range(6),
)
def test_a_body_that_cannot_be_read_says_why(live, content, cause):
    response = live.http.post("/v1/jobs", content=content)
    assert response.status_code == 422
    assert cause in response.json()["detail"][0]["msg"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_odd_text_in_a_body_as_people_save_it_arrives_whole(live, encoding):
    text = "5 µg 🫀 \u2028 \x00 </s> \\u0041 \"'"
    body = {"prompt": text, "max_new_tokens": 1, "metadata": {text: text}}
    job = live.finish(live.http.post("/v1/jobs", content=json.dumps(body, ensure_ascii=False).encode(encoding)).json())
    assert job["metadata"] == {text: text}
    assert (
        live.http.get(f"/v1/jobs/{job['id']}/evidence").json()["jobs"][0]["request"]["messages"][0]["content"] == text
    )


@pytest.mark.parametrize(
    "method, path, status",
    [
        ("GET", "/v1/jobs/nothing", 404),
        ("POST", "/v1/workups/nothing/cancel", 404),
        ("GET", "/nowhere", 404),
        ("PUT", "/v1/jobs", 405),
        ("GET", "/v1/jobs?state=failed", 422),
        ("GET", "/v1/jobs/x?wait=nan", 422),
        ("POST", "/v1/jobs", 400),
    ],
)
def test_every_refusal_is_json_with_a_code(live, method, path, status):
    response = live.http.request(method, path)
    assert (response.status_code, set(response.json())) == (status, {"detail", "code"})


def test_limits_on_size_depth_and_waiting_refuse_at_once_and_leave_room_for_others(site):
    site.start_api(WORKUP_MAX_BODY_BYTES="1000", WORKUP_MAX_QUEUED="2", WORKUP_MAX_WAITING_CLIENTS="20")
    large = json.dumps({"prompt": "x" * 1000}).encode()
    for content in (large, iter([large])):
        refusal = site.http.post("/v1/jobs", content=content)
        assert (refusal.status_code, refusal.json()["detail"]) == (413, "The body is over 1000 bytes.")
        assert refusal.json()["limits"] == {"body_bytes": 1000, "media_bytes": None}

    first = site.submit(prompt="x")
    with ThreadPoolExecutor(21) as pool:
        polls = [pool.submit(site.http.get, f"/v1/jobs/{first['id']}?wait=60") for _ in range(21)]
        (refused,) = wait_until(lambda: [poll.result() for poll in polls if poll.done()])
        assert (refused.status_code, refused.json()["code"]) == (429, "too_many_waiting")
        site.submit(prompt="x")
        full = site.http.post("/v1/jobs", json={"prompt": "x"})
        assert (full.status_code, full.json()["code"], full.headers["Retry-After"]) == (429, "queue_full", "2")
        site.http.post(f"/v1/jobs/{first['id']}/cancel")
    assert [poll.result().json().get("status") for poll in polls].count("cancelled") == 20
    site.submit(prompt="x")
