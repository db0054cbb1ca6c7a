"""Real workers keep the database's order, whoever sent the messages."""

import json
from collections import Counter

import httpx

from tests.support.site import Site, wait_until
from tests.support.stored import submit
from workup.audit import ledger
from workup.broker.dispatch import Dispatcher
from workup.jobs import activity, endings, lists, records
from workup.lifecycle import completion

SHORT = {"prompt": "cough", "max_new_tokens": 1}


def test_a_flood_and_its_cancelled_jobs_hold_up_neither_another_key_nor_an_urgent_job(site):
    site.start_api(WORKUP_API_KEYS="ward:w:admin,lab:l")
    site.http.headers["Authorization"] = "Bearer w"
    site.start_worker()
    blocker = site.block()
    flood = [submit(site.db, owner="ward", max_new_tokens=1) for _ in range(600)]
    with site.db.write() as tx:
        for job_id in flood[:450]:
            completion.finish(tx, job_id, endings.cancelled())
    other = httpx.post(f"{site.url}/v1/jobs", json=SHORT, headers={"Authorization": "Bearer l"}, trust_env=False).json()
    urgent = site.submit(**SHORT, priority="high")
    last = site.http.post(f"/v1/jobs/{blocker['id']}/cancel").json()["ledger_seq"]
    assert [site.finish(job)["ledger_seq"] - last for job in (urgent, other)] == [1, 2]

    wait_until(lambda: site.query(activity.queue_load) == activity.QueueLoad(0, 0, 0))
    assert [each.ledger_seq - last for each in site.query(records.get_many, flood[450:])] == list(range(3, 153))
    assert not site.query(lists.jobs, None, 1, status="failed").items


def test_eight_workers_on_postgresql_share_a_queue_and_start_no_job_twice(tmp_path, tiny_mistral, postgres):
    """Each job's message is sent three times, so that several workers try to claim it."""
    with Site(tmp_path, tiny_mistral, WORKUP_DATABASE_URL=postgres.new_database(), WORKUP_RUNNER="plain") as site:
        for worker in (workers := [site.prepare().start_worker(wait=False) for _ in range(8)]):
            site.worker_ready(worker)
        jobs, dispatcher = [], Dispatcher(site.db, site.broker)
        for number in range(120):
            jobs.append(submit(site.db, owner=f"ward-{number % 3}", max_new_tokens=1))
            for _ in range(3):
                dispatcher.send(site.query(records.get, jobs[-1]), {"task_id": jobs[-1], "ignore_result": True})
        wait_until(lambda: site.query(activity.queue_load) == activity.QueueLoad(0, 0, 0))
        ended = site.query(records.get_many, jobs)
        assert {(job.status, job.attempts) for job in ended} == {("succeeded", 1)}
        assert {job.worker.partition("@")[0] for job in ended} == {f"workup-{each.pid}" for each in workers}
        starts = Counter(json.loads(line)["job"] for line in site.logs().splitlines() if "job_started" in line)
        assert (starts, site.query(ledger.count)) == (Counter(jobs), 120)
