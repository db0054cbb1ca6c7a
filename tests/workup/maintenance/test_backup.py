"""A backup restores whole into either database, holds no text or key, and brings back nothing that was erased."""

import json
import os
import shutil
import threading
import tracemalloc
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.clinic import submit_and_wait
from tests.support.site import Site
from tests.support.stored import claim, files_with, locations_of, submit, succeed, tables
from tests.workup.maintenance.importer.recordings import STORES, install, load_files, old_site, recording
from workup.audit import ledger
from workup.broker.connection import DATABASE_KEY
from workup.db import blobs
from workup.errors import SetupError
from workup.jobs import records
from workup.lifecycle import erasure
from workup.maintenance import backup, backup_file, journal, restore
from workup.maintenance.presence import ProcessPresence

FILE = Path("backup.zip")


def add_jobs(db):
    """Stores three jobs that have ended and one that is queued, and returns their ids."""
    return [*(succeed(db, submit(db, "Zq7Smith"), "Zq7Smith") for _ in range(3)), submit(db, "Zq7Smith")]


def run_restore(site, file=FILE, exports=()):
    return restore.restore(site.db, site.broker, file, exports)


def text_states(site, ids):
    return [job.text_state for job in site.query(records.get_many, ids)]


def contents(site):
    with site.db.read() as tx:
        return {table: sorted(map(str, tx.rows(f"SELECT * FROM {table}"))) for table in tables(tx)}


def saved_rows(path):
    """Returns a backup's rows, without the tables that a restore adds to."""
    with ZipFile(path) as file:
        names = set(file.namelist()) - {"manifest.json", "wu_settings.jsonl", "wu_access.jsonl"}
        return {name: sorted(file.read(name).splitlines()) for name in names}


def site_with_keys_of(other, folder, base, **environment):
    """Returns a new site that has the other site's keys."""
    keys = {name: other.environment[name] for name in ("WORKUP_TEXT_KEY_FILE", "WORKUP_LEDGER_KEY_FILE")}
    return Site(folder, base, **keys, **environment)


def test_the_format_has_every_column_of_every_table(store):
    with store.db.read() as tx:
        assert sorted(backup_file.all_tables()) == tables(tx)
    with store.db.connection() as connection:
        for table, columns in backup_file.all_tables().items():
            assert [each[0] for each in connection.execute(f"SELECT * FROM {table}", {}).description] == list(columns)


def test_a_live_server_moves_to_postgresql_and_back(clinic, tmp_path, tiny_mistral, postgres):
    signed = clinic.ito.wait(clinic.ito.sign(submit_and_wait(clinic, "Zq7Smith has no fever.")))
    head = clinic.ada.ledger_head()
    done = clinic.command("backup", FILE)
    assert "It holds no key" in done.stdout, done.stderr
    with ZipFile(FILE) as file:
        everything = b"".join(map(file.read, file.namelist()))
        assert not {"wu_workers.jsonl", "wu_processes.jsonl"} & set(file.namelist())
    assert b"Zq7Smith" not in everything and clinic.db.keyring.path.read_bytes().strip() not in everything
    assert FILE.stat().st_mode & 0o777 == 0o600

    source = FILE
    for name, url in {"postgresql": postgres.new_database(), "sqlite": ""}.items():
        with site_with_keys_of(clinic, tmp_path / name, tiny_mistral, WORKUP_DATABASE_URL=url) as new:
            done = run_restore(new, source)
            assert (done.knows_all_decisions, done.replaced) == (False, None)
            backup.write(new.db, source := Path(f"{name}.zip"))
            assert saved_rows(source) == saved_rows(FILE)
            new.start_api()
            assert new.read(shown := signed.model_dump(mode="json")) == clinic.read(shown)
            assert (
                new.query(ledger.contains_link, head.link, ledger.LEDGER)
                and new.http.get("/v1/ledger/verify").json()["ok"]
            )
            assert "restore" in [json.loads(line)["kind"] for line in ledger.lines(new.db, 1, 10**5, ledger.ACCESS)]
    assert any('"kind":"backup"' in line for line in clinic.ada.ledger(access=True))


def test_it_is_of_one_moment_while_jobs_end(store, monkeypatch):
    add_jobs(store.db)
    write_table = backup_file.write_table

    def after_another_job(*arguments):
        thread = threading.Thread(target=lambda: succeed(store.db, submit(store.db)))
        thread.start()
        thread.join()
        write_table(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(backup_file, "write_table", after_another_job)
        assert backup.write(store.db, FILE).ledger.count == 3 < store.query(ledger.count)
    rows = saved_rows(FILE)
    assert [len(rows[f"wu_{table}.jsonl"]) - 1 for table in ("data_keys", "jobs", "ledger")] == [8, 4, 3]


def test_it_holds_only_a_few_rows_in_memory(store):
    for _ in range(24):
        store.change(blobs.put, os.urandom(1 << 19))
    tracemalloc.start()
    try:
        backup.write(store.db, FILE)
        run_restore(store)
        assert tracemalloc.get_traced_memory()[1] < FILE.stat().st_size * 0.75
    finally:
        tracemalloc.stop()
    assert len(contents(store)["wu_blobs"]) == 24


def test_over_the_database_it_erases_again_and_keeps_what_it_replaces(store):
    db = store.db
    ids = add_jobs(db)
    backup.write_and_log(db, FILE)
    erasure.erase(db, ids[1:], "ward")
    later = succeed(db, submit(db))
    store.start_api()
    assert store.http.get("/v1/ledger/head").json()["count"] == 8
    store.kill(store.api)
    store.change(lambda tx: tx.run("DELETE FROM wu_processes"))

    done = run_restore(store)
    assert (done.erased_again, done.knows_all_decisions, done.later_entries) == (3, True, 5)
    assert text_states(store, [*ids, later]) == ["kept"] + ["erased"] * 3
    assert locations_of(store, "Zq7Smith") == ids[:1]
    assert store.query(ledger.entry, 7)["by"] == "ward"
    assert {json.loads(file.read_text())["count"] for file in done.heads_set_aside} == {8}
    store.start_api()
    assert store.http.get("/v1/ledger/head").json()["count"] == 7
    store.kill(store.api)
    store.change(lambda tx: tx.run("DELETE FROM wu_processes"))

    run_restore(store, done.replaced)
    assert text_states(store, [later]) == ["kept"]


def test_what_it_replaces_leaves_the_files(store, request):
    db = store.db
    add_jobs(db)
    backup.write_and_log(db, FILE)
    later = [submit(db) for _ in range(300)]
    wrapped = store.query(lambda tx: tx.column("SELECT wrapped FROM wu_data_keys WHERE id IN :ids", ids=later))
    folder = store.folder / "data" if db.is_sqlite else request.getfixturevalue("postgres").folder
    assert files_with(wrapped[-1], folder)
    run_restore(store)
    left = b"".join(file.read_bytes() for file in files_with(wrapped[0][:8], folder))
    assert left and not [each for each in wrapped if each in left]


def test_unfinished_jobs_go_on_and_spend_no_attempt(site):
    db = site.prepare().db
    ids = [submit(db, max_new_tokens=2) for _ in range(2)]
    claim(db, ids[0])
    backup.write_and_log(db, FILE)
    run_restore(site)
    site.start_api()
    site.start_worker()
    ended = [site.finish({"id": each}) for each in ids]
    assert {(job["status"], job["attempts"]) for job in ended} == {("succeeded", 1)}


@pytest.mark.parametrize("survivor", ["journal", "export", "nothing"])
def test_with_the_database_lost_erasures_are_applied_from_what_survives(site, survivor):
    db = site.prepare().db
    job_id = add_jobs(db)[0]
    backup.write_and_log(db, FILE)
    erasure.erase(db, [job_id], "ward")
    Path("ledger.jsonl").write_text("\n".join(ledger.lines(db, 1, 9)))
    if survivor == "journal":
        journal.add(db.settings, {job_id: "ward"})
    db.close()
    db.location.unlink()
    done = run_restore(site, exports=[Path("ledger.jsonl")] if survivor == "export" else [])
    assert text_states(site, [job_id]) == ["kept" if survivor == "nothing" else "erased"]
    assert site.broker.redis.get(DATABASE_KEY).decode() == site.prepare().query(lambda tx: tx.setting("id"))
    # The ledger that the first restore left does not make up for the one that was lost.
    assert not done.knows_all_decisions and not run_restore(site).knows_all_decisions


def test_a_signed_note_that_was_rejected_since_is_rejected_again(clinic, tmp_path, tiny_mistral):
    signed = clinic.ito.wait(clinic.ito.sign(submit_and_wait(clinic)))
    backup.write(clinic.db, FILE)
    clinic.roy.reject(signed, "The wrong patient.")
    backup.write(clinic.db, Path("later.zip"))
    Path("ledger.jsonl").write_text("\n".join(clinic.ada.ledger()))
    with site_with_keys_of(clinic, tmp_path / "new", tiny_mistral) as new:
        done = new.command("restore", FILE, "--ledger", "ledger.jsonl")
        assert "Rejected again: 1 work-up." in done.stdout and "Warning" in done.stdout, done.stderr
        assert run_restore(new, Path("later.zip")).rejected_again == 0
        assert run_restore(new).rejected_again == 1
        in_dataset = "SELECT count(*) FROM wu_jobs WHERE workup = :id AND in_dataset"
        assert not new.query(lambda tx: tx.value(in_dataset, id=signed.id))
        new.start_api()
        shown = new.read(signed.model_dump(mode="json"))
        assert (shown["status"], shown["rejection"]["by"]) == ("rejected", "roy")


def test_a_damaged_file_a_missing_key_or_a_running_server_changes_nothing(site, tmp_path, tiny_mistral, monkeypatch):
    db = site.prepare().db
    add_jobs(db)
    backup.write_and_log(db, FILE)
    whole, presence = FILE.read_bytes(), ProcessPresence(db, print)
    db.clock = lambda: 2**50
    presence.heartbeat()
    before = contents(site)
    for content in (b"", whole[:-30], whole[:100] + bytes([whole[100] ^ 1]) + whole[101:]):
        Path("bad.zip").write_bytes(content)
        with pytest.raises(SetupError, match="is damaged"):
            run_restore(site, Path("bad.zip"))
    with ZipFile("later.zip", "w") as file:
        file.writestr("manifest.json", '{"format": 99}')
    with pytest.raises(SetupError, match="later version"):
        run_restore(site, Path("later.zip"))
    with pytest.raises(SetupError, match="not a file from `workup ledger export`"):
        run_restore(site, exports=[db.keyring.path])
    monkeypatch.setattr(restore, "_STOP_TIMEOUT_SECONDS", 0)
    with pytest.raises(SetupError, match=f"running on this database, as {os.getpid()}@"):
        run_restore(site)
    assert contents(site) == before

    site.start_api()
    with Site(tmp_path / "new", tiny_mistral) as new:
        with pytest.raises(SetupError, match="key does not exist"):
            run_restore(new)
        assert not new.db.location.exists()
        shutil.copytree(site.folder / "keys", new.folder / "keys")
        with pytest.raises(SetupError, match="running on this Redis with another database"):
            restore.restore(new.db, site.broker, FILE)


@pytest.mark.parametrize("step", ["_empty", "_load", "_set_heads_aside"])
def test_an_interrupted_restore_stops_the_start_and_another_machine_can_finish_it(store, monkeypatch, step):
    db = store.db
    ids = add_jobs(db)
    backup.write_and_log(db, FILE)
    erasure.erase(db, ids[:1], "ward")

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(restore, step, interrupt)
        run_restore(store)
    with pytest.raises(SetupError, match="did not finish"):
        store.prepare()
    journal.path(db.settings).unlink()
    done = run_restore(store)
    assert done.knows_all_decisions and [done.replaced] == list(Path.cwd().glob("*.replaced-*"))
    assert text_states(store.prepare(), ids) == ["erased"] + ["kept"] * 3


def test_a_backup_needs_no_redis_and_makes_no_database(site):
    done = site.command("backup", FILE)
    assert "has stored nothing" in done.stderr and not site.db.location.exists()
    add_jobs(site.prepare().db)
    site.kill(site.redis)
    assert "Ledger entries: 3." in site.command("backup", FILE).stdout


@pytest.mark.parametrize("over", ["nothing", "an earlier version's data"])
def test_an_earlier_versions_backup_is_imported(tmp_path, tiny_mistral, postgres, over):
    recorded, url = recording("0829914-archive"), postgres.new_database() if over == "nothing" else ""
    with old_site(tmp_path / "site", tiny_mistral, WORKUP_DATABASE_URL=url) as site:
        load_files(site.folder / "data", recorded) if url else install(site, recorded)
        shutil.copy(STORES / "0829914-backup.zip", FILE)
        done = run_restore(site)
        assert (done.manifest.format, bool(done.replaced)) == (2, not url)
        site.start_api()
        site.http.headers["Authorization"] = "Bearer ada-key"
        assert site.http.get("/v1/ledger/verify").json()["entries"] >= done.manifest.ledger.count > 0
        assert site.http.get(f"/v1/workups/{recorded['ids']['signed']}").json()["jobs"][0]["result"]["text"]
