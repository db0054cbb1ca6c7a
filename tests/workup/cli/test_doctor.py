import json

import psycopg
import pytest

from tests.support.ports import free_port
from workup.cli.doctor import run_checks


def test_it_checks_the_model_and_warns_of_a_redis_that_drops_keys(site):
    site.broker.redis.config_set("appendonly", "yes", "maxmemory-policy", "allkeys-lru")
    done = site.command("doctor", "--json", CDF_ADAPTER_ID="")
    findings = json.loads(done.stdout)
    warnings = " ".join(finding["message"] for finding in findings if finding["level"] == "warning")
    assert done.returncode == 0
    assert all(remedy in warnings for remedy in ("noeviction", "CDF_ADAPTER_ID"))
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
    assert [finding.subject for finding in run_checks() if finding.level == "error"] == ["redis", "storage", "stages"]


@pytest.fixture
def doctor_report(monkeypatch):
    """Runs the checks and returns their messages, except those about the stages and the model."""

    def findings(site, **changes):
        for name, value in {**site.environment, **changes, "WORKUP_STAGES": "missing.toml"}.items():
            monkeypatch.setenv(name, value)
        return "\n".join(f"{each.level}: {each.message}" for each in run_checks() if each.subject != "stages")

    return findings


def test_before_the_first_start_it_makes_nothing_and_names_the_keys_that_postgresql_needs(
    site, postgres, doctor_report
):
    before, url = set(site.folder.rglob("*")), postgres.new_database()
    on_sqlite = doctor_report(site)
    assert "error" not in on_sqlite and on_sqlite.count("first start will") == 3
    on_postgres = doctor_report(site, WORKUP_DATABASE_URL=url, WORKUP_TEXT_KEY_FILE="", WORKUP_LEDGER_KEY_FILE="")
    assert "error: There is no text key" in on_postgres and "the API cannot. There is no ledger key" in on_postgres
    assert set(site.folder.rglob("*")) == before and not site.broker.redis.keys()
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount


def test_it_names_what_would_stop_a_start(store, doctor_report):
    assert "error" not in doctor_report(store) and "ok: Text is encrypted" in doctor_report(store)
    assert "error: The stored text is encrypted" in doctor_report(store, WORKUP_TEXT_KEY_FILE="")
    assert "error: This Redis holds the jobs of another" in doctor_report(store, WORKUP_DATABASE_URL="sqlite:///other")
    absent = f"postgresql://ward:hush@127.0.0.1:{free_port()}/workup"
    assert "cannot be used" in (found := doctor_report(store, WORKUP_DATABASE_URL=absent)) and "hush" not in found
    store.change(lambda tx: tx.set_setting("restoring", True))
    assert "did not finish" in doctor_report(store, WORKUP_DATABASE_URL=store.store["WORKUP_DATABASE_URL"])
