import json

from workup.cli.doctor import examine
from workup.system import free_port


def test_it_checks_the_model_and_warns_of_a_redis_that_may_lose_jobs(site):
    site.db.redis.config_set("appendfsync", "everysec", "maxmemory-policy", "allkeys-lru")
    done = site.command("doctor", "--json", CDF_ADAPTER_ID="")
    findings = json.loads(done.stdout)
    warnings = " ".join(finding["message"] for finding in findings if finding["level"] == "warning")
    assert done.returncode == 0
    assert all(remedy in warnings for remedy in ("appendfsync always", "noeviction", "CDF_ADAPTER_ID"))
    assert "appendonly" not in warnings
    assert [each["message"].split()[0] for each in findings if each["subject"] == "adapters"] == [
        "base",
        "hpi",
        "pe",
        "ddx",
    ]


def test_one_fault_does_not_hide_the_next(monkeypatch):
    monkeypatch.setenv("REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    monkeypatch.setenv("WORKUP_STAGES", "missing.toml")
    assert [(finding.level, finding.subject) for finding in examine()] == [("error", "redis"), ("error", "stages")]


def test_it_says_when_text_is_in_the_clear_and_when_the_key_is_missing(site, live, monkeypatch):
    def storage(environment):
        for name, value in {**environment, "WORKUP_STAGES": "missing.toml"}.items():
            monkeypatch.setenv(name, value)
        return " ".join(f"{each.level}: {each.message}" for each in examine() if each.subject != "stages")

    assert "warning: Patient text is stored in the clear" in (said := storage(site.store))
    assert "Set WORKUP_DATABASE_URL" in said
    assert "ok: Text is encrypted" in (said := storage(live.store)) and "archive.sqlite answers" in said
    assert "error: The stored text is encrypted" in storage({"WORKUP_TEXT_KEY_FILE": ""})
