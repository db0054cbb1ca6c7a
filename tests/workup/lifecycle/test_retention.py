import json

import pytest

from tests.support.simulated import DAY_MS, SimulatedSite, definition
from tests.support.stored import locations_of

HOOK = {"webhook_urls": "http://127.0.0.1:9/hook", "webhook_secret": "whsec_" + "A" * 32}


def start_site(site, monkeypatch, **settings):
    return SimulatedSite(site, monkeypatch, **HOOK, **settings).install(one=definition("abc", b='"always"'))


def text_states(simulated, workup):
    return {job["text_state"] for job in simulated.read(workup)["jobs"]}


def test_by_default_signed_and_waiting_work_is_kept_and_other_work_expires_whole(store, monkeypatch):
    simulated = start_site(store, monkeypatch)
    waiting, partly = (
        simulated.run(simulated.submit()),
        simulated.run(simulated.sign(simulated.run(simulated.submit()))),
    )
    other = simulated.run(
        simulated.submit("Smith.", stages=["a"], inputs={"c": "Smith."}, webhook=HOOK["webhook_urls"])
    )
    simulated.advance_clock(20 * DAY_MS)
    other = simulated.run(simulated.act("ward", "resume", other), fails=True)
    assert (waiting["expires_at"], partly["expires_at"]) == (None, None) and other["expires_at"]

    simulated.advance_clock(30 * DAY_MS - 1)
    assert text_states(simulated, other) == {"kept"}
    simulated.advance_clock(1)
    assert text_states(simulated, other) == {"expired"} and locations_of(store, "Smith") == []
    assert simulated.read(other)["history"][-1]["kind"] == "expiry"
    assert simulated.act("ward", "resume", other)["code"] == "text_gone"
    sent = store.query(lambda tx: tx.column("SELECT body FROM wu_outbox ORDER BY due"))
    assert [json.loads(each)["type"] for each in sent] == ["workup.succeeded", "workup.failed", "workup.expired"]

    simulated.advance_clock(10_000 * DAY_MS)
    assert (simulated.read(waiting), simulated.read(partly)) == (waiting, partly)


@pytest.mark.parametrize(
    "settings, days",
    [
        ({"retention_days": 30}, 30),
        ({"signed_retention_days": 400}, 400),
        ({"retention_days": 5, "signed_retention_days": "never"}, None),
    ],
)
def test_a_retention_that_was_set_is_a_limit_for_signed_and_waiting_work_too(site, monkeypatch, settings, days):
    simulated = start_site(site.prepare(), monkeypatch, **settings)
    waiting, signed = simulated.run(simulated.submit()), simulated.sign(simulated.run(simulated.submit(stages=["a"])))
    simulated.advance_clock((days or 9_999) * DAY_MS - 1)
    assert text_states(simulated, waiting) == text_states(simulated, signed) == {"kept"}
    simulated.advance_clock(1)
    assert text_states(simulated, waiting) == text_states(simulated, signed) == {"expired" if days else "kept"}
    if days:
        lapsed = simulated.read(waiting)
        assert (lapsed["status"], lapsed["review"]["state"]) == ("cancelled", "lapsed")
        assert "expiry" in [event["kind"] for event in lapsed["history"]]
        assert simulated.call("ito", "GET", "workups?review=needed")["items"] == []


def test_nothing_expires_while_it_runs_and_the_rest_of_a_partly_erased_workup_still_does(site, monkeypatch):
    simulated = SimulatedSite(site.prepare(), monkeypatch).install(one=definition("abc"))
    running = simulated.act("ward", "resume", simulated.run(simulated.submit(stages=["a"])))
    partly = simulated.run(simulated.submit("Smith."))
    simulated.advance_clock(29 * DAY_MS)
    simulated.call("ward", "DELETE", f"jobs/{partly['jobs'][1]['id']}")
    simulated.advance_clock(DAY_MS)
    assert locations_of(site, "Smith") == [] and text_states(simulated, partly) == {"expired", "erased"}
    assert simulated.run(running)["status"] == "succeeded"
