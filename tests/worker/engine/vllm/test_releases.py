"""Over vLLM, the stage file's release names its adapters without holding them."""

import signal
from pathlib import Path

from tests.support.site import STAGE_FILE, Site
from workup.db import Transaction
from workup.releases import catalog, changes
from workup.stages import Stage, StageConfig
from workup.stages.bundle import ReleaseBundle
from workup_worker.jobs import release_loader
from workup_worker.jobs.release_watcher import ReleaseWatcher


def test_an_earlier_stage_file_runs_for_as_long_as_the_worker_has_the_same_adapters(tmp_path, tiny_llama, vllm):
    def restart(**environment):
        site.worker.send_signal(signal.SIGTERM)
        assert site.worker.wait(120) == 0
        site.start_worker(**environment)

    (retitled := Path("retitled.toml").resolve()).write_text(STAGE_FILE.read_text().replace("History", "Story", 1))
    with Site(tmp_path / "site", tiny_llama, WORKUP_BASE_MODEL_ALIAS="base", WORKUP_VLLM_URL=vllm.url) as site:
        site.start_api()
        site.start_worker()
        first = site.workup(stages=["hpi"])
        definition = site.query(catalog.definition, site.query(catalog.read).pin(None))
        assert (first["release"], definition.on_vllm, definition.adapters) == ("initial", True, {})
        assert definition.stages["hpi"].adapter == str(tiny_llama.with_name("hpi"))
        assert not site.query(Transaction.column, "SELECT sha256 FROM wu_blobs")

        restart(WORKUP_STAGES=str(retitled))
        rest = site.job(path=f"/v1/workups/{first['id']}/resume")
        assert (rest["status"], rest["release"]) == ("succeeded", f"initial-{definition.sha256[:12]}")

        site.http.post("/v1/releases/initial/use").raise_for_status()
        restart(CDF_ADAPTER_ID="")
        assert "started with other adapters" in (cause := site.http.get("/ready").json()["detail"])
        assert site.job(path=f"/v1/jobs/{first['jobs'][0]['id']}/replay")["error"]["code"] == "release_gone"
        own = site.http.get("/v1/releases").json()["releases"][-1]["name"]
        assert f"`workup release use {own}`" in cause
        site.http.post(f"/v1/releases/{own}/use").raise_for_status()
        assert site.workup(stages=["hpi"])["status"] == "succeeded" and site.http.get("/ready").is_success


def test_a_default_that_fails_to_load_for_a_job_is_tried_again_with_no_further_job(site, generator, monkeypatch):
    own, chosen = (StageConfig(chain=["hpi"], stages={"hpi": Stage(title=title)}) for title in ("Own", "Chosen"))
    site.prepare().change(changes.register, ReleaseBundle(chosen, None, {}).definition)
    default = site.change(changes.use, "initial", "ada")
    follower = ReleaseWatcher(site.db, worker := release_loader.ReleaseLoader(site.db, generator, own, "worker"))

    def error_after_a_look():
        follower.poll()
        return site.query(catalog.verdicts, default.id)["worker"].error

    assert error_after_a_look() is None
    site.change(Transaction.run, "UPDATE wu_definitions SET sha256 = 'x' || sha256")
    worker.record_verdict(default.id, worker.load(default.id, default.pin))
    site.change(Transaction.run, "UPDATE wu_definitions SET sha256 = substr(sha256, 2)")
    assert "are not stored" in error_after_a_look()
    monkeypatch.setattr(release_loader, "_RETRY_SECONDS", 0)
    assert error_after_a_look() is None
