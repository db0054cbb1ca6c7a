"""A full Redis or disk refuses new work with the cause, and everything else goes on."""

import re

import pytest

from tests.support.leases import wait_for_renewal
from tests.support.site import wait_until
from workup.maintenance.capacity import Capacity

SHORT = {"prompt": "cough", "max_new_tokens": 2}


def refusal_code(site):
    response = site.http.post("/v1/jobs", json=SHORT)
    return response.status_code == 503 and response.json()["code"]


def add_ballast(redis):
    """Adds 40 MB, so that clients' buffers are too small to change how full Redis is.

    Sending the bytes would also leave an input buffer of that size, which Redis counts and frees a moment later.
    """
    redis.setrange("test:ballast", 40_000_000, "x")


def test_at_redis_s_limit_work_can_be_read_cancelled_and_erased_and_runs_as_soon_as_a_message_fits(site):
    site.start_worker()
    redis, done, keyed = site.broker.redis, site.job(**SHORT), {"json": SHORT, "headers": {"Idempotency-Key": "1"}}
    running = site.block()
    queued = [site.submit("/v1/workups", case="Fever."), site.http.post("/v1/jobs", **keyed).json()]

    add_ballast(redis)
    redis.config_set("maxmemory", 1)
    redis.client_kill_filter(_type="normal")
    wait_for_renewal(site, running)
    assert "memory is full" in wait_until(lambda: site.http.get("/ready").raise_for_status().json()["refusing"])
    assert refusal_code(site) == "redis_full"
    assert site.http.post("/v1/jobs", **keyed).json()["id"] == queued[1]["id"]
    assert "workup_accepting_jobs 0.0" in site.http.get("/metrics").text
    cancelled = site.http.post(f"/v1/jobs/{running['id']}/cancel").json()
    assert (cancelled["status"], cancelled["attempts"]) == ("cancelled", 1)
    assert site.read(done) == done
    assert site.http.delete(f"/v1/jobs/{done['id']}").json()["text_state"] == "erased"

    redis.config_set("maxmemory", int(redis.info("memory")["used_memory"] * 1.05))
    assert [site.finish(each)["status"] for each in queued] == ["succeeded"] * 2
    assert refusal_code(site) == "redis_full"
    assert site.http.get("/v1/ledger/verify").json()["entries"] == 8
    assert site.worker.poll() is None and not re.search('"level": "(error|critical)"', site.logs())

    redis.config_set("maxmemory", 0)
    assert site.job(**SHORT)["status"] == "succeeded"


def test_a_write_that_a_full_redis_refuses_is_not_taken_for_an_outage(site):
    broker = site.broker
    broker.redis.config_set("maxmemory", 1)
    with broker.best_effort():
        broker.redis.set("test:refused", 1)
    assert not broker.redis.exists("test:refused")
    assert Capacity(site.db, broker).refusal().code == "redis_full"


@pytest.mark.parametrize("code", ["redis_full", "disk_full"])
def test_new_work_is_refused_while_there_is_still_room_for_the_rest(site, code):
    job = site.submit(**SHORT)
    if code == "redis_full":
        add_ballast(site.broker.redis)
        site.broker.redis.config_set("maxmemory", int(site.broker.redis.info("memory")["used_memory"] * 1.02))
    else:
        site.start_api(WORKUP_MIN_FREE_DISK_MB=str(2**40))
    assert wait_until(lambda: refusal_code(site)) == code
    assert site.http.delete(f"/v1/jobs/{job['id']}").json()["text_state"] == "erased"
