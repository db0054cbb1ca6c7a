"""What has ended moves to the archive, on SQLite and on PostgreSQL, and callers see no difference."""

from functools import partial

import pytest

from tests.support.site import Site, format_2, until
from tests.support.stored import drain_all, holders, submit, succeed
from workup.audit import Head, make_head, verify
from workup.errors import SetupError
from workup.maintenance import Keeper, drain
from workup.store import NewJob, NewWorkup, creation, endings, erasure, keys, ledger, lists, queries, recall
from workup.types import Generation, JobRequest

SHORT = {"prompt": "cough", "max_new_tokens": 2}


def make_workup(db, stages=2, **links):
    jobs = [NewJob(JobRequest(prompt="cough", group="visit")) for _ in range(stages)]
    return creation.create(db, "ward", jobs, NewWorkup(**links)).id, [job.id for job in jobs]


def in_redis(db, *ids):
    return db.redis.exists(*(prefix + each for each in ids for prefix in (keys.JOB, keys.WORKUP)))


def every_page(read, **filters):
    found, cursor = [], None
    while True:
        page = read(cursor=cursor, limit=2, **filters)
        found += page.items
        if (cursor := page.next_cursor) is None:
            return found


def test_every_read_is_the_same_before_during_and_after_the_drain(archived, monkeypatch):
    db = archived.db
    ids = [
        submit(db, owner="ab"[n % 2], stage="xyz"[n % 3], group="g" if n < 5 else None, metadata={"n": n})
        for n in range(9)
    ]
    for job_id in ids[1:7]:
        succeed(db, job_id, "é\0😀")
    endings.end(db, ids[7], endings.failed("broken", "It broke."))
    for stage in make_workup(db)[1]:
        succeed(db, stage)
    endings.end(db, make_workup(db)[1][0], endings.cancelled())
    make_workup(db)
    erasure.erase(db, ids[1:2], "a")

    def everything():
        filters = [
            {},
            {"status": "succeeded"},
            {"status": "queued"},
            {"group": "g"},
            {"group": "g", "stage": "z"},
            {"stage": "\0"},
        ]
        return [
            [every_page(partial(lists.jobs, db, owner), **each) for each in filters for owner in ("a", None)],
            [every_page(partial(lists.workups, db, None), status=each, group=None) for each in (None, "cancelled")],
            [(queries.request(db, each), queries.generation(db, each)) for each in [*ids, "no\0such"]],
            lists.group_jobs(db, None, "g"),
            list(ledger.lines(db, 1, 99)),
        ]

    before = everything()
    monkeypatch.setattr(drain, "_MOST_ITEMS", 4)
    monkeypatch.setattr(drain, "_MOST_ENTRIES", 5)
    while drain.drain(db):
        assert everything() == before
    drain_all(db)
    assert everything() == before
    assert in_redis(db, *ids) == 2 and db.redis.xlen(keys.LEDGER) == 1


def test_nothing_of_an_archived_job_stays_in_redis(archived):
    db = archived.db
    workup, stages = make_workup(db)
    for stage in stages:
        succeed(db, stage)
    drain_all(db)
    assert [key for each in (workup, *stages) for key in holders(db, each) if key != keys.LEDGER] == []
    assert not db.redis.keys(f"{keys.INDEX}*") and drain.lag_seconds(db) == 0


def test_what_a_live_job_draws_on_stays_in_redis_or_is_put_back(archived):
    db = archived.db
    workup, stages = make_workup(db, 3)
    for stage in stages[:2]:
        succeed(db, stage)
    drain_all(db)
    assert in_redis(db, workup, *stages) == 4
    succeed(db, stages[2])
    drain.drain(db)
    assert in_redis(db, workup, *stages) == 0

    later = NewJob(JobRequest(prompt="more"), sources=stages[2:])
    resumed = creation.create(db, "ward", [later], NewWorkup(earlier_jobs=stages, resumes=workup)).id
    drain_all(db)
    assert in_redis(db, *stages) == 3
    succeed(db, later.id)
    drain_all(db)
    assert in_redis(db, workup, resumed, later.id, *stages) == 0
    assert queries.workup(db, workup).continued_by == resumed
    erasure.erase(db, stages[1:2], "ward")
    assert [job.text_state for job in queries.workup(db, resumed).jobs] == ["kept"] + ["erased"] * 3


def test_an_erasure_between_the_copy_and_the_removal_is_kept(archived, monkeypatch):
    db, run = archived.db, archived.db.run
    job_id = succeed(db, submit(db, "Smith"))

    def erase_first(script, **arguments):
        if script == "evict":
            erasure.erase(db, [job_id], "ward")
        return run(script, **arguments)

    monkeypatch.setattr(db, "run", erase_first)
    drain.drain(db)
    monkeypatch.undo()
    drain_all(db)
    assert queries.job(db, job_id).text_state == "erased" and holders(db, "Smith") == []


def test_a_copy_that_was_read_before_an_erasure_is_not_put_back(archived, monkeypatch):
    db, other, find = archived.db, Keeper(archived.settings()), archived.db.archive.find
    job_id = succeed(db, submit(db, "Smith"))
    drain_all(db)

    def find_and_then_erase(*arguments, **options):
        found = find(*arguments, **options)
        monkeypatch.undo()
        erasure.erase(other, [job_id], "ward")
        drain_all(other)
        return found

    monkeypatch.setattr(db.archive, "find", find_and_then_erase)
    recall.pin(db, "job", [job_id])
    other.archive.close()
    assert queries.job(db, job_id).text_state == "erased" and holders(db, "Smith") == []


def test_archived_text_expires_when_it_would_have_in_redis(archived):
    db = archived.db
    kept, short = succeed(db, submit(db, "Jones")), succeed(db, submit(db, "Smith"))
    db.redis.pexpire(keys.TEXT + short, 500)
    drain_all(db)
    until(lambda: queries.job(db, short).text_state == "expired")
    until(lambda: not drain.expire(db) and holders(db, "Smith") == [])
    recall.pin(db, "job", [kept, short])
    assert db.redis.ttl(keys.TEXT + kept) == pytest.approx(30 * 86_400, rel=0.001)
    assert queries.job(db, short).text_state == "expired"


def test_a_canvas_job_stays_in_redis_until_its_text_expires(archived):
    db, job = archived.db, NewJob(JobRequest(prompt="cough"))
    creation.create(db, "default", [job], on_canvas=True)
    succeed(db, job.id)
    drain_all(db)
    assert in_redis(db, job.id)
    db.settings.retention_days = 1e-9
    db.redis.delete(keys.TEXT + job.id)
    drain_all(db)
    assert not in_redis(db, job.id) and queries.job(db, job.id).text_state == "expired"


def test_an_emptied_redis_goes_on_from_the_archive_and_a_stages_choices_are_stored_once(archived):
    db, generation = archived.db, Generation(raw_prompt="x", choices=[f"code {n}" for n in range(5000)])
    ids = [submit(db) for _ in range(2)]
    for job_id in ids:
        endings.end(db, job_id, endings.Outcome("failed", generation=generation, stages_choices=True))
        assert db.redis.memory_usage(keys.TEXT + job_id) < 3000
    drain_all(db)
    db.redis.flushall()
    ids.append(succeed(db, submit(db)))
    drain_all(db)
    assert [job.id for job in lists.jobs(db, None, None, 9).items] == ids[::-1]
    assert queries.generation(db, ids[0]) == generation
    assert verify([*ledger.lines(db, 1, 9), make_head(ledger.head(db), None).model_dump_json()]).entries == 3


def test_a_start_on_no_archive_another_archive_or_an_older_redis_is_refused(archived, tmp_path):
    db = archived.db
    succeed(db, submit(db))
    older = db.redis.execute_command("COPY", keys.LEDGER, "older")
    succeed(db, submit(db))
    drain_all(db)
    for url, cause in [
        (None, "Set WORKUP_DATABASE_URL"),
        (f"sqlite:///{tmp_path}/new", "is not the one"),
        ("x", "must look like"),
    ]:
        with pytest.raises(SetupError, match=cause):
            Keeper(archived.settings(database_url=url)).check()
    assert older and db.redis.rename("older", keys.LEDGER)
    with pytest.raises(SetupError, match="disagree at entry 2"):
        db.check()


def test_with_the_database_away_jobs_run_an_api_starts_and_nothing_is_lost(tmp_path, tiny_mistral, postgres):
    with Site(tmp_path / "site", tiny_mistral, **format_2(tmp_path, postgres.new_database())) as site:
        site.start_api()
        site.start_worker()
        old, head = site.workup(stages=["hpi", "pe"]), Head(**site.http.get("/v1/ledger/head").json())
        until(lambda: not in_redis(site.db, old["id"], *(job["id"] for job in old["jobs"])))
        postgres.kill()
        try:
            site.kill(site.api)
            site.start_api()
            meanwhile = site.workup()
            assert meanwhile["status"] == "succeeded"
            for path in f"/v1/workups/{old['id']}", "/v1/jobs":
                assert site.http.get(path).json()["code"] == "archive_unavailable"
            assert site.http.get("/v1/jobs?status=queued").json()["items"] == []
            assert "workup_archive_lag_seconds 0.0\n" not in site.http.get("/metrics").raise_for_status().text
        finally:
            postgres.start()
        until(lambda: not in_redis(site.db, meanwhile["id"]))
        assert [site.read(each) for each in (old, meanwhile)] == [old, meanwhile]
        resumed = site.job(path=f"/v1/workups/{old['id']}/resume")
        assert [job["receipt"]["request_sha256"] for job in resumed["jobs"]] == [
            job["receipt"]["request_sha256"] for job in meanwhile["jobs"]
        ]
        assert verify(site.http.get("/v1/ledger/export").text.splitlines(), head.public_key, head).entries == 8
