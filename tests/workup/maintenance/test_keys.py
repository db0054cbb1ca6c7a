"""Text is encrypted at rest, under a key that is never made twice and can be replaced."""

import pytest

from tests.support.site import until
from tests.support.stored import drain_all, files_with, start_next, submit, succeed, write
from workup.errors import SetupError
from workup.maintenance import Keeper, rotation
from workup.store import Database, Unusable, claims, keys, presence, queries


def test_text_is_in_no_file_and_cannot_be_moved_to_another_job(archived, request):
    db, folders = archived.db, [archived.folder]
    if "postgresql" in archived.environment["WORKUP_DATABASE_URL"]:
        folders.append(request.getfixturevalue("postgres").folder)
    succeed(db, submit(db, "Zq7Smith", metadata={"name": "Zq7Smith"}), "Zq7Smith")
    drain_all(db)
    running, other = submit(db, "Zq7Smith", metadata={"name": "Zq7Smith"}), submit(db, metadata={"name": "Jones"})
    write(db, running, start_next(db).holder, "Zq7Smith")
    assert queries.progress(db, running).text == "Zq7Smith"
    assert files_with(running, *folders) and not files_with("Zq7Smith", *folders)

    db.redis.hset(keys.TEXT + other, "metadata", db.redis.hget(keys.TEXT + running, "metadata"))
    assert (queries.job(db, other).metadata, queries.job(db, other).error.code) == (None, "text_altered")


@pytest.mark.parametrize("redis_was_emptied", [False, True])
def test_a_missing_wrong_or_damaged_key_stops_the_start_and_no_new_one_is_made(site, tmp_path, redis_was_emptied):
    key = tmp_path / "text.key"
    settings = site.settings(text_key_file=key, database_url=f"sqlite:///{tmp_path}/archive")
    db = Keeper(settings).check()
    job_id = succeed(db, submit(db))
    drain_all(db)
    assert key.stat().st_mode & 0o777 == 0o600
    right = key.read_text()
    if redis_was_emptied:
        db.redis.flushall()
    for content, cause in [("ab" * 32, "holds other keys"), ("", "is no text key file"), (None, "does not exist")]:
        key.unlink() if content is None else key.write_text(content)
        for kind in [Keeper] if redis_was_emptied else [Keeper, Database]:
            with pytest.raises(SetupError, match=cause):
                kind(settings).check()
        assert (key.read_text() if key.exists() else None) == content
    # As it comes back from a password manager on Windows.
    key.write_text(f"{right.strip().upper()} \r\n", "utf-8-sig")
    assert queries.job(Keeper(settings).check(), job_id).result.text == "An answer."


def test_a_process_from_before_the_key_can_neither_store_text_in_the_clear_nor_claim(site, tmp_path):
    job_id = submit(site.db)
    keyless = Database(site.settings()).check()
    Keeper(site.settings(text_key_file=tmp_path / "text.key")).check()
    for action in (lambda: submit(keyless), lambda: claims.claim(keyless, job_id, "holder", "worker")):
        with pytest.raises(Unusable, match="WORKUP_TEXT_KEY_FILE"):
            action()


def test_after_a_rotation_the_new_key_alone_reads_everything(archived):
    db, key, follower = archived.db, archived.db.keyring.path, Database(archived.settings()).check()
    ids = [succeed(db, submit(db))]
    drain_all(db)
    ids += [succeed(db, submit(db)), submit(db)]
    holder = start_next(db).holder
    write(follower, ids[2], holder, "So")
    key.chmod(0o640)
    rotation.rotate(db)
    assert key.stat().st_mode & 0o777 == 0o640
    write(follower, ids[2], holder, "So far")
    ids.append(submit(follower))

    old, new = key.read_text().split()
    key.write_text(new)
    fresh = Keeper(archived.settings()).check()
    assert [queries.request(fresh, each).prompt for each in ids] == ["cough"] * 4
    assert [queries.progress(fresh, each).text for each in ids] == ["An answer."] * 2 + ["So far", ""]
    fresh.archive.close()
    key.write_text(old)
    with pytest.raises(SetupError, match="holds other keys"):
        Keeper(archived.settings()).check()


def test_a_new_key_is_not_used_until_every_process_can_read_it(site, tmp_path, monkeypatch):
    db = Keeper(site.settings(text_key_file=tmp_path / "text.key")).check()
    before = db.setup.key
    db.redis.zadd(keys.KEY_HOLDERS, {f"7@gpu-host {before}": 2**50})
    monkeypatch.setattr(rotation, "_PATIENCE_SECONDS", 0)
    with pytest.raises(SetupError, match="7@gpu-host cannot read it"):
        rotation.rotate(db)
    assert db.adopt().key == before
    db.redis.delete(keys.KEY_HOLDERS)
    presence.Presence(db, print).attend()
    assert [before, rotation.rotate(db)] == db.keyring.load()


def test_the_command_rotates_beside_a_live_server(live):
    before, old = live.job(prompt="cough", max_new_tokens=2), live.db.adopt().key
    until(lambda: not live.db.redis.exists(keys.JOB + before["id"]))
    done = live.command("rotate-key")
    assert (
        done.stdout.startswith("All stored text") and old != live.db.adopt().key and live.db.setup.key in done.stdout
    ), done.stderr
    assert live.read(before) == before
    assert live.job(path=f"/v1/jobs/{before['id']}/replay")["replay"]["identical"]
