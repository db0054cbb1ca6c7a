"""Format 1 becomes format 2, whenever the process that does it is killed."""

import itertools
from contextlib import suppress

import pytest

from tests.support.stored import drain_all, files_with, start_next, submit, succeed, write
from workup.errors import SetupError
from workup.maintenance import Keeper, migration, upkeep
from workup.store import Client, Database, erasure, keys, ledger, queries, workers
from workup.types import Manifest


class Killed(BaseException):
    pass


def fill(db):
    ids = [succeed(db, submit(db, "Zq7Smith"), "Zq7Smith") for _ in range(2)]
    erasure.erase(db, ids[:1], "ward")
    ids += [submit(db, "Zq7Smith") for _ in range(2)]
    write(db, ids[2], start_next(db).holder, "Zq7Smith")
    return ids


def contents(db, ids):
    return [(queries.progress(db, each), queries.request(db, each)) for each in ids], list(ledger.lines(db, 1, 9))


def test_a_kill_before_any_command_loses_nothing_and_the_next_start_finishes(site, tmp_path, monkeypatch):
    site.db.redis.config_set("appendfsync", "no")
    send = Client.execute_command
    for survived in itertools.count():
        site.db.redis.flushall()
        ids = fill(plain := Database(site.settings()))
        before, commands = contents(plain, ids), itertools.count()
        folder = tmp_path / str(survived)
        settings = site.settings(text_key_file=folder / "text.key", database_url=f"sqlite:///{folder}/archive")

        def send_or_die(*words, **options):
            if next(commands) >= survived:  # noqa: B023
                raise Killed
            return send(*words, **options)

        with suppress(Killed), monkeypatch.context() as patch:
            patch.setattr(Client, "execute_command", send_or_die)
            migration.finish(Keeper(settings).check())

        db = Keeper(settings).check()
        assert contents(db, ids) == before
        migration.finish(db)
        drain_all(db)
        assert contents(db, ids) == before
        assert db.redis.exists(*(keys.JOB + each for each in ids)) == 2
        assert "Zq7Smith" not in str(
            [*map(db.redis.hgetall, db.redis.keys(f"{keys.TEXT}*")), db.redis.get(keys.STREAM + ids[2])]
        )
        if next(commands) <= survived:
            break
    assert survived > 20 and files_with("Zq7Smith", site.folder)
    upkeep.settle(db)
    assert not files_with("Zq7Smith", site.folder, folder)


def test_it_does_not_begin_beside_a_worker_of_an_earlier_release(site, tmp_path):
    workers.publish(site.db, Manifest(name="old@gpu-host", status="ready"))
    site.db.redis.delete(keys.SLOTS)
    with pytest.raises(SetupError, match="old@gpu-host is of an earlier release"):
        Keeper(site.settings(text_key_file=tmp_path / "text.key", lease_seconds=1)).check()
    assert site.db.redis.get(keys.FORMAT) == "1"
