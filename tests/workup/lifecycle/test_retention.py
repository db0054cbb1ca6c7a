import json

import pytest

from tests.support.played import DAY_MS, Played, definition
from tests.support.stored import holders

HOOK = {"webhook_urls": "http://127.0.0.1:9/hook", "webhook_secret": "whsec_" + "A" * 32}


def start_site(site, monkeypatch, **settings):
    return Played(site, monkeypatch, **HOOK, **settings).install(one=definition("abc", b='"always"'))


def text_states(played, workup):
    return {job["text_state"] for job in played.read(workup)["jobs"]}


def test_by_default_signed_and_waiting_work_is_kept_and_other_work_expires_whole(store, monkeypatch):
    played = start_site(store, monkeypatch)
    waiting, partly = played.run(played.submit()), played.run(played.sign(played.run(played.submit())))
    other = played.run(played.submit("Smith.", stages=["a"], inputs={"c": "Smith."}, webhook=HOOK["webhook_urls"]))
    played.pass_time(20 * DAY_MS)
    other = played.run(played.act("ward", "resume", other), fails=True)
    assert (waiting["expires_at"], partly["expires_at"]) == (None, None) and other["expires_at"]

    played.pass_time(30 * DAY_MS - 1)
    assert text_states(played, other) == {"kept"}
    played.pass_time(1)
    assert text_states(played, other) == {"expired"} and holders(store, "Smith") == []
    assert played.read(other)["history"][-1]["kind"] == "expiry"
    assert played.act("ward", "resume", other)["code"] == "text_gone"
    sent = store.query(lambda tx: tx.column("SELECT body FROM wu_outbox ORDER BY due"))
    assert [json.loads(each)["type"] for each in sent] == ["workup.succeeded", "workup.failed", "workup.expired"]

    played.pass_time(10_000 * DAY_MS)
    assert (played.read(waiting), played.read(partly)) == (waiting, partly)


@pytest.mark.parametrize(
    "settings, days",
    [
        ({"retention_days": 30}, 30),
        ({"signed_retention_days": 400}, 400),
        ({"retention_days": 5, "signed_retention_days": "never"}, None),
    ],
)
def test_a_retention_that_was_set_is_a_limit_for_signed_and_waiting_work_too(site, monkeypatch, settings, days):
    played = start_site(site.prepare(), monkeypatch, **settings)
    waiting, signed = played.run(played.submit()), played.sign(played.run(played.submit(stages=["a"])))
    played.pass_time((days or 9_999) * DAY_MS - 1)
    assert text_states(played, waiting) == text_states(played, signed) == {"kept"}
    played.pass_time(1)
    assert text_states(played, waiting) == text_states(played, signed) == {"expired" if days else "kept"}
    if days:
        lapsed = played.read(waiting)
        assert (lapsed["status"], lapsed["review"]["state"]) == ("cancelled", "lapsed")
        assert "expiry" in [event["kind"] for event in lapsed["history"]]
        assert played.call("ito", "GET", "workups?review=needed")["items"] == []


def test_nothing_expires_while_it_runs_and_the_rest_of_a_partly_erased_workup_still_does(site, monkeypatch):
    played = Played(site.prepare(), monkeypatch).install(one=definition("abc"))
    running = played.act("ward", "resume", played.run(played.submit(stages=["a"])))
    partly = played.run(played.submit("Smith."))
    played.pass_time(29 * DAY_MS)
    played.call("ward", "DELETE", f"jobs/{partly['jobs'][1]['id']}")
    played.pass_time(DAY_MS)
    assert holders(site, "Smith") == [] and text_states(played, partly) == {"expired", "erased"}
    assert played.run(running)["status"] == "succeeded"
