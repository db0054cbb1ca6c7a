"""Redis loses its data at the worst moments of a hand-off, and of the recovery itself."""

import pytest

from tests.support.stored import succeed
from workup.broker import RedisError, messages, recovery
from workup.jobs import NewJob, creation
from workup.lifecycle import handoffs
from workup.types import JobRequest


def ended_canvas_job(site):
    with site.db.write() as tx:
        job = creation.submit(tx, "ward", NewJob(JobRequest(prompt="cough")), on_canvas=True)
        handoffs.save_and_enqueue(tx, job, {"task_id": job.id}, None, [], [])
    return succeed(site.db, job.id)


def test_a_hand_off_that_redis_may_have_lost_is_made_again(store):
    job_id = ended_canvas_job(store)
    lock = store.change(handoffs.acquire_lock, job_id, is_copy=True)
    assert store.change(handoffs.acquire_lock, job_id, is_copy=True) is None
    recovery.recover_if_lost(store.db, store.broker)
    store.change(handoffs.complete, job_id, lock)
    assert store.query(handoffs.saved_message, job_id) == {"task_id": job_id}

    store.change(handoffs.complete, job_id, store.change(handoffs.acquire_lock, job_id, is_copy=True))
    assert (store.query(handoffs.pending), store.query(handoffs.saved_message, job_id)) == ([], None)


def test_a_second_loss_during_the_recovery_is_recovered_from_too(store, monkeypatch):
    store.change(handoffs.discard, job_id := ended_canvas_job(store))
    store_results = recovery._store_results

    def then_lose_them(broker, codes):
        store_results(broker, codes)
        if job_id in codes:
            broker.redis.flushall()

    with monkeypatch.context() as patch, pytest.raises(RedisError):
        patch.setattr(recovery, "_store_results", then_lose_them)
        recovery.recover_if_lost(store.db, store.broker)
    recovery.recover_if_lost(store.db, store.broker)
    with messages.make_app(store.broker.url, results=True) as app:
        assert app.backend.get_result(job_id) == {"workup_ref": job_id}
