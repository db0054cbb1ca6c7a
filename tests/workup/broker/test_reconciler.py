"""Both sides of each of the reconciler's thresholds, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from tests.support.stored import claim, submit, succeed
from workup.broker import messages
from workup.broker.reconciler import Reconciler
from workup.jobs import NewJob, creation, leases, records, workers
from workup.lifecycle import handoffs
from workup.types import JobRequest, WorkerManifest

LEASE_MS = 10_000


@pytest.fixture
def clock(store):
    """`clock.advance` moves the database's clock, and then runs one sweep."""
    clock, reconciler = SimpleNamespace(now=1_800_000_000_000), Reconciler(store.db, store.broker)
    store.db.clock = lambda: clock.now

    def advance(milliseconds):
        clock.now += milliseconds
        store.db.last_outage = float("-inf")
        reconciler.sweep()

    clock.advance = advance
    return clock


def status(store, job_id):
    return store.query(records.get, job_id).status


def canvas_job(store):
    return store.change(creation.submit, "ward", NewJob(JobRequest(prompt="cough")), on_canvas=True)


def has_message(store, job_id):
    return job_id in messages.jobs_in(store.broker.redis.lrange(messages.QUEUE, 0, -1))


def test_a_job_is_rescued_one_lease_after_its_last_renewal(store, clock):
    job = claim(store.db, submit(store.db))
    clock.advance(LEASE_MS - 1)
    assert not store.change(leases.renew, [job.lease_token])
    clock.advance(LEASE_MS - 1)
    assert status(store, job.id) == "running"
    clock.advance(1)
    assert status(store, job.id) == "queued"


def test_a_worker_counts_as_running_for_one_lease(store, clock):
    store.change(workers.publish, WorkerManifest(name="worker", status="ready"))
    clock.advance(LEASE_MS - 1)
    assert store.query(workers.live)
    clock.advance(1)
    assert not store.query(workers.live)


def test_a_queued_job_fails_at_its_deadline(store, clock):
    job_id = submit(store.db, deadline_seconds=60)
    clock.advance(59_999)
    assert status(store, job_id) == "queued"
    clock.advance(1)
    assert store.query(records.get, job_id).error_code == "deadline_exceeded"


def test_a_canvas_job_that_is_never_sent_is_cancelled_after_seven_days(store, clock):
    job_id = canvas_job(store).id
    clock.advance(7 * 86_400_000 - 1)
    assert status(store, job_id) == "waiting"
    clock.advance(1)
    assert store.query(records.get, job_id).error_code == "never_sent"


def test_a_message_is_sent_again_when_two_sweeps_have_missed_it(store, clock):
    job_id = submit(store.db)
    clock.advance(0)
    assert store.broker.redis.delete(messages.QUEUE)
    clock.advance(0)
    assert not has_message(store, job_id)
    clock.advance(0)
    assert has_message(store, job_id)


def test_a_hand_off_is_locked_for_half_a_lease_and_repeated_after_a_whole_one(store, clock):
    job = canvas_job(store)
    store.change(handoffs.save_and_enqueue, job, {"task_id": job.id}, None, [], [])
    succeed(store.db, job.id, lease_token=claim(store.db, job.id).lease_token)

    assert store.change(handoffs.acquire_lock, job.id, is_copy=True)
    clock.advance(LEASE_MS // 2 - 1)
    assert not store.change(handoffs.acquire_lock, job.id, is_copy=True)
    clock.advance(1)
    assert store.change(handoffs.acquire_lock, job.id, is_copy=True)

    for step in (LEASE_MS // 2 - 1, 0):
        clock.advance(step)
    assert not has_message(store, job.id)
    for step in (1, 0):
        clock.advance(step)
    assert has_message(store, job.id)
