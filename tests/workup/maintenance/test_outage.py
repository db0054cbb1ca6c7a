"""While the database is unavailable the API answers 503, workers keep their results, and no attempt is spent."""

import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from tests.support.site import LONG, Site, until


@contextmanager
def unavailable(site, postgres):
    """SQLite's write lock is held. PostgreSQL drops this database's connections, and takes no new ones."""
    if site.db.is_sqlite:
        with closing(sqlite3.connect(site.db.location, timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
        return
    name = site.db.location.rpartition("/")[2]
    postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    yield
    postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_an_outage_longer_than_the_lease(tmp_path, tiny_mistral, request, kind):
    postgres = request.getfixturevalue("postgres") if kind == "postgresql" else None
    environment = {"WORKUP_DATABASE_URL": postgres.new_database() if postgres else "", "WORKUP_LEASE_SECONDS": "2"}
    with Site(tmp_path / "site", tiny_mistral, **environment) as site:
        site.start_api()
        site.start_worker()
        running = site.submit(**LONG | {"max_new_tokens": 600})
        queued = site.submit(prompt="cough", max_new_tokens=2)
        until(lambda: site.broker.redis.keys("workup:live:*"))
        with unavailable(site, postgres):
            began = time.time()
            refused = site.http.post("/v1/jobs", json={"prompt": "cough"})
            assert (refused.status_code, refused.json()["code"]) == (503, "database_unavailable")
            if postgres:
                assert {site.http.get(path).status_code for path in ("/ready", f"/v1/jobs/{queued['id']}")} == {503}
            # It logs this when it has a result that it cannot store.
            until(lambda: '"event": "database_unavailable"' in site.worker.log.read_text())
            until(lambda: time.time() > began + 3)
        ended = [site.finish(each) for each in (running, queued)]
        assert {(job["status"], job["attempts"]) for job in ended} == {("succeeded", 1)}
        assert site.worker.log.read_text().count("job_started") == 2
        assert len(site.http.get("/v1/jobs").json()["items"]) == 2
