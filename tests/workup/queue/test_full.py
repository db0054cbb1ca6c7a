"""A full Redis or disk refuses new work with the cause, and everything else goes on."""

import pytest

from tests.support.site import Site, format_2, until

SHORT = {"prompt": "cough", "max_new_tokens": 2}


def refusal(site):
    response = site.http.post("/v1/jobs", json=SHORT)
    return response.status_code == 503 and response.json()["code"]


def test_at_redis_s_limit_accepted_work_ends_and_can_be_read_cancelled_and_erased(
    tmp_path, roomy_mistral, tiny_mistral
):
    environment = {"WORKUP_BASE_MODEL_ALIAS": str(tiny_mistral), "WORKUP_LEASE_SECONDS": "2", **format_2(tmp_path)}
    with Site(tmp_path / "site", roomy_mistral, **environment) as site:
        site.start_api()
        site.start_worker()
        done, keyed = site.job(**SHORT), {"json": SHORT, "headers": {"Idempotency-Key": "1"}}
        running = site.block()
        queued = [site.submit("/v1/workups", case="Fever."), site.http.post("/v1/jobs", **keyed).json()]

        site.db.redis.config_set("maxmemory", 1)
        lease = site.db.redis.zscore("workup:leases", running["id"])
        site.db.redis.client_kill_filter(_type="normal")
        until(lambda: site.db.now() > lease + 500)
        assert refusal(site) == "redis_full"
        assert site.http.post("/v1/jobs", **keyed).json()["id"] == queued[1]["id"]
        assert "memory is full" in site.http.get("/ready").raise_for_status().json()["refusing"]
        assert "workup_accepting_jobs 0.0" in site.http.get("/metrics").text
        cancelled = site.http.post(f"/v1/jobs/{running['id']}/cancel").json()
        assert (cancelled["status"], cancelled["attempts"]) == ("cancelled", 1)
        assert [site.finish(each)["status"] for each in queued] == ["succeeded"] * 2
        assert site.read(done) == done
        assert site.http.delete(f"/v1/jobs/{done['id']}").json()["text_state"] == "erased"
        assert site.http.get("/v1/ledger/verify").json()["entries"] == 8

        assert "OutOfMemory" not in site.logs()

        site.db.redis.config_set("maxmemory", 0)
        assert site.job(**SHORT)["status"] == "succeeded"


@pytest.mark.parametrize("code", ["redis_full", "disk_full"])
def test_new_work_is_refused_while_there_is_still_room_for_the_rest(site, code):
    job = site.submit(**SHORT)
    if code == "redis_full":
        site.db.redis.config_set("maxmemory", int(site.db.redis.info("memory")["used_memory"] * 1.02))
    else:
        site.start_api(WORKUP_MIN_FREE_DISK_MB=str(2**40))
    assert until(lambda: refusal(site)) == code
    assert site.http.delete(f"/v1/jobs/{job['id']}").json()["text_state"] == "erased"
