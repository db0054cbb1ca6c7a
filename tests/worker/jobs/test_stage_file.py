"""A worker's own stage file is a release, and decides the default until an admin does."""

import signal
from pathlib import Path

import httpx
import pytest

from tests.support.models import make_adapter
from tests.support.ports import free_port
from tests.support.site import WORKUP, Site, wait_until
from tests.support.tiny import STAGES
from workup import Client, WorkupError


@pytest.fixture
def site(tmp_path, tiny_mistral):
    unset = {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    with Site(tmp_path / "site", tiny_mistral, **unset, WORKUP_STAGES=str(stage_file("base"))) as site:
        site.start_api()
        with Client(site.url) as site.admin:
            yield site


def stage_file(adapter, system="Be brief.", more="", name="stages.toml"):
    stage = f'adapter = "{adapter}"\nsystem = "{system}"\nchoices = ["yes", "no"]\n{more}'
    (file := Path(name).resolve()).write_text(f'chain = ["hpi"]\n[stages.hpi]\n{stage}')
    return file


def stop_worker(site):
    site.worker.send_signal(signal.SIGTERM)
    assert site.worker.wait(120) == 0


def restart_worker(site):
    stop_worker(site)
    site.start_worker()


def prompt_hash(job):
    assert job["status"] == "succeeded", job["error"]
    return job["receipt"]["input_sha256"]


def release_states(site):
    return {each.name: each.state for each in site.admin.releases().releases}


def test_a_restart_with_another_file_moves_the_default_only_until_an_admin_adds_a_release(site, tiny_mistral):
    stage_file(hpi := tiny_mistral.with_name("hpi"), more='review = "always"')
    early = site.submit("/v1/workups", case="A cough.", stages=["hpi"])
    assert (early["release"], site.admin.releases().default) == (None, None)
    site.start_worker()
    early = site.finish(early)
    assert (early["status"], early["release"]) == ("needs_review", "initial")
    first = early["jobs"][0]
    former = f"initial-{first['receipt']['release_sha256'][:12]}"

    stop_worker(site)
    queued = site.submit(case="A cough.")
    stage_file(tiny_mistral.with_name("pe"), "Be thorough.")
    site.start_worker()
    queued, second = site.finish(queued), site.job(case="A cough.")
    assert (queued["release"], site.read(early)["release"], second["release"]) == (former, former, "initial")
    assert prompt_hash(first) == prompt_hash(queued) != prompt_hash(second)
    assert queued["receipt"]["engine_sha256"] == first["receipt"]["engine_sha256"]
    assert site.job(path=f"/v1/jobs/{first['id']}/replay")["replay"]["identical"]

    stage_file(hpi, more='review = "always"')
    restart_worker(site)
    later = f"initial-{second['receipt']['release_sha256'][:12]}"
    assert (site.read(early)["release"], site.read(second)["release"]) == ("initial", later)
    assert release_states(site) == {"initial": "ready", later: "ready"} and not site.admin.releases().history
    assert "release" not in [entry["kind"] for entry in site.http.get("/v1/ledger").json()["items"]]

    site.admin.add_release(stage_file(hpi, "Be kind."), "v2")
    before = site.admin.releases()
    stage_file(hpi, "Be quick.")
    restart_worker(site)
    assert site.admin.releases() == before and before.default == "initial"
    assert prompt_hash(site.job(case="A cough.")) == prompt_hash(first)


def test_after_redis_is_lost_the_releases_and_their_review_rules_are_as_before(site, tiny_mistral):
    stage_file(tiny_mistral.with_name("hpi"))
    site.start_worker()
    site.admin.add_release(stage_file(tiny_mistral.with_name("pe"), more='review = "always"', name="v2.toml"), "v2")
    site.admin.use_release("v2")
    before, held = site.admin.releases(), site.workup()

    def require_unchanged():
        again = site.workup()
        assert (again["status"], again["release"], site.admin.releases()) == ("needs_review", "v2", before)
        assert again["jobs"][0]["receipt"] == held["jobs"][0]["receipt"] and site.read(held) == held

    site.broker.redis.flushall()
    require_unchanged()
    for process in site.worker, site.api, site.redis:
        site.kill(process)
    site.start_redis()
    site.start_api(site.port)
    site.start_worker(WORKUP_CACHE_DIR=str(site.folder / "empty-cache"))
    require_unchanged()


def test_on_another_base_the_server_is_not_ready_says_why_and_an_admin_can_mend_it(
    site, tiny_mistral, long_context_mistral
):
    stage_file(tiny_mistral.with_name("hpi"))
    site.start_worker()
    site.admin.add_release(stage_file(tiny_mistral.with_name("pe")), "v2")
    site.admin.use_release("v2")
    stop_worker(site)
    site.kill(site.api)

    stage_file("base")
    site.http = httpx.Client(base_url=(url := f"http://127.0.0.1:{(port := free_port())}"), trust_env=False, timeout=90)
    serve = site.start(
        *WORKUP, "serve", "--port", str(port), BASE_MODEL_ID=str(long_context_mistral), WORKUP_AUTH="off"
    )
    site.ready(serve, lambda: "Console and API" in serve.log.read_text())
    ready, health = site.http.get("/ready"), site.http.get("/health").json()
    assert (ready.status_code, ready.json()["code"], health["model_status"]) == (
        503,
        "release_unloadable",
        "load_failed",
    )
    cause = ready.json()["detail"]
    assert "default release v2" in cause and f"was trained on {tiny_mistral}" in cause
    assert cause == health["model_load_error"] == site.http.get("/v1/overview").json()["not_ready"]
    assert f"Workup is not ready. {cause}" in " ".join(serve.log.read_text().split())
    assert "workup_ready_workers 0.0" in site.http.get("/metrics").text
    assert site.workup()["jobs"][0]["error"]["code"] == "release_gone"

    with Client(url) as admin:
        own = admin.releases().releases[-1].name
        assert f"`workup release use {own}`" in cause
        admin.add_release(stage_file("base", "Be kind."), "v3")
        for name in own, "v3":
            admin.use_release("v2")
            assert site.http.get("/ready").status_code == 503
            admin.use_release(name)
            assert site.http.get("/ready").status_code == 200
            assert site.http.get("/health").json()["model_status"] == "ready"
            assert [site.workup()[field] for field in ("status", "release")] == ["succeeded", name]
    serve.terminate()
    serve.wait(120)


def test_an_adapter_that_loads_only_at_a_start_runs_in_each_release_that_has_it(site, tiny_mistral, tmp_path):
    adapter, retrained = (
        make_adapter(tiny_mistral, tmp_path / f"norm-{seed}", seed, modules_to_save=["norm"]) for seed in (1, 2)
    )
    stage_file(adapter)
    site.start_worker()
    first = site.job(case="A cough.")
    site.admin.add_release(stage_file(adapter, "Be kind."), "v2")
    reworded = site.job(case="A cough.", release="v2")
    assert prompt_hash(first) != prompt_hash(reworded)
    assert first["receipt"]["engine_sha256"] == reworded["receipt"]["engine_sha256"]
    with pytest.raises(WorkupError, match="loads only when a worker starts"):
        site.admin.add_release(stage_file(retrained), "v3")

    restart_worker(site)
    assert "loads only when a worker starts" in wait_until(lambda: site.http.get("/ready").json().get("detail"))
    site.admin.use_release(site.admin.releases().releases[-1].name)
    last = site.job(case="A cough.")
    assert prompt_hash(last) == prompt_hash(first)
    assert last["receipt"]["engine_sha256"] != first["receipt"]["engine_sha256"]
