"""A request that is sent again with its key runs once, on every route."""

import uuid

import pytest

from tests.api.openai.clients import HI, NO_EOS, jobs_in
from workup.audit import ledger


@pytest.mark.parametrize(
    ("path", "body", "jobs"),
    [
        ("/generate", {"prompt": "x", "max_new_tokens": 4}, 1),
        ("/v1/completions", {"model": "base", "prompt": ["a", "b"], "n": 2}, 4),
        ("/v1/chat/completions", {"model": "base", "messages": HI, "max_tokens": 4}, 1),
        ("/v1/count_tokens", {"model": "base", "prompt": "x"}, 1),
    ],
)
def test_a_synchronous_route_gives_the_same_answer_from_the_same_jobs(live, path, body, jobs):
    def send(**changes):
        return live.http.post(path, json=body | changes, headers={"Idempotency-Key": key})

    key, before = str(uuid.uuid4()), live.query(ledger.count)
    first, second = send(), send()
    assert (first.status_code, first.json()) == (200, second.json())
    assert live.query(ledger.count) - before == jobs
    assert send(metadata={"other": 1}).status_code == 409


def test_a_stream_that_broke_off_is_whole_when_it_is_asked_for_again(live):
    group = str(uuid.uuid4())
    body = {"model": "base", "messages": HI, "max_tokens": 600, "logit_bias": NO_EOS, "group": group, "stream": True}
    sent = {"json": body, "headers": {"Idempotency-Key": group}}
    with live.http.stream("POST", "/v1/chat/completions", **sent) as response:
        next(response.iter_lines())
    assert '"finish_reason":"length"' in live.http.post("/v1/chat/completions", **sent).text.replace(" ", "")
    assert [job["status"] for job in jobs_in(live, group)] == ["succeeded"]
