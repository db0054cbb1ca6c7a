"""An erasure reaches the files, so that not even the key gets the text back. Where it cannot, the answer says so."""

import pytest

from tests.support.site import until
from tests.support.stored import drain_all, files_with, submit, succeed
from workup.archive import rows_of, tables
from workup.maintenance import Keeper, scrub
from workup.store import erasure, keys, queries


def test_neither_an_erased_jobs_encrypted_text_nor_its_key_is_in_any_file(archived, request):
    db, folders = archived.db, [archived.folder]
    if "postgresql" in archived.environment["WORKUP_DATABASE_URL"]:
        folders.append(request.getfixturevalue("postgres").folder)
    db.redis.config_set("appendfsync", "no")
    # So many that rows move between pages as they come.
    ids = [succeed(db, submit(db)) for _ in range(150)]
    in_redis = db.redis.hget(keys.TEXT + ids[0], "request")
    drain_all(db)
    with db.archive.snapshot() as snapshot:
        job_keys = [row["key"] for row in rows_of(snapshot, tables.job_keys) if row["id"] in ids[:-1]]
    assert files_with(in_redis, *folders) and any(files_with(key, *folders) for key in job_keys)

    erasure.erase(db, ids[:-1], "ward")
    assert scrub.pending_seconds(db) is not None and scrub.remains(db) == []
    until(lambda: scrub.scrub(db))
    everything = b"".join(file.read_bytes() for file in files_with(f"\x01{db.setup.key}:", *folders))
    assert [each for each in (in_redis, *job_keys) if each.encode() in everything] == []
    assert scrub.pending_seconds(db) is None and queries.job(db, ids[-1]).result


@pytest.mark.parametrize("options", [(), ("--save", "3600", "1", "--rdbcompression", "no")], ids=["log", "snapshot"])
def test_the_api_clears_text_that_was_in_the_clear_from_redis_s_files(site, options):
    site.kill(site.redis)
    site.start_redis(*options)
    site.start_api()
    job = site.submit(prompt="Zq7Smith")
    if options:
        site.db.redis.save()
    assert files_with("Zq7Smith", site.folder)
    assert site.http.delete(f"/v1/jobs/{job['id']}").json()["remains"] == []
    until(lambda: scrub.pending_seconds(site.db) is None)
    until(lambda: not files_with("Zq7Smith", site.folder))
    assert (site.folder / "dump.rdb").exists() == bool(options)


def test_what_an_outside_server_keeps_is_named(site, postgres):
    site.db.redis.execute_command(*"ACL SETUSER ward on >word ~* &* +@all -@admin".split())  # noqa: SIM905
    postgres.run("CREATE USER ward")
    url = f"redis://ward:word@127.0.0.1:{site.redis_port}/0"
    db = Keeper(site.settings(redis_url=url, database_url=postgres.new_database("ward"))).check()
    erasure.erase(db, [succeed(db, submit(db))], "ward")
    in_redis, in_postgres = scrub.remains(db)
    assert "may not run BGREWRITEAOF" in in_redis and "write-ahead log" in in_postgres
    until(lambda: scrub.scrub(db))
    db.archive.close()
