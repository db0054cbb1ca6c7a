"""A real worker and API in front of a vLLM server that becomes unavailable, changes and fails."""

import json

import pytest

from tests.support import media as made
from tests.support import pdfs
from tests.support.releases import write_stage_project
from tests.support.site import Site, wait_until
from tests.support.vllm import FakeVllmServer
from workup import Client, WorkupError
from workup.broker import messages

TEXT = {"stage": "base", "prompt": "hi", "response_format": "text", "max_new_tokens": 12}


@pytest.fixture(scope="module")
def running(tmp_path_factory, tiny_llama, replies):
    vllm = FakeVllmServer(replies)
    environment = {"WORKUP_BASE_MODEL_ALIAS": "base", "WORKUP_MAX_ATTEMPTS": "1"}
    with Site(tmp_path_factory.mktemp("site"), tiny_llama, **environment) as site:
        site.start_worker(wait=False, WORKUP_VLLM_URL=vllm.url, WORKUP_SLOTS="2")
        site.start_api()
        site.worker_ready(site.worker)
        yield site, vllm
    vllm.stop()


@pytest.fixture
def site(running):
    return running[0]


@pytest.fixture
def vllm(running):
    site, vllm = running
    vllm.requests.clear()
    yield vllm
    vllm.reset()
    # The server may just have changed back. Once a job has ended, the worker has noticed that.
    site.job(**TEXT)
    assert not vllm.replies.missing


def health(site):
    return site.http.get("/health").json()


def replay(site, job):
    return site.finish(site.submit(f"/v1/jobs/{job['id']}/replay"))["replay"]


def test_a_pdf_reaches_the_prompt_as_text(site):
    asked = {"stage": "base", "response_format": "text", "max_new_tokens": 0}
    read = site.job(**asked, messages=made.chat(made.pdf_part(pdfs.document())))
    typed = site.job(**asked, prompt="[Attachment 1]\nAllergies:\n[End of attachment 1]")
    assert read["status"] == "succeeded"
    assert read["receipt"]["input_tokens_sha256"] == typed["receipt"]["input_tokens_sha256"]


def test_a_release_is_refused_by_name_and_nothing_changes(site, tiny_llama, tmp_path):
    with Client(site.url) as client, pytest.raises(WorkupError, match=r"v2 was refused\. .* on a vLLM server"):
        client.add_release(write_stage_project(tmp_path, tiny_llama), "v2")
    assert site.http.get("/v1/releases").json()["default"] == "initial"


def test_a_workup_runs_on_its_four_adapters_replays_and_is_erased(site, vllm):
    done = site.workup()
    assert [(job["status"], job["attempts"]) for job in done["jobs"]] == [("succeeded", 1)] * 4
    assert [list(job["result"]["json"]) for job in done["jobs"]] == [
        ["complaint"],
        ["examine"],
        ["differential"],
        ["urgent"],
    ]
    assert list(dict.fromkeys(body["model"] for body in vllm.streams)) == ["hpi", "pe", "ddx", "cdf"]
    assert "Chest pain" not in json.dumps(vllm.requests)

    again = replay(site, done["jobs"][3])
    assert again["identical"] and not again["differences"] and "same bytes are not promised" in again["notice"]
    shown = health(site)
    assert shown["runner"] is None and shown["vllm_version"] and len(shown["loaded_adapters"]) == 4
    (remains,) = site.http.delete(f"/v1/workups/{done['id']}").json()["remains"]
    assert "prefix cache" in remains


def test_a_server_that_stops_in_mid_job_and_returns_as_another_version_loses_nothing(site, vllm):
    undisturbed, version = site.job(**TEXT), health(site)["vllm_version"]
    vllm.hold_after = 1
    jobs = [site.submit(**TEXT)]
    assert vllm.holding.wait(60)
    vllm.stop()
    wait_until(lambda: "does not answer" in (health(site)["model_load_error"] or ""))
    assert health(site)["model_status"] == "not_loaded" and site.http.get("/ready").status_code == 503
    jobs.append(site.submit(**TEXT))

    def models(path, body, status, text):
        return status, text.replace('"root":"base"', '"root":"another"')

    vllm.reset()
    vllm.alter, sent = models, len(vllm.streams)
    vllm.start()
    wait_until(lambda: "serves another" in (health(site)["model_load_error"] or ""))
    # The paused worker leaves the message in the queue.
    wait_until(lambda: site.broker.redis.llen(messages.QUEUE), 15)
    assert [(site.read(job)["status"], site.read(job)["attempts"]) for job in jobs] == [("queued", 0)] * 2
    assert len(vllm.streams) == sent

    vllm.alter = lambda path, body, status, text: (status, text.replace(version, "9.9.9"))
    for job in map(site.finish, jobs):
        assert (job["result"], job["attempts"]) == (undisturbed["result"], 1)
        assert job["receipt"]["engine_sha256"] != undisturbed["receipt"]["engine_sha256"]
    assert replay(site, undisturbed)["differences"]["vllm_version"] == {"original": version, "replay": "9.9.9"}


def test_a_server_whose_options_changed_unseen_gives_no_result_under_the_old_fingerprint(site, vllm):
    undisturbed = site.job(**TEXT)
    vllm.alter = lambda path, body, status, text: (status, text.replace('fingerprint":"', 'fingerprint":"other-'))
    assert replay(site, undisturbed)["differences"]["vllm_fingerprint"]["replay"].startswith("other-")


@pytest.mark.parametrize(("status", "code", "tries"), [(400, "vllm_refused", 1), (500, "generation_failed", 3)])
def test_a_job_that_the_server_always_fails_ends_without_the_servers_words(site, vllm, status, code, tries):
    site.job(**TEXT)
    error = json.dumps({"error": {"message": "Mrs Okafor", "param": "Okafor", "type": "Okafor", "code": status}})
    vllm.alter = lambda path, body, *_: (200, f"data: {error}") if body and body.get("stream") else None
    sent, job = len(vllm.streams), site.job(**TEXT)
    assert (job["error"]["code"], len(vllm.streams) - sent) == (code, tries)
    assert "Okafor" not in json.dumps(job) + site.logs()


def test_a_job_that_the_server_holds_is_cancelled_or_ends_at_its_deadline(site, vllm):
    vllm.hold_after = 1
    held = site.submit(**TEXT)
    assert vllm.holding.wait(60)
    assert site.job(**TEXT, deadline_seconds=0.3)["error"]["code"] == "deadline_exceeded"
    site.http.post(f"/v1/jobs/{held['id']}/cancel")
    # The worker logs the job's start, and then that it has let go.
    wait_until(lambda: site.worker.log.read_text().count(held["id"]) == 2)
    vllm.resume.set()
    assert vllm.left.wait(60) and site.read(held)["status"] == "cancelled"
