"""A backup restores whole, holds no text or key, and brings back nothing that was erased."""

import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.site import Site, format_2
from tests.support.stored import drain_all, holders, submit, succeed
from workup.audit import make_head
from workup.errors import SetupError
from workup.maintenance import Keeper, backup, journal, restore
from workup.store import Database, Unavailable, erasure, keys, ledger, lists, queries

FILE = Path("backup.zip")


def fill(db):
    """Archived, ended and queued."""
    ids = [succeed(db, submit(db, f"Zq7Smith{number}"), "Zq7Smith") for number in range(2)]
    drain_all(db)
    return [*ids, succeed(db, submit(db, "Zq7Smith2")), submit(db, "Zq7Smith3")]


def contents(db):
    jobs = lists.jobs(db, None, None, 99).items
    return jobs, [queries.request(db, job.id) for job in jobs], list(ledger.lines(db, 1, 99))


def test_it_restores_whole_into_another_kind_of_database(archived, tmp_path, tiny_mistral, postgres):
    fill(archived.db)
    backup.take(archived.db, FILE)
    with ZipFile(FILE) as file:
        everything = b"".join(map(file.read, file.namelist()))
    assert b"Zq7Smith" not in everything and archived.db.keyring.path.read_bytes().strip() not in everything
    assert FILE.stat().st_mode & 0o777 == 0o600

    url = postgres.new_database() if "sqlite" in archived.environment["WORKUP_DATABASE_URL"] else None
    with Site(tmp_path / "new", tiny_mistral, **format_2(tmp_path / "new", url)) as new:
        with pytest.raises(SetupError, match="does not exist"):
            restore.restore(new.db, FILE)
        shutil.copytree(archived.folder / "keys", new.folder / "keys")
        done = restore.restore(new.db, FILE)
        assert contents(new.db.check()) == contents(archived.db)
        assert (done.knows_all_erasures, done.replaced) == (False, None)


def test_over_the_store_it_erases_again_and_keeps_what_it_replaces(archived):
    db = archived.db
    ids = fill(db)
    backup.take(db, FILE)
    erasure.erase(db, ids[1:], "ward")
    later = succeed(db, submit(db))
    drain_all(db)
    db.settings.data_dir.mkdir(exist_ok=True)
    (db.settings.data_dir / "signed-head.json").write_text(make_head(ledger.head(db), None).model_dump_json())

    done = restore.restore(db, FILE)
    assert (done.erased_again, done.knows_all_erasures, len(done.heads_set_aside)) == (3, True, 1)
    assert [job.text_state for job in queries.jobs(db, [*ids, later])] == ["kept"] + ["erased"] * 3
    assert holders(db, "Zq7Smith") == ids[:1]
    assert ledger.entry(db, ledger.count(db))["by"] == "ward"
    restore.restore(db, done.replaced)
    assert queries.job(db, later).result


@pytest.mark.parametrize("survivor", ["journal", "export", "nothing"])
def test_with_the_store_lost_erasures_are_applied_from_what_survives(site, survivor):
    db = site.db
    job_id = fill(db)[0]
    backup.take(db, FILE)
    erasure.erase(db, [job_id], "ward")
    Path("ledger.jsonl").write_text("\n".join(ledger.lines(db, 1, 9)))
    if survivor == "journal":
        journal.add(db.settings, {job_id: "ward"})
    db.redis.flushall()
    done = restore.restore(db, FILE, [Path("ledger.jsonl")] if survivor == "export" else [])
    assert not done.knows_all_erasures
    assert queries.job(db, job_id).text_state == ("kept" if survivor == "nothing" else "erased")


def test_a_damaged_file_or_a_live_server_changes_nothing_and_a_killed_restore_stops_the_start(site, monkeypatch):
    db = site.db
    job_id = fill(db)[0]
    backup.take(db, FILE)
    erasure.erase(db, [job_id], "ward")
    before, whole = contents(db), FILE.read_bytes()
    for content in (b"", whole[:-30], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]):
        Path("bad.zip").write_bytes(content)
        with pytest.raises(SetupError, match="not a whole file"):
            restore.restore(db, Path("bad.zip"))
    db.redis.zadd(keys.KEY_HOLDERS, {"7@api-host": 2**50})
    monkeypatch.setattr(restore, "_PATIENCE_SECONDS", 0)
    with pytest.raises(SetupError, match="7@api-host"):
        restore.restore(db, FILE)
    assert contents(db) == before

    db.redis.delete(keys.KEY_HOLDERS)
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(restore, "_erase_again", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        restore.restore(db, FILE)
    with pytest.raises(SetupError, match="did not finish"):
        Keeper(site.settings()).check()
    with pytest.raises(Unavailable, match="being restored"):
        submit(Database(site.settings()))
    assert restore.restore(db, FILE).erased_again == 1


def test_an_archive_whose_redis_was_lost_is_kept_whole_by_the_restore_that_replaces_it(archived):
    db = archived.db
    backup.take(db, FILE)
    later = succeed(db, submit(db))
    drain_all(db)
    db.redis.flushall()
    replaced = restore.restore(db, FILE).replaced
    assert queries.job(db, later) is None
    restore.restore(db, replaced.rename("replaced.zip"))
    assert queries.job(db, later).result
