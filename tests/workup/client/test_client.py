import hashlib
import json
import re
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import workup
from tests.support import ROOT
from tests.support.clinic import CORRECTED, submit_and_wait
from tests.support.proxy import intercepting_proxy, pass_through
from tests.support.site import LONG_JOB
from workup import Client, JobRequest, ResumeRequest, WorkupError, WorkupRequest
from workup.client import connection

SHORT = {**LONG_JOB, "max_new_tokens": 12}


@pytest.fixture
def pauses(monkeypatch):
    """Replaces the client's clock with one that advances only when it sleeps. Returns the list of its sleeps."""
    slept = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: 1 + sum(slept)))
    return slept


def failure(call, *arguments):
    with pytest.raises(WorkupError) as caught:
        call(*arguments)
    return caught.value


def test_the_public_names_all_exist_and_none_loads_torch_or_flask():
    program = (
        "import sys, workup.cli; light = {'pydantic', 'httpx', 'rich', 'celery'} & set(sys.modules);"
        "from workup import *; print(light, {'torch', 'flask'} & set(sys.modules), Client.__name__, canvas.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() set() Client workup.canvas\n"
    assert not hasattr(workup, "Connection")


def test_the_manuals_examples_run(live, monkeypatch, capsys):
    monkeypatch.setenv("WORKUP_URL", live.url)
    page = (ROOT / "docs/reference/client.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if "attach(" not in example and "interview(" not in example:
            exec(example, names)
    names["client"].close()
    assert names["job"].receipt.output_sha256 in capsys.readouterr().out
    assert [job.status for job in names["done"].jobs] == ["succeeded"] * 4


def test_a_workup_stops_resumes_replays_and_is_erased(client):
    first = client.wait(client.submit(WorkupRequest(case="A cough.", stages=["hpi", "pe"])))
    done = client.wait(client.resume(first, ResumeRequest(inputs={"ddx": "Crackles."})))
    assert [(job.stage, job.status) for job in done.jobs] == [(name, "succeeded") for name in client.stages().chain]
    assert done.id == first.id and [each.id for each in client.workups(id_prefix=done.id[:13])] == [done.id]
    assert [job.id for job in client.jobs(id_prefix=done.jobs[1].id[:13])] == [done.jobs[1].id]
    assert done.jobs[2].result.json == json.loads(done.jobs[2].result.text)
    assert (client.request(done).case, client.request(done).inputs) == ("A cough.", {"ddx": "Crackles."})
    assert [client.request(job).input for job in done.jobs] == [None, None, "Crackles.", None]
    assert all(job.replay.identical for job in client.wait(client.replay(done)).jobs)
    assert {job.text_state for job in client.erase(done).jobs} == {"erased"}
    assert failure(client.request, done).code == "text_gone"


def test_a_reviewers_call_whose_answer_is_lost_takes_effect_once(clinic, pauses):
    def lose_every_other(request, response):
        answers.append(response.status_code)
        return len(answers) % 2 == 0 and pass_through(response)

    held, answers = submit_and_wait(clinic, stages=["hpi"]), []
    with intercepting_proxy(clinic.url, lose_every_other) as url, Client(url, "ito-key") as ito:
        rejected = ito.reject(ito.sign(ito.amend(held, "hpi", CORRECTED)), "Wrong patient.")
    assert len(answers) == 6 and rejected.id == held.id
    decisions = [event.kind for event in rejected.history if event.by == "ito"]
    assert decisions == ["amendment", "signature", "rejection"]


def test_a_wait_that_times_out_does_not_end_the_job(api_site):
    with Client(api_site.url) as client:
        job = client.submit(JobRequest(**SHORT))
        with pytest.raises(TimeoutError):
            client.wait(job, timeout=0)
        assert client.job(job.id).status == "queued"
        assert client.cancel(job).status == client.wait(job).status == "cancelled"


def test_a_list_goes_through_every_page(client, monkeypatch):
    monkeypatch.setattr("workup.types.limits.PAGE_SIZE", 2)
    group = uuid.uuid4().hex
    made = [client.wait(client.submit(JobRequest(**SHORT, group=group))).id for _ in range(5)]
    assert [job.id for job in client.jobs(group=group)] == made[::-1]
    assert sorted(client.erase_group(group)) == sorted(made)


def test_a_submission_whose_answers_are_lost_makes_one_job(live, client, pauses):
    group = uuid.uuid4().hex
    with (
        intercepting_proxy(live.url, lambda _, response: len(pauses) >= 3 and pass_through(response)) as url,
        Client(url) as flaky,
    ):
        job = flaky.submit(JobRequest(**SHORT, group=group))
    assert len(pauses) == 3
    assert [each.id for each in client.jobs(group=group)] == [job.id]


def test_a_callers_own_key_gives_the_same_job_and_refuses_another_request(client):
    key = uuid.uuid4().hex
    assert len({client.submit(JobRequest(**SHORT), idempotency_key=key).id for _ in range(2)}) == 1
    with pytest.raises(WorkupError) as refusal:
        client.submit(JobRequest(**SHORT, seed=1), idempotency_key=key)
    assert refusal.value.code == "idempotency_conflict"


def test_retry_after_is_honoured_until_the_stated_end(live, pauses):
    busy = 429, {"Retry-After": "7"}, b'{"code": "queue_full", "detail": "Full."}'
    with intercepting_proxy(live.url, lambda *_: busy) as url, Client(url, retry_seconds=30) as client:
        assert failure(client.stages).code == "queue_full"
    assert min(pauses) >= 7
    assert 23 <= sum(pauses) <= 30


@pytest.mark.parametrize("url", ["http://999.1.1.1", "http://☃..x", " http://localhost", "http://a:70000", "a:8000"])
def test_an_address_that_cannot_be_called_is_a_setup_error(url):
    assert failure(Client, url).code == "setup"


def test_a_refusal_names_the_field_and_is_not_retried(client, pauses):
    with pytest.raises(WorkupError, match="stages: choose from hpi") as refusal:
        client.submit(WorkupRequest(case="A cough.", stages=["plan"]))
    assert (refusal.value.code, pauses) == ("invalid_request", [])


@pytest.mark.parametrize("name", ["", "..", "a/../../ledger/head", "x?wait=1"])
def test_an_id_cannot_name_another_route(client, name):
    assert failure(client.job, name).code == "not_found"


def test_an_output_changed_on_the_way_is_refused_by_every_route(live, client):
    group = uuid.uuid4().hex
    done = client.wait(client.submit(WorkupRequest(case="A rash.", stages=["hpi"], group=group)))

    def change(_, response):
        return 200, {}, response.content.replace(b"complaint", b"compliant")

    with intercepting_proxy(live.url, change) as url, Client(url) as misled:
        for read in (
            lambda: misled.job(done.jobs[0].id),
            lambda: misled.workup(done.id),
            lambda: list(misled.workups(group=group)),
            lambda: list(misled.stream(done)),
        ):
            assert failure(read).code == "hash_mismatch"


def test_a_stream_cut_in_mid_event_repeats_and_drops_nothing(live, client, pauses):
    done = client.wait(client.submit(WorkupRequest(case="A fever.")))

    def cut(_, response):
        end = response.content.index(b"\n\n", response.content.index(b"data:"))
        return 200, {"Content-Length": len(response.content)}, response.content[: end + 30]

    with intercepting_proxy(live.url, cut) as url, Client(url) as flaky:
        events = list(flaky.stream(done))
    assert events == list(client.stream(done))
    assert len(pauses) == len(events) - 1
    for job in done.jobs:
        text = "".join(event.text for event in events if event.job_id == job.id)
        assert hashlib.sha256(text.encode()).hexdigest() == job.receipt.output_sha256


def test_a_raw_line_separator_in_an_event_does_not_split_it(live, client):
    job = client.wait(client.submit(JobRequest(stage="base", prompt="hi", choices=["a\u2028b"])))

    def unescape(_, response):
        return 200, {}, response.content.replace(rb"\u2028", "\u2028".encode())

    with intercepting_proxy(live.url, unescape) as url, Client(url) as plain:
        assert "".join(event.text for event in plain.stream(job)) == "a\u2028b"


def test_an_export_that_breaks_off_is_an_error(live, client):
    client.wait(client.submit(JobRequest(**SHORT)))
    with intercepting_proxy(live.url, lambda _, response: (200, {}, response.content[:-20])) as url, Client(url) as cut:
        assert "ended before its signed head" in failure(list, cut.ledger()).message


def test_calls_survive_restarts_of_the_api_and_of_redis(site):
    site.start_api()
    with Client(site.url) as client, ThreadPoolExecutor() as background:
        job = client.submit(JobRequest(**SHORT))
        events = client.stream(job)
        assert next(events).item.status == "queued"
        rest, waited = background.submit(list, events), background.submit(client.wait, job)
        site.kill(site.api)
        second = background.submit(client.submit, JobRequest(**SHORT))
        site.start_api(site.port)
        second.result()
        site.kill(site.redis)
        third = background.submit(client.submit, JobRequest(**SHORT))
        site.start_redis()
        assert [each.id for each in client.jobs()][-2:] == [second.result().id, job.id]
        assert third.result().id == next(client.jobs()).id and len(list(client.jobs())) == 3
        client.cancel(job)
        assert [event.kind for event in rest.result()] == ["state", "end"]
        assert waited.result().status == "cancelled"
