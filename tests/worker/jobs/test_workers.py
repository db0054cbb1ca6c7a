"""Real workers that are killed, paused and stopped."""

import json
import signal

from tests.support.leases import expire_leases, wait_for_renewal
from tests.support.site import ENDLESS_JOB, LONG_JOB, wait_until
from workup.audit import ledger
from workup.broker import live_text
from workup.broker.dispatch import Dispatcher, send_options
from workup.db import texts
from workup.jobs import records

SHORT = {"prompt": "cough", "max_new_tokens": 8}


def ledger_entries(site, job):
    return [entry for entry in map(json.loads, ledger.lines(site.db, 1, 1000)) if entry["job_id"] == job["id"]]


def live_text_length(site, job):
    """Counts only the text that was written under the job's current lease."""
    with site.db.read() as tx:
        record, key = records.get(tx, job["id"]), texts.data_keys(tx, [job["id"]])[job["id"]]
    return len(live_text.read(site.broker, record, key))


def wait_for_text(site, job):
    wait_until(lambda: live_text_length(site, job) and site.read(job)["status"] == "running")


def has_live_text(site, job):
    return bool(site.broker.redis.keys(f"workup:live:{job['id']}:*"))


def test_a_killed_workers_job_goes_to_the_front_and_its_chain_carries_on(site):
    site.start_worker(WORKUP_RUNNER="plain")
    workup = site.submit("/v1/workups", case="Fever.", priority="low")
    site.reach(workup["jobs"][0], "running")
    site.kill(site.worker)
    urgent = site.submit(**SHORT, priority="high")
    expire_leases(site, site.worker)
    (rescued,) = wait_until(lambda: [job for job in site.read(workup)["jobs"] if job["queue_position"] == 1])

    site.start_worker()
    assert site.finish(workup)["status"] == "succeeded"
    assert site.read(rescued)["ledger_seq"] < site.finish(urgent)["ledger_seq"]
    assert [len(ledger_entries(site, job)) for job in site.read(workup)["jobs"]] == [1] * 4


def test_a_paused_worker_that_wakes_overwrites_nothing(site):
    paused = site.start_worker(WORKUP_RUNNER="plain")
    job = site.submit(**{**LONG_JOB, "max_new_tokens": 400})
    wait_for_text(site, job)
    site.pause(paused)
    expire_leases(site, paused)
    other = site.start_worker()
    ended = site.finish(job)
    assert (ended["status"], ended["attempts"]) == ("succeeded", 2)

    site.kill(other)
    paused.send_signal(signal.SIGCONT)
    assert site.job(**SHORT)["worker"].startswith(f"workup-{paused.pid}@")
    assert site.read(job) == ended
    assert len(ledger_entries(site, job)) == 1
    wait_until(lambda: not has_live_text(site, job))


def test_a_job_that_kills_three_workers_fails_and_its_last_attempt_takes_no_other_with_it(site):
    deadly = site.submit(**ENDLESS_JOB)
    for attempt in (1, 2, 3):
        site.start_worker(WORKUP_SLOTS="2")
        wait_until(lambda attempt=attempt: site.read(deadly)["attempts"] == attempt)
        if attempt == 3:
            wait_for_text(site, deadly)
            bystander = site.reach(site.submit(**SHORT), "running")
            before = live_text_length(site, deadly)
            wait_until(lambda before=before: live_text_length(site, deadly) > before + 2000)
            assert site.read(bystander)["status"] == "running"
        site.kill(site.worker)
        expire_leases(site, site.worker)
    failed = site.finish(deadly)
    assert (failed["error"]["code"], failed["attempts"]) == ("worker_lost", 3)
    site.start_worker()
    assert site.finish(bystander)["status"] == "succeeded"


def test_sigterm_finishes_a_short_job_and_hands_back_a_long_one_at_no_cost(site):
    site.start_worker(WORKUP_SHUTDOWN_SECONDS="100")
    finished = site.submit(**LONG_JOB)
    wait_for_text(site, finished)
    # Paused, the worker cannot finish the job between this look and the signal.
    site.pause(site.worker)
    assert site.read(finished)["status"] == "running"
    site.worker.send_signal(signal.SIGTERM)
    site.worker.send_signal(signal.SIGCONT)
    assert site.worker.wait(120) == 0
    assert [site.read(finished)[field] for field in ("status", "attempts")] == ["succeeded", 1]

    site.start_worker(WORKUP_SHUTDOWN_SECONDS="0")
    job = site.block()
    site.worker.send_signal(signal.SIGTERM)
    assert site.worker.wait(120) == 0
    assert [site.read(job)[field] for field in ("status", "attempts", "queue_position")] == ["queued", 0, 1]
    assert site.http.get("/ready").status_code == 503


def test_a_cancel_a_deadline_and_an_erasure_each_stop_a_running_job_and_free_its_slot(site):
    site.start_worker()
    cancelled = site.submit(**ENDLESS_JOB)
    wait_for_text(site, cancelled)
    assert site.http.post(f"/v1/jobs/{cancelled['id']}/cancel").json()["status"] == "cancelled"
    assert site.job(**ENDLESS_JOB, deadline_seconds=0.5)["error"]["code"] == "deadline_exceeded"
    erased = site.submit(**ENDLESS_JOB)
    wait_for_text(site, erased)
    site.http.delete(f"/v1/jobs/{erased['id']}")
    assert site.job(**SHORT)["status"] == "succeeded"
    assert not site.query(texts.data_keys, [erased["id"]])
    wait_until(lambda: not has_live_text(site, erased))
    wait_until(lambda: "caches_emptied" in site.worker.log.read_text())


def test_a_running_jobs_lease_is_renewed_and_a_second_delivery_generates_nothing(site):
    site.start_worker(WORKUP_SLOTS="2")
    job = site.block()
    record = site.query(records.get, job["id"])
    Dispatcher(site.db, site.broker).send(record, site.query(send_options, record))
    # This job takes the second slot only after the second delivery has left it.
    assert site.job(**SHORT)["status"] == "succeeded"
    wait_for_renewal(site, job)
    assert [site.read(job)[field] for field in ("status", "attempts")] == ["running", 1]
    starts = [line for line in site.worker.log.read_text().splitlines() if "job_started" in line]
    assert sum(job["id"] in line for line in starts) == 1


def test_a_worker_with_no_model_refuses_to_run_the_example_unasked(site):
    unset = dict.fromkeys([name for name in site.environment if name.endswith(("_ID", "STAGES"))], "")
    done = site.command("worker", **unset)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "--example" in done.stderr
