"""While the database is unavailable the API answers 503, workers keep their results, and no attempt is spent."""

import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support.site import LONG_JOB, wait_until
from tests.support.stored import claim, submit
from workup.broker import reconciler
from workup.db import DatabaseUnavailable, database
from workup.jobs import records


@contextmanager
def database_outage(site, request):
    """SQLite's write lock is held. PostgreSQL drops this database's connections, and takes no new ones."""
    if site.db.is_sqlite:
        with closing(sqlite3.connect(site.db.location, timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
        return
    postgres = request.getfixturevalue("postgres")
    name = site.db.location.rpartition("/")[2]
    postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    yield
    postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


def test_the_api_refuses_and_the_worker_keeps_its_result(store, request, monkeypatch):
    monkeypatch.setattr(store, "fork", partial(store.fork, "tests.support.short_timeout"))
    store.start_api()
    # The fast runner could finish the job before any of its live text is written.
    store.start_worker(WORKUP_RUNNER="plain")
    running = store.submit(**LONG_JOB | {"max_new_tokens": 600})
    queued = store.submit(prompt="cough", max_new_tokens=2)
    wait_until(lambda: store.broker.redis.keys("workup:live:*"))

    with database_outage(store, request):
        refused = store.http.post("/v1/jobs", json={"prompt": "cough"})
        assert (refused.status_code, refused.json()["code"]) == (503, "database_unavailable")
        if not store.db.is_sqlite:
            assert {store.http.get(path).status_code for path in ("/ready", f"/v1/jobs/{queued['id']}")} == {503}
        # The worker logs this when it has a result that it cannot store.
        wait_until(lambda: '"event": "database_unavailable"' in store.worker.log.read_text())

    ended = [store.finish(each) for each in (running, queued)]
    assert {(job["status"], job["attempts"]) for job in ended} == {("succeeded", 1)}
    assert store.worker.log.read_text().count("job_started") == 2
    assert len(store.http.get("/v1/jobs").json()["items"]) == 2


def test_after_an_outage_a_worker_has_half_a_lease_to_renew_an_expired_lease(store, request, monkeypatch):
    db, clock = store.db, SimpleNamespace(milliseconds=0)
    db.clock = lambda: 1_800_000_000_000 + clock.milliseconds
    for module in (database, reconciler):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.milliseconds / 1000))
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    # New connections take the short timeout.
    db.close()
    db.last_outage = float("-inf")
    job_id = claim(db, submit(db)).id

    def status_after_sweep(at):
        clock.milliseconds = at
        reconciler.Reconciler(db, store.broker).sweep()
        return store.query(records.get, job_id).status

    with database_outage(store, request), pytest.raises(DatabaseUnavailable), db.write():
        pass

    # The grace period counts from the first write that succeeds, and not from the last one that failed.
    assert [status_after_sweep(at) for at in (60_000, 64_999, 65_000)] == ["running", "running", "queued"]
