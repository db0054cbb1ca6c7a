"""Releases from end to end, on one shared installation. A test that needs another release adds its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.engines import edit_json
from tests.support.releases import retrain, write_stage_project
from tests.support.site import Site, wait_until
from workup import Client, JobRequest, ResumeRequest, WorkupError, WorkupRequest
from workup.db import Transaction
from workup.maintenance import backup, restore
from workup.releases import catalog

CASE = "Chest pain for two days."
MORE = """
[stages.note]
adapter = "pe"
template = "Write up: {{ hpi }}"
choices = ["short", "long"]

[chains]
brief = ["hpi", "note"]
"""
CANVAS = """
from celery import Celery
from workup import canvas
app = Celery(broker=canvas.redis_url(), backend=canvas.redis_url())
flow = canvas.stage("hpi", case="Fever.", release="v2") | canvas.stage("note", release="v2")
print(flow.tasks[1].task, canvas.job_id(flow.delay().get(timeout=60)))
"""


@pytest.fixture(scope="module")
def _installation(tmp_path_factory, tiny_mistral):
    """The worker starts on a folder, a trainer saves another `pe` in it, and that folder is added as v2."""
    folder = tmp_path_factory.mktemp("releases")
    file = write_stage_project(folder / "project", tiny_mistral)
    environment = {f"{stage}_ADAPTER_ID": "" for stage in ("HPI", "PE", "DDX", "CDF")}
    environment |= {"WORKUP_STAGES": str(file), "WORKUP_CACHE_DIR": str(folder / "cache"), "WORKUP_SLOTS": "1"}
    with Site(folder, tiny_mistral, **environment, WORKUP_API_KEYS="ana:a:admin,bo:b") as site:
        site.start_api()
        site.start_worker()
        ana = Client(site.url, "a")
        installation = SimpleNamespace(site=site, file=file, ana=ana, bo=Client(site.url, "b"))
        installation.run = lambda **fields: ana.wait(ana.submit(WorkupRequest(case=CASE, **fields)))
        installation.first = installation.run()
        installation.before = ana.releases()
        ana.add_release(write_stage_project(file.parent, tiny_mistral, MORE, pe=7), "v2")
        installation.after, installation.pieces = installation.bo.releases(), pieces(site)
        yield installation


@pytest.fixture
def installation(_installation):
    """Each test finds one worker, the release `v2`, and `initial` as the default."""
    # Restarting the API replaces this client.
    _installation.site.http.headers["Authorization"] = "Bearer a"
    if not _installation.site.workers():
        _installation.site.start_worker()
    if _installation.ana.releases().default != "initial":
        _installation.ana.use_release("initial")
    return _installation


def hashes(workup):
    assert workup.status == "succeeded", [job.error for job in workup.jobs]
    return [(job.receipt.engine_sha256, job.receipt.output_sha256) for job in workup.jobs]


def refusal(call, *arguments, **options):
    with pytest.raises(WorkupError) as caught:
        call(*arguments, **options)
    return caught.value


def pieces(site):
    return set(site.query(Transaction.column, "SELECT sha256 FROM wu_blobs"))


def test_the_stages_that_the_worker_started_with_stay_the_default_when_a_release_is_added(installation):
    assert (installation.before.default, installation.before.history, installation.first.release) == (
        "initial",
        [],
        "initial",
    )
    assert [each.pin for each in installation.before.releases] == [installation.ana.release("initial").pin]
    assert installation.ana.evidence(installation.first).jobs[0].entry["receipt"]["release"] == "initial"
    found = installation.after
    assert (found.default, [(each.name, each.state) for each in found.releases]) == (
        "initial",
        [("initial", "ready"), ("v2", "ready")],
    )
    first, second = installation.run(), installation.run(release="v2")
    assert (first.release, second.release) == ("initial", "v2")
    assert hashes(first) == hashes(installation.first)
    assert [one == other for one, other in zip(hashes(first), hashes(second), strict=True)][:2] == [True, False]
    assert {(job.receipt.release, job.receipt.release_sha256) for job in second.jobs} == {found.releases[1].pin}


def test_a_workup_and_its_resume_stay_on_the_release_that_accepted_them(installation):
    ana, site = installation.ana, installation.site
    blocker = site.block()
    half, other_half = (ana.submit(WorkupRequest(case=CASE, stages=["hpi"])) for _ in range(2))
    queued = ana.submit(WorkupRequest(case=CASE))
    ana.use_release("v2")
    site.http.post(f"/v1/jobs/{blocker['id']}/cancel")
    assert hashes(ana.wait(queued)) == hashes(ana.wait(ana.resume(ana.wait(half)))) == hashes(installation.first)
    moved = ana.wait(ana.resume(ana.wait(other_half), ResumeRequest(release="v2")))
    assert [job.release for job in moved.jobs] == ["initial", "v2", "v2", "v2"]
    assert (moved.release, hashes(moved)) == ("v2", hashes(installation.run()))
    assert ana.wait(ana.replay(installation.first)).release == "initial"


def test_a_named_chain_is_a_whole_workup_and_a_new_stage_runs_by_every_route(installation):
    ana, site = installation.ana, installation.site
    rest = ana.wait(ana.resume(installation.run(release="v2", chain="brief", stages=["hpi"])))
    assert ([job.stage for job in rest.jobs], rest.chain, rest.status) == (["hpi", "note"], "brief", "succeeded")
    assert ana.request(rest).chain == ana.replay(rest).chain == "brief"
    assert (ana.stages("v2").chains, ana.stages("initial").chains) == ({"brief": ["hpi", "note"]}, {})
    assert "choose from brief" in refusal(installation.run, release="v2", chain="long").message
    assert refusal(ana.submit, JobRequest(stage="note", prompt="hi", release="initial")).code == "no_adapter"
    assert refusal(installation.run, release="v9").code == "release_not_found"

    def complete(model):
        return site.http.post("/v1/completions", json={"model": model, "prompt": "hi", "max_tokens": 2})

    assert [complete(f"pe@{name}").headers["X-Workup-Release"] for name in ("initial", "v2")] == ["initial", "v2"]
    assert [complete(model).status_code for model in ("note@v2", "note@initial", "pe@v9", "pe@")] == [
        200,
        404,
        404,
        404,
    ]
    assert "note@v2" in site.http.get("/v1/models").text

    environment = os.environ | {"REDIS_URL": site.store["REDIS_URL"], "WORKUP_URL": site.url, "WORKUP_API_KEY": "a"}
    done = subprocess.run([sys.executable, "-c", CANVAS], env=environment, capture_output=True, text=True)
    task, job_id = done.stdout.split() or pytest.fail(done.stderr)
    assert (task, ana.job(job_id).receipt.release) == ("workup.stage.note", "v2")


def test_a_refused_release_leaves_nothing_behind_and_only_an_admin_changes_any(installation, tiny_mistral, tmp_path):
    ana, bo, before, held = installation.ana, installation.bo, installation.ana.releases(), pieces(installation.site)
    file = write_stage_project(tmp_path, tiny_mistral, ddx=3)
    edit_json(tmp_path / "ddx" / "adapter_config.json", base_model_name_or_path="another/model")
    error = refusal(ana.add_release, file, "bad")
    assert error.code == "release_refused" and f"{tmp_path / 'ddx'} was trained on another/model" in error.message
    assert (ana.releases().default, ana.releases().history) == (before.default, before.history)
    wait_until(lambda: installation.pieces <= pieces(installation.site) <= held)
    for call, arguments, code in [
        (ana.use_release, ["bad"], "release_not_ready"),
        (ana.retire_release, [before.default], "release_in_use"),
        (ana.add_release, [file, "v2"], "release_exists"),
        (ana.add_release, [file, "initial"], "release_exists"),
        (ana.add_release, [file, "../v2"], "invalid_request"),
        (bo.add_release, [file, "mine"], "forbidden"),
        (bo.use_release, ["initial"], "forbidden"),
        (bo.retire_release, ["initial"], "forbidden"),
    ]:
        assert refusal(call, *arguments).code == code
    assert ana.add_release(write_stage_project(tmp_path, tiny_mistral, ddx=3), "bad").state == "ready"


def test_a_release_that_killed_a_worker_is_not_tried_by_the_next(installation, tiny_mistral, tmp_path):
    site, worker = installation.site, installation.site.worker
    site.pause(worker)
    try:
        with pytest.raises(TimeoutError):
            installation.ana.add_release(write_stage_project(tmp_path, tiny_mistral), "deadly", timeout=0)
        assert refusal(installation.run, release="deadly").code == "release_not_ready"
        deadly = site.query(catalog.read).find("deadly")
        site.change(catalog.set_verdict, deadly.id, "workup-1@gone", catalog.LoadVerdict(pending=True))
    finally:
        worker.send_signal(signal.SIGCONT)
    assert "A worker stopped" in wait_until(lambda: installation.ana.release("deadly").error)


def test_a_definition_names_no_file_of_the_servers_and_a_piece_must_match_its_hash(installation):
    def add(**stage):
        definition = {"chain": ["hpi"], "stages": {"hpi": {"adapter": "base", **stage}}}
        return installation.site.http.post("/v1/releases", json={"name": "x", "definition": definition})

    for stage in (
        {"chat_template": str(installation.file)},
        {"adapter": str(installation.file.with_name("hpi"))},
        {"template": "{{"},
    ):
        assert add(**stage).status_code == 422
    assert installation.site.http.put(f"/v1/pieces/{'0' * 64}", content=b"weights").status_code == 400
    assert installation.site.http.put(f"/v1/pieces/{'0' * 64}", content=bytes(2**22 + 1)).status_code == 413


def test_a_retired_release_ends_its_jobs_and_is_never_replaced_unasked(installation, tiny_mistral, tmp_path):
    ana, site, held = installation.ana, installation.site, pieces(installation.site)
    ana.add_release(file := write_stage_project(tmp_path, tiny_mistral, hpi=9), "v3")
    blocker, queued = site.block(), ana.submit(WorkupRequest(case=CASE, release="v3", stages=["hpi", "pe"]))
    assert ana.retire_release("v3").state == "retired" and pieces(site) - held
    site.http.post(f"/v1/jobs/{blocker['id']}/cancel")
    done = ana.wait(queued)
    assert done.status == "succeeded"
    wait_until(lambda: installation.pieces <= pieces(site) <= held)

    job, evidence = done.jobs[0], ana.evidence(done).jobs[0]
    for call, item in (ana.replay, job), (ana.replay, done), (ana.replay, evidence), (ana.resume, done):
        assert refusal(call, item).code == "release_gone"
    assert refusal(installation.run, release="v3").code == "release_gone"
    for item in job, evidence:
        other = ana.wait(ana.replay(item, release="v2"))
        assert other.replay.differences["release"].replay == "v2" and "adapter_sha256" in other.replay.differences
    ana.add_release(file, "v3")
    again = ana.wait(ana.replay(job))
    assert (again.replay.identical, again.replay.differences) == (True, {})


def test_a_request_that_is_sent_again_after_its_release_was_retired_gets_what_it_made(
    installation, tiny_mistral, tmp_path
):
    site, chat = installation.site, {"model": "pe@v4", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 2}
    installation.ana.add_release(write_stage_project(tmp_path, tiny_mistral, hpi=11), "v4")
    half, done = installation.run(release="v4", stages=["hpi"]), installation.run(release="v4")
    requests = {
        "/v1/workups": {"case": CASE, "release": "v4"},
        "/v1/jobs": {"case": CASE, "release": "v4"},
        f"/v1/workups/{half.id}/resume": {},
        f"/v1/workups/{done.id}/rerun": {"release": "v4"},
        f"/v1/workups/{done.id}/replay": {},
        f"/v1/jobs/{done.jobs[0].id}/replay": {},
        "/v1/replays": site.http.get(f"/v1/jobs/{done.jobs[0].id}/evidence").json()["jobs"][0],
        "/v1/chat/completions": chat,
        "/v1/responses": {"model": "pe@v4", "input": "hi", "max_output_tokens": 2},
    }

    def send(path, key):
        return site.http.post(path, json=requests[path], headers={"Idempotency-Key": f"{key} {path}"})

    first = {path: send(path, "first") for path in requests}
    assert {site.finish(each.json())["status"] for each in first.values()} == {"succeeded"}
    installation.ana.retire_release("v4")
    for path, answer in first.items():
        again = send(path, "first")
        assert (again.status_code, again.json().get("id")) == (answer.status_code, answer.json()["id"]), path
        assert send(path, "second").status_code == 410, path
    assert site.http.get("/v1/models/pe@v4").status_code == 410


def test_the_jobs_of_a_release_are_listed(installation, tiny_mistral, tmp_path):
    ana, site = installation.ana, installation.site
    ana.add_release(write_stage_project(tmp_path, tiny_mistral, ddx=5), "listed")
    ended = installation.run(release="listed")
    blocker, queued = site.block(), installation.bo.submit(WorkupRequest(case=CASE, release="listed", stages=["hpi"]))
    assert [each.id for each in ana.workups(release="listed")] == [queued.id, ended.id]
    assert [job.id for job in ana.jobs(release="listed")] == [job.id for job in ended.jobs + queued.jobs][::-1]
    assert [job.id for job in ana.jobs("succeeded", "pe", release="listed")] == [ended.jobs[1].id]
    assert [each.id for each in installation.bo.workups(release="listed")] == [queued.id]
    for path in f"workups/{queued.id}", f"jobs/{blocker['id']}":
        site.http.post(f"/v1/{path}/cancel")
    ana.erase(ended)
    assert [job.text_state for job in ana.jobs("succeeded", release="listed")] == ["erased"] * 4


def test_each_change_is_in_the_ledger_and_the_command_shows_the_releases(installation):
    ana, site = installation.ana, installation.site
    ana.use_release("v2")
    assert "initial is the default" in site.command("release", "use", "initial", WORKUP_API_KEY="a").stdout
    listed = site.command("release", "list", WORKUP_API_KEY="b").stdout.splitlines()
    assert [line.split()[:2] for line in listed[1:3]] == [["initial", "default"], ["v2", "ready"]]
    entries = [entry for entry in map(json.loads, ana.ledger()) if entry["kind"] == "release"]
    changes = [(each.action, each.release, each.by) for each in ana.releases().history]
    assert [(entry["action"], entry["release"], entry["by"]) for entry in entries] == changes
    assert changes[:3] == [("add", "initial", "ana"), ("use", "initial", "ana"), ("add", "v2", "ana")]
    assert site.http.get("/v1/ledger/verify").json()["ok"]


def test_a_job_replays_on_its_release_after_a_restore_with_no_folder_and_no_copy_left(installation, tiny_mistral):
    ana, site = installation.ana, installation.site
    first, second = installation.run(release="initial"), installation.run(release="v2")
    ana.use_release("v2")
    backup.write_and_log(site.db, saved := Path("backup.zip"))
    site.kill(site.worker)
    site.kill(site.api)
    site.broker.redis.flushall()
    site.db.close()
    for file in (site.folder / "data").glob("workup.sqlite*"):
        file.unlink()
    shutil.rmtree(site.folder / "cache" / "adapters")
    for seed, stage in enumerate(("hpi", "pe", "ddx", "cdf"), 20):
        retrain(installation.file.with_name(stage), seed)
    restore.restore(site.db, site.broker, saved)
    site.start_api(site.port)
    site.start_worker()
    for original in first, second:
        again = ana.wait(ana.replay(original))
        assert [(job.replay.identical, job.replay.differences) for job in again.jobs] == [(True, {})] * 4
    assert hashes(installation.run()) == hashes(second)


def test_only_a_worker_that_can_load_a_release_takes_its_job_and_with_none_it_fails(installation, long_context_mistral):
    ana, site, able = installation.ana, installation.site, installation.site.worker
    ana.use_release("v2")
    bare = Path("bare.toml").resolve()
    bare.write_text('chain = ["hpi"]\n[stages.hpi]\nadapter = "base"')
    site.start_worker(BASE_MODEL_ID=str(long_context_mistral), WORKUP_STAGES=str(bare))
    done = [installation.run(release=name, stages=["hpi", "pe"]) for name in ("v2", "initial")]
    assert {(job.worker.partition("@")[0], job.attempts) for each in done for job in each.jobs} == {
        (f"workup-{able.pid}", 1)
    }
    able.send_signal(signal.SIGTERM)
    wait_until(lambda: len(site.workers()) == 1)
    lost = installation.run()
    assert (lost.status, [job.error.code for job in lost.jobs]) == ("failed", ["release_gone"])
    assert "No worker can load the release v2" in lost.jobs[0].error.message
    (own,) = [each.name for each in ana.releases().releases if each.name.startswith("initial-")]
    assert ana.wait(ana.replay(installation.first.jobs[0], release=own)).result
    site.worker.send_signal(signal.SIGTERM)
    wait_until(lambda: not site.workers())
