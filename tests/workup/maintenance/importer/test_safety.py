"""The import loses nothing and leaves nothing behind, or else refuses and changes nothing."""

import json
import multiprocessing
import os
import threading
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
import redis

from tests.workup.maintenance.importer.recordings import (
    STORES,
    install,
    load_archive,
    load_files,
    load_redis,
    old_site,
    recording,
    restrict_to_fields_of,
)
from workup.audit import Evidence, Head, LedgerError, ledger, verify, verify_evidence
from workup.db import Transaction, database
from workup.errors import SetupError
from workup.jobs import queries, records
from workup.maintenance import importer, startup
from workup.maintenance.importer import fence
from workup.types import hash_text
from workup.workflows import views
from workup_api.services.signer import Signer

ARCHIVED, CLEAR = recording("0829914-archive"), recording("083b553-redis")
FAR_FUTURE_MS = 2**50


@pytest.fixture
def site(tmp_path, tiny_mistral):
    with old_site(tmp_path / "site", tiny_mistral) as site:
        yield site


@pytest.fixture(params=["file", "sqlite", "postgresql"])
def archived(request, tmp_path, tiny_mistral):
    """The archive is a file of its own, or its tables are in the database."""
    url = {"file": "", "sqlite": f"sqlite:///{tmp_path}/site/data/archive.sqlite"}.get(request.param)
    url = request.getfixturevalue("postgres").new_database() if url is None else url
    with old_site(tmp_path / "site", tiny_mistral, WORKUP_DATABASE_URL=url) as site:
        install(site, ARCHIVED)
        yield site


def in_redis(site):
    return {key: site.broker.redis.dump(key) for key in site.broker.redis.scan_iter(count=5_000)}


def assert_fully_imported(site, recorded):
    ended = [job for job in recorded["jobs"] if job["finished_at"]]
    with site.db.read() as tx:
        assert tx.value("SELECT count(*) FROM wu_jobs") == len(recorded["jobs"])
        for then, now in zip(ended, queries.jobs(tx, [job["id"] for job in ended]), strict=True):
            assert restrict_to_fields_of(then["result"], now.model_dump(mode="json")["result"]) == then["result"]
        assert all(views.workup(tx, each["id"]) for each in recorded["workups"])
        # Three jobs were waiting for an earlier stage.
        assert ledger.count(tx) == len(recorded["export"][:-1]) + 3
        assert not tx.has_table("workup_texts")
    assert not (site.folder / "data" / "archive.sqlite").exists() or site.environment["WORKUP_DATABASE_URL"]
    ours = {key.decode().removeprefix("workup:") for key in site.broker.redis.scan_iter("workup:*", 5_000)}
    assert ours == {"format", "restoring", "database", "intact"}


def assert_refused(site, message):
    before = in_redis(site)
    with pytest.raises(SetupError, match=message):
        site.prepare()
    assert in_redis(site) == before


def import_until(settings, step):
    """Runs the import, and exits abruptly just before the first statement or Redis command that contains `step`."""

    def dying(real):
        def call(self, *words, **options):
            if step in " ".join(map(str, words)):
                os._exit(9)
            return real(self, *words, **options)

        return call

    Transaction.run, redis.Redis.execute_command = dying(Transaction.run), dying(redis.Redis.execute_command)
    startup.prepare(*startup.connect(settings))


# Among the work-ups, just before the first commit, just after it, among the deletions, and before the second commit.
STEPS = (
    "INTO wu_aliases",
    "SET queued = :now",
    "UNLINK workup:setup",
    "HSCAN unacked",
    "DROP TABLE IF",
    "SET workup:intact",
)


def test_a_kill_at_any_step_loses_nothing(archived):
    for step in STEPS:
        process = multiprocessing.get_context("fork").Process(target=import_until, args=(archived.settings(), step))
        process.start()
        process.join()
        assert process.exitcode == 9, step
        assert archived.broker.redis.get("workup:format") == b"3"
    assert_fully_imported(archived.prepare(), ARCHIVED)


def test_a_second_process_waits_for_the_first(archived, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    archived.db.create_tables()
    errors = []

    def start():
        db, broker = startup.connect(archived.settings())
        try:
            importer.import_old_data(db, broker)
        except Exception as error:
            errors.append(error)
        db.close()

    threads = [threading.Thread(target=start) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors
    assert_fully_imported(archived, ARCHIVED)


def test_no_old_text_or_key_stays_in_the_files(archived, postgres):
    wrapped = [line.split("\x01")[1][17:60].encode() for line in ARCHIVED["archive"] if "\x01" in line]

    def files():
        url = archived.environment["WORKUP_DATABASE_URL"]
        if url.startswith("postgresql"):
            postgres.run("CHECKPOINT")
            number = archived.query(
                lambda tx: tx.value("SELECT oid FROM pg_database WHERE datname = current_database()")
            )
        folder = postgres.folder / "base" / str(number) if url.startswith("postgresql") else archived.folder
        # Reading SQLite's files would drop this process's locks on them.
        archived.db.close()
        return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())

    before = files()
    assert any(each in before for each in wrapped)
    archived.prepare()
    after = files()
    assert not any(each in after for each in wrapped)


def test_clear_text_leaves_the_files_of_redis(site):
    site.kill(site.redis)
    site.start_redis("--appendonly", "yes", "--save", "3600 1", "--rdbcompression", "no")
    install(site, CLEAR)
    site.broker.redis.save()

    def holders():
        return {file.suffix for file in site.folder.rglob("*") if file.is_file() and b"Chest pain" in file.read_bytes()}

    assert holders() == {".aof", ".rdb"}
    assert_fully_imported(site.prepare(), CLEAR)
    site.db.close()
    assert holders() == set()


def test_only_the_messages_of_canvases_and_of_users_tasks_stay(site):
    install(site, CLEAR)
    site.broker.redis.lpush("clinic", "a user's task")
    site.prepare()
    lists = [site.broker.redis.lrange(key, 0, -1) for key in site.broker.redis.scan_iter(_type="list")]
    (message,) = {each for found in lists for each in found} - {b"a user's task"}
    assert len(lists) == 2
    assert json.loads(message)["headers"]["id"] == CLEAR["ids"]["canvas_queued"]
    assert not site.broker.redis.exists("unacked", "unacked_index")


def test_a_full_redis_is_imported(site):
    install(site, CLEAR)
    site.broker.redis.set("workup:piece:unclaimed", bytes(8_000_000))
    site.broker.redis.config_set("maxmemory", 6_000_000)
    assert_fully_imported(site.prepare(), CLEAR)


def test_a_missing_or_wrong_key_is_refused(site):
    install(site, ARCHIVED)
    file = site.folder / "data" / "text.key"
    (site.folder / "data" / "text.key.path").write_text("/keys/text.key")
    file.unlink()
    assert_refused(site, "does not exist.*last used /keys/text.key")
    assert not file.exists()
    file.write_text(ARCHIVED["files"]["text.key"].split()[0])
    assert_refused(site, "holds other keys")
    file.write_text(ARCHIVED["files"]["text.key"])
    assert_fully_imported(site.prepare(), ARCHIVED)
    assert not file.with_suffix(".key.path").exists()


def test_an_unfinished_rotation_needs_both_keys(site):
    install(site, ARCHIVED)
    file = site.folder / "data" / "text.key"
    earlier, later = ARCHIVED["files"]["text.key"].split()[-1], "ab" * 32
    setup, ids = (
        json.loads(site.broker.redis.get("workup:setup")),
        [hash_text(f"text key {each}")[:16] for each in (earlier, later)],
    )
    site.broker.redis.mset({"workup:unfinished": ids[0], "workup:setup": json.dumps(setup | {"key": ids[1]})})
    file.write_text(later)
    assert_refused(site, ids[0])
    file.write_text(f"{earlier}\n{later}")
    assert_fully_imported(site.prepare(), ARCHIVED)
    assert site.query(Transaction.setting, "text_keys") == ids[1:]


def test_a_failed_import_lets_the_earlier_version_run_again(site):
    install(site, ARCHIVED)
    key = f"workup:text:{ARCHIVED['ids']['running']}"
    site.broker.redis.hset(key, "metadata", "\x01" + "0" * 16 + ":AAAA;")
    assert_refused(site, "under the key 0{16}")
    assert not site.query(ledger.count)


def test_changed_text_still_reads_as_changed(site):
    install(site, ARCHIVED)
    key = f"workup:text:{ARCHIVED['ids']['job']}"
    site.broker.redis.hset(key, "metadata", site.broker.redis.hget(key, "request"))
    assert site.prepare().query(queries.job, ARCHIVED["ids"]["job"]).error.code == "text_altered"


def test_a_running_api_of_an_earlier_version_is_refused(site):
    install(site, CLEAR)
    with site.broker.redis.pubsub() as api:
        api.subscribe("workup:changes")
        api.get_message(timeout=10)
        assert_refused(site, r"still using this Redis \(an API\)")


@pytest.fixture
def old_worker(site, monkeypatch):
    """An earlier version's worker that holds a lease. Each pause of the import moves a fake clock by a second."""
    install(site, CLEAR)
    worker = SimpleNamespace(seconds=0, on_pause=lambda: None)
    worker.set_lease = lambda until: site.broker.redis.zadd("workup:heartbeats", {"workup-1@host": until})
    worker.set_lease(FAR_FUTURE_MS)

    def sleep(_):
        worker.seconds += 1
        worker.on_pause()

    monkeypatch.setattr(fence, "time", SimpleNamespace(monotonic=lambda: worker.seconds, sleep=sleep))
    return worker


def test_an_earlier_versions_worker_that_renews_its_lease_is_refused_at_once(site, old_worker):
    old_worker.on_pause = lambda: old_worker.set_lease(FAR_FUTURE_MS + old_worker.seconds)
    with pytest.raises(SetupError, match="workup-1@host"):
        site.prepare()
    assert old_worker.seconds == 1


def test_the_import_waits_twelve_seconds_for_a_stopped_workers_lease_to_expire(site, old_worker):
    assert_refused(site, "workup-1@host")
    assert old_worker.seconds == 13

    old_worker.seconds = 0
    old_worker.on_pause = lambda: old_worker.seconds == 12 and old_worker.set_lease(0)
    assert_fully_imported(site.prepare(), CLEAR)


def test_parts_that_do_not_belong_together_are_refused(site):
    load_files(site.folder / "data", ARCHIVED)
    load_redis(site.broker.redis, ARCHIVED)
    assert_refused(site, "in an archive that")
    load_archive(site.folder / "data" / "archive.sqlite", ARCHIVED)
    site.broker.redis.xtrim("workup:ledger", 0)
    assert_refused(site, "disagree at entry")
    site.broker.redis.flushall()
    site.prepare().change(ledger.append, {"kind": "erasure"})
    load_redis(site.broker.redis, CLEAR)
    assert_refused(site, "already has records")


def test_an_archive_whose_redis_was_lost_is_imported(archived):
    ids, data = ARCHIVED["ids"], archived.folder / "data"
    archived.broker.redis.flushall()
    # The erasure had not reached the archive.
    with (data / "erasures.log").open("a") as journal:
        journal.write(f"\n{next(each for each in ARCHIVED['workups'] if each['id'] == ids['stopped'])['jobs'][0]} ada")
    (data / "redis.url").write_text(archived.broker.url)
    archived.db.close()
    archived.db, archived.broker = startup.connect(archived.settings(redis_url=None))
    with archived.prepare().db.read() as tx:
        erased = [job for name in ("stopped", "replay") for job in views.workup(tx, ids[name]).jobs]
        assert [job.text_state for job in erased] == ["erased"] * 4
        # The work-up that was signed had not reached the archive, though the one that continued it had.
        signed = views.workup(tx, ids["amended_signed_2"])
        assert (signed.id, signed.release) == (ids["amended_signed_3"], "reviewed")
        assert [each.by for each in signed.jobs[0].signatures] == ["ito"]
        # Only the ledger has this amendment's effect on the job that it replaced.
        assert views.workup(tx, ids["outdated_b"]).jobs[0].superseded_by
        job = records.get(tx, ids["long_choices"])
        assert len(queries.generation(tx, job).choices) == 330
    assert Signer(archived.db).verify().ok


def test_the_last_signed_head_is_found_under_its_old_name(site):
    """Only the signed head shows that entries were cut from the end of this ledger."""
    install(site, CLEAR)
    (old,) = (site.folder / "data").glob("signed-head-*.json")
    old.rename(old.with_name(f"signed-head-{hash_text(f'127.0.0.1:{site.redis_port}/0')[:12]}.json"))
    site.broker.redis.xdel("workup:ledger", f"{len(CLEAR['export']) - 1}-0")
    with pytest.raises(LedgerError, match="as it was last signed"):
        Signer(site.prepare().db).head()


@pytest.mark.parametrize("name", ["d0c67f1", "early-format-2"])
def test_the_first_stores_of_each_format_open(site, name):
    recorded = recording(name)
    install(site, recorded | {"files": {"text.key": recorded["text_key"]} if "text_key" in recorded else {}})
    with site.prepare().db.read() as tx:
        for then in [job for job in recorded["answers"]["/v1/jobs"]["items"] if job["finished_at"]]:
            assert restrict_to_fields_of(then, queries.job(tx, then["id"]).model_dump(mode="json")) == then
        lines = ledger.page(tx, 1, ledger.count(tx))
    export, head = (
        list(Signer(site.db).export(Signer(site.db).head())),
        Head.model_validate_json(recorded["export"][-1]),
    )
    assert lines[: head.count] == recorded["export"][:-1]
    assert verify(export, known_head=head).ok
    assert verify_evidence(Evidence(**recorded["evidence"]), recorded["export"], head.public_key).ok


def test_a_damaged_backup_is_refused(tmp_path):
    with ZipFile(STORES / "0829914-backup.zip") as whole, ZipFile(tmp_path / "cut.zip", "w") as cut:
        assert importer.old_backup_summary(whole).ledger == Head.model_validate_json(ARCHIVED["export"][-1]).link
        for name in set(whole.namelist()) - {"workup_texts.jsonl"}:
            cut.writestr(name, whole.read(name))
    with ZipFile(tmp_path / "cut.zip") as cut, pytest.raises(SetupError, match="is damaged"):
        importer.old_backup_summary(cut)
