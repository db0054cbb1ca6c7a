"""Real workers keep the store's order, whoever sent the messages."""

import httpx

from tests.support.site import until
from tests.support.stored import submit
from workup.store import endings, keys, lists, queries

SHORT = {"prompt": "cough", "max_new_tokens": 1}


def test_a_flood_and_its_cancelled_jobs_hold_up_neither_another_key_nor_an_urgent_job(site):
    site.db.redis.config_set("appendfsync", "no")
    site.start_api(WORKUP_API_KEYS="ward:w:admin,lab:l")
    site.http.headers["Authorization"] = "Bearer w"
    site.start_worker()
    blocker = site.block()
    flood = [submit(site.db, owner="ward", max_new_tokens=1) for _ in range(600)]
    for job_id in flood[:450]:
        endings.end(site.db, job_id, endings.cancelled())
    other = httpx.post(f"{site.url}/v1/jobs", json=SHORT, headers={"Authorization": "Bearer l"}, trust_env=False).json()
    urgent = site.submit(**SHORT, priority="high")
    last = site.http.post(f"/v1/jobs/{blocker['id']}/cancel").json()["ledger_seq"]
    assert [site.finish(job)["ledger_seq"] - last for job in (urgent, other)] == [1, 2]

    until(lambda: not site.db.redis.exists(keys.QUEUED, keys.LEASES))
    assert [each.ledger_seq - last for each in queries.records(site.db, flood[450:])] == list(range(3, 153))
    assert not lists.jobs(site.db, None, None, 1, status="failed").items
