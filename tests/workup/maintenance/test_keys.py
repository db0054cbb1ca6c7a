"""Text is encrypted at rest, under a key that is never made twice and can be replaced."""

import json
from pathlib import Path

import pytest

from tests.support.site import Site, wait_until
from tests.support.stored import claim, files_with, submit, succeed, write_live_text
from workup.audit import ledger
from workup.db import Database, texts
from workup.errors import SetupError
from workup.lifecycle import erasure
from workup.maintenance import backup, restore, rotation, startup
from workup.maintenance.presence import ProcessPresence

OLD, NEW = "1a" * 32, "2b" * 32


def key_ids_in_use(site):
    return site.query(lambda tx: tx.setting("text_keys"))


def read_prompts(settings, ids):
    """Reads the jobs' prompts as a process that has just started would."""
    db, broker = startup.connect(settings)
    startup.prepare(db, broker)
    with db.read() as tx:
        found = texts.get(tx, ids, ["request"])
    db.close()
    return [json.loads(found[each]["request"])["prompt"] if each in found else None for each in ids]


def rotations(site):
    entries = map(json.loads, ledger.lines(site.db, 1, 99, ledger.ACCESS))
    return [entry["key"] for entry in entries if entry["kind"] == "rotation"]


def test_text_is_in_no_file_of_the_database_or_redis(store, request):
    db, folders = store.db, [store.folder]
    if not db.is_sqlite:
        folders.append(request.getfixturevalue("postgres").folder)
    succeed(db, submit(db, "Zq7Smith", metadata={"name": "Zq7Smith"}), "Zq7Smith")
    running = claim(db, submit(db, "Zq7Smith")).id
    write_live_text(store, running, "Zq7Smith")
    store.broker.redis.config_set("rdbcompression", "no")
    store.broker.redis.save()
    assert store.folder / "dump.rdb" in files_with(running, *folders) and not files_with("Zq7Smith", *folders)


def test_a_missing_wrong_or_damaged_key_stops_the_start_and_no_new_one_is_made(site):
    job_id, key = submit(site.prepare().db), site.db.keyring.path
    assert key.stat().st_mode & 0o777 == 0o600
    right = key.read_text()
    for content, cause in [("ab" * 32, "holds other keys"), ("", "does not hold a text key"), (None, "does not exist")]:
        key.unlink() if content is None else key.write_text(content)
        with pytest.raises(SetupError, match=cause):
            read_prompts(site.settings(), [job_id])
        assert (key.read_text() if key.exists() else None) == content
    # As it comes back from a password manager on Windows.
    key.write_text(f"{right.strip().upper()} \r\n", "utf-8-sig")
    assert read_prompts(site.settings(), [job_id]) == ["cough"]


def test_after_a_rotation_the_new_key_alone_reads_everything(store, monkeypatch):
    db, key, follower = store.db, store.db.keyring.path, Database(store.settings())
    ids = [submit(follower) for _ in range(5)]
    erasure.erase(db, ids[:1], "ward")
    key.chmod(0o640)
    monkeypatch.setattr(rotation, "_BATCH", 2)
    assert [rotation.rotate(db)] == key_ids_in_use(store) == rotations(store)
    assert key.stat().st_mode & 0o777 == 0o640
    ids.append(submit(follower))
    follower.close()

    old, new = key.read_text().split()
    key.write_text(new)
    assert read_prompts(store.settings(), ids) == [None] + ["cough"] * 5
    key.write_text(old)
    with pytest.raises(SetupError, match="holds other keys"):
        read_prompts(store.settings(), ids)


def test_a_new_key_is_not_used_until_every_process_can_read_it(site, monkeypatch):
    db = site.prepare().db
    (before,) = key_ids_in_use(site)
    site.change(lambda tx: tx.insert("wu_processes", name="7@gpu-host", text_keys=before, until=2**50))
    monkeypatch.setattr(rotation, "_KEY_PICKUP_TIMEOUT_SECONDS", 0)
    with pytest.raises(SetupError, match="7@gpu-host cannot read it"):
        rotation.rotate(db)
    assert key_ids_in_use(site) == [before]
    site.change(lambda tx: tx.run("DELETE FROM wu_processes"))
    ProcessPresence(db, print).heartbeat()
    assert [before, rotation.rotate(db)] == db.keyring.load()


def test_a_key_that_is_a_value_is_rotated_by_appending_to_it(site):
    def with_value(value):
        return site.settings(text_key_file=None, text_key=value)

    startup.prepare(first := Database(with_value(OLD)), site.broker)
    job_id = submit(first)
    with pytest.raises(SetupError, match="Append a comma"):
        rotation.rotate(first)
    done = site.command("rotate-key", WORKUP_TEXT_KEY_FILE="", WORKUP_TEXT_KEY=f"{OLD},{NEW}")
    assert "the last in WORKUP_TEXT_KEY" in done.stdout and NEW not in done.stdout + done.stderr
    assert read_prompts(with_value(NEW), [job_id]) == ["cough"]
    with pytest.raises(SetupError, match="no new key"):
        rotation.rotate(Database(with_value(f"{NEW},{OLD}")))
    assert not list(site.folder.rglob("text.key"))


@pytest.mark.parametrize("finisher", ["the API", "the command"])
def test_a_killed_rotation_is_in_the_access_log_and_is_finished(store, monkeypatch, finisher):
    db, key = store.db, store.db.keyring.path
    ids = [submit(db) for _ in range(5)]

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(rotation, "_BATCH", 2)
        patch.setattr(rotation.time, "sleep", interrupt)
        rotation.rotate(db)
    _, new = key_ids_in_use(store)
    assert rotations(store) == [new] and read_prompts(store.settings(), ids) == ["cough"] * 5

    store.start_api() if finisher == "the API" else rotation.rotate(db)
    wait_until(lambda: key_ids_in_use(store) == [new])
    key.write_text(key.read_text().split()[1])
    assert rotations(store) == [new] and read_prompts(store.settings(), ids) == ["cough"] * 5


@pytest.mark.parametrize("case", ["over the database", "into a new one", "with the old key appended"])
def test_after_a_backup_a_rotation_and_a_restore_all_text_is_under_the_newest_key(site, tmp_path, tiny_mistral, case):
    db, key = site.prepare().db, site.db.keyring.path
    ids = [submit(db)]
    backup.write_and_log(db, Path("backup.zip"))
    newest = rotation.rotate(db)
    old, new = key.read_text().split()
    if case == "with the old key appended":
        key.write_text(f"{new}\n{old}")
    with Site(tmp_path / "new", tiny_mistral, WORKUP_TEXT_KEY_FILE=str(key)) as other:
        target = other if case == "into a new one" else site
        restore.restore(target.db, target.broker, Path("backup.zip"))
        ids.append(submit(target.db))
        key.write_text(new)
        assert key_ids_in_use(target) == [newest] and read_prompts(target.settings(), ids) == ["cough"] * 2


def test_the_command_rotates_beside_a_live_server(live):
    before, old = live.job(prompt="cough", max_new_tokens=2), key_ids_in_use(live)
    done = live.command("rotate-key")
    assert done.stdout.startswith("All stored text"), done.stderr
    assert old != key_ids_in_use(live) and key_ids_in_use(live)[0] in done.stdout
    assert live.read(before) == before
    assert live.job(path=f"/v1/jobs/{before['id']}/replay")["replay"]["identical"]
