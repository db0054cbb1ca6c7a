import pytest

from tests.support.simulated import SimulatedSite
from workup.errors import SetupError


def get(simulated, key, path="/v1/jobs", address="192.0.2.1"):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return simulated.http.get(path, headers=headers, environ_base={"REMOTE_ADDR": address})


def test_each_key_has_its_own_limit_even_while_redis_is_down(site, monkeypatch):
    simulated = SimulatedSite(site.prepare(), monkeypatch, rate_limit="3/hour")
    site.kill(site.redis)
    assert [get(simulated, "ward").status_code for _ in range(4)] == [200, 200, 200, 429]
    refused = get(simulated, "ward")
    assert refused.json["code"] == "rate_limited" and 3_000 < int(refused.headers["Retry-After"]) <= 3_600
    assert get(simulated, "ward", "/v1/models").json["error"]["type"] == "rate_limit_error"
    assert (get(simulated, "ito").status_code, get(simulated, "ward", "/health").status_code) == (200, 200)


def test_failed_sign_ins_are_limited_and_lock_out_nobody_behind_the_same_proxy(simulate):
    simulated = simulate(failed_sign_in_limit="2/hour")
    revoked = simulated.call("ada", "POST", "keys", name="left")["key"]
    simulated.call("ada", "POST", "keys/left/revoke")
    assert [get(simulated, f"guess-{number}").status_code for number in range(3)] == [401, 401, 429]
    assert int(get(simulated, "guess").headers["Retry-After"]) > 3_000
    # A browser with no key must still be told to sign in.
    assert [get(simulated, key).status_code for key in ("ward", "", revoked)] == [200, 401, 401]
    assert get(simulated, "guess", address="192.0.2.2").status_code == 401
    assert simulated.call("ada", "GET", "access")["refused_this_minute"] == 7


@pytest.mark.parametrize("value", ["100", "0/minute", "1/second;5/minute", "fast"])
def test_a_limit_that_cannot_be_read_stops_the_start(simulate, value):
    with pytest.raises(SetupError, match="WORKUP_RATE_LIMIT must look like"):
        simulate(rate_limit=value)
