"""A process starts only in a configuration that loses nothing, and a refusal names the setting."""

import pytest

from tests.support.ports import free_port

TEXT_KEY, LEDGER_KEY = "1a" * 32, "2b" * 32
NO_FOLDER = dict.fromkeys(["WORKUP_DATA_DIR", "WORKUP_TEXT_KEY_FILE", "WORKUP_LEDGER_KEY_FILE"], "")


def startup_error(site, process, **environment):
    arguments = ("127.0.0.1", str(free_port())) if process == "api" else ()
    started = site.fork(f"workup_{process}", *arguments, **environment)
    assert started.wait(60) == 1
    (line,) = started.log.read_text().splitlines()
    return line


@pytest.mark.parametrize("process", ["api", "worker"])
def test_redis_url_alone_is_refused_and_nothing_is_stored(site, tmp_path, process):
    said = startup_error(site, process, **NO_FOLDER)
    assert "WORKUP_DATABASE_URL" in said and "WORKUP_DATA_DIR" in said
    assert not (tmp_path / "share").exists() and not site.broker.redis.keys()


def test_beside_database_url_no_key_is_generated_on_a_disk_that_may_not_last(site, tmp_path, postgres):
    hosted = {**NO_FOLDER, "DATABASE_URL": postgres.new_database()}
    assert "Set WORKUP_LEDGER_KEY " in startup_error(site, "api", **hosted, WORKUP_TEXT_KEY=TEXT_KEY)
    assert "Set WORKUP_TEXT_KEY " in startup_error(site, "api", **hosted, WORKUP_LEDGER_KEY=LEDGER_KEY)
    assert "Set WORKUP_TEXT_KEY " in startup_error(site, "worker", **hosted | {"WORKUP_TEXT_KEY_FILE": "text.key"})
    assert not {file.name for file in tmp_path.rglob("*.key")} - {"api.key"}

    site.start_api(**hosted, WORKUP_TEXT_KEY=TEXT_KEY, WORKUP_LEDGER_KEY=LEDGER_KEY)
    site.submit(prompt="cough")
    assert site.http.get("/v1/ledger/head").json()["signature"] and not list(tmp_path.rglob("*.sqlite"))


@pytest.mark.parametrize("process", ["api", "worker"])
def test_a_process_that_shares_the_redis_but_not_the_database_is_refused(store, tmp_path, postgres, process):
    other = {"WORKUP_DATABASE_URL": "" if store.db.is_sqlite else postgres.new_database()}
    assert "another database" in startup_error(store, process, **other, WORKUP_DATA_DIR=str(tmp_path / "other"))


def test_a_worker_needs_no_ledger_key(store, tmp_path):
    """On PostgreSQL it has no data folder either, as on a machine of its own."""
    store.start_api(WORKUP_LEDGER_KEY_FILE="", WORKUP_LEDGER_KEY=LEDGER_KEY)
    unset = {"WORKUP_LEDGER_KEY_FILE": ""} | ({} if store.db.is_sqlite else {"WORKUP_DATA_DIR": ""})
    store.start_worker(**unset)
    assert store.workup()["status"] == "succeeded" and store.http.get("/v1/ledger/verify").json()["ok"]
    assert not list(tmp_path.rglob("ledger.key*")) and not (tmp_path / "share").exists()
