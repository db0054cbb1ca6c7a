"""Webhooks. Cancelling a job also sends one, so most of these tests need no worker."""

import json

import pytest

from tests.support import stored
from tests.support.clinic import CASE, CORRECTED
from tests.support.ports import free_port
from tests.support.receiver import SECRET, Receiver, verify_webhook
from tests.support.site import Site, wait_until
from workup.db import Transaction, texts
from workup.errors import SetupError
from workup.jobs import endings, outbox
from workup.jobs.outbox import MAX_ATTEMPTS
from workup.lifecycle import completion
from workup.system import Settings
from workup_api.webhooks.outbox_sender import MAX_CONCURRENT_PER_ADDRESS
from workup_api.webhooks.receivers import WebhookReceivers

MARKER = "Zebediah"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver
        receiver.released.set()
        receiver.shutdown()


@pytest.fixture(scope="module")
def webhook_site(tmp_path_factory, tiny_mistral, receiver):
    """Two API processes. If they used their proxy setting, the receiver would see a whole URL as the path."""
    listed = receiver.settings("/200", "/307", "/410", "/500", "/hang")
    with Site(tmp_path_factory.mktemp("office"), tiny_mistral, **listed) as site:
        site.start_api(WORKUP_API_PROCESSES="2", http_proxy=receiver.url, no_proxy="", NO_PROXY="")
        yield site


def cancelled_job(site, address):
    job = site.submit(prompt=MARKER, metadata={"name": MARKER}, webhook=address)
    return site.http.post(f"/v1/jobs/{job['id']}/cancel").json()


def next_attempt_time(site, shown):
    about = f"{'workup' if 'jobs' in shown else 'job'}:{shown['id']}"
    return site.query(Transaction.value, "SELECT due FROM wu_outbox WHERE about = :about", about=about)


def logged(site, event, job):
    lines = [json.loads(line) for line in site.logs().splitlines() if line.startswith("{") and line.endswith("}")]
    return [line for line in lines if line["event"] == event and line["about"] == f"job:{job['id']}"]


def test_a_job_that_succeeds_is_announced_with_a_signature_and_no_text(live, site, receiver):
    # A second API on the shared database. The first has no list, and leaves webhooks alone.
    site.start_api(**live.store, **receiver.settings("/200"))
    job = site.job(
        stage="base", prompt=MARKER, choices=[MARKER], metadata={"name": MARKER}, webhook=receiver.url + "/200"
    )
    (request,) = wait_until(lambda: receiver.requests_about(job))
    event = verify_webhook(request)
    assert event["type"] == "job.succeeded"
    shown = {name: job[name] for name in ("id", "status", "stage", "group", "receipt", "ledger_seq")}
    assert event["data"] == {**shown, "error_code": None}
    assert MARKER not in str(request)

    workup = site.workup(webhook=receiver.url + "/200")
    (request,) = wait_until(lambda: receiver.requests_about(workup))
    event = verify_webhook(request)
    assert event["type"] == "workup.succeeded"
    assert [each["receipt"] for each in event["data"]["jobs"]] == [each["receipt"] for each in workup["jobs"]]
    assert not any(receiver.requests_about(each) for each in workup["jobs"])


def test_each_transition_of_a_workup_is_announced_once_with_an_id_of_its_own_and_no_text(clinic, site, receiver):
    site.start_api(**clinic.environment, **receiver.settings("/200"))
    site.http.headers["Authorization"] = "Bearer ito-key"
    workup = site.workup(case=f"{CASE} {MARKER}", stages=["hpi", "pe"], group="visit", webhook=receiver.url + "/200")
    heard = []

    def announced(count):
        """Those since the last call, by type. Two that are sent together may arrive in either order."""
        new = wait_until(lambda: len(found := receiver.requests_about(workup)[len(heard) :]) >= count and found)
        heard.extend(new)
        return {event["type"]: event["data"] for event in map(verify_webhook, new)}

    def act(action, **body):
        site.http.post(f"/v1/workups/{workup['id']}/{action}", json=body).raise_for_status()
        return site.finish(workup)

    def sign():
        return act("sign", seen=[job["receipt"]["output_sha256"] for job in site.read(workup)["jobs"]])

    held = announced(1)["workup.review_needed"]
    assert (held["status"], held["group"]) == ("needs_review", "visit")
    assert held["review"] == {"stage": "hpi", "reasons": ["always"]}

    done = sign()
    events = announced(2)
    assert events["workup.signed"]["signature"] == done["review"]["signatures"][0]
    assert [job["id"] for job in events["workup.succeeded"]["jobs"]] == [job["id"] for job in done["jobs"]]
    site.http.headers["Authorization"] = "Bearer roy-key"
    sign()
    assert announced(1)["workup.signed"]["status"] == "succeeded"
    sign()

    act("amend", stage="hpi", json=CORRECTED, reason=MARKER)
    assert announced(1)["workup.review_needed"]["review"] == {"stage": "hpi", "reasons": ["amended"]}

    rejected = act("reject", reason=MARKER)
    act("reject", reason=MARKER)
    told = announced(1)["workup.rejected"]
    assert told["status"] == "rejected"
    assert told["rejection"] == {"by": "roy", "ledger_seq": rejected["history"][-1]["ledger_seq"]}

    clinic.change(texts.expire_in, "workup", workup["id"], 0)
    assert announced(1)["workup.expired"]["status"] == "rejected"
    wait_until(lambda: not next_attempt_time(clinic, workup))
    assert len(receiver.requests_about(workup)) == len({each["headers"]["webhook-id"] for each in heard}) == 7
    assert MARKER not in str(heard) and CORRECTED["complaint"] not in str(heard)


def test_a_workup_that_is_cancelled_again_after_a_resume_is_announced_again(webhook_site, receiver):
    workup = webhook_site.submit("/v1/workups", case=MARKER, webhook=receiver.url + "/200")
    for action in ("cancel", "cancel", "resume", "cancel"):
        webhook_site.http.post(f"/v1/workups/{workup['id']}/{action}").raise_for_status()
    first, second = wait_until(lambda: len(found := receiver.requests_about(workup)) > 1 and found)
    assert verify_webhook(first)["type"] == verify_webhook(second)["type"] == "workup.cancelled"
    assert first["headers"]["webhook-id"] != second["headers"]["webhook-id"]


def test_several_processes_deliver_each_webhook_once_and_through_no_proxy(webhook_site, receiver):
    jobs = [cancelled_job(webhook_site, receiver.url + "/200") for _ in range(20)]
    wait_until(lambda: all(logged(webhook_site, "webhook_delivered", job) for job in jobs))
    assert [[request["path"] for request in receiver.requests_about(job)] for job in jobs] == [["/200"]] * 20
    assert verify_webhook(receiver.requests_about(jobs[0])[0])["data"]["error_code"] == "cancelled"
    assert not any(next_attempt_time(webhook_site, job) for job in jobs)


def test_a_redirect_is_a_failure_and_is_not_followed(webhook_site, receiver):
    job = cancelled_job(webhook_site, receiver.url + "/307")
    assert wait_until(lambda: logged(webhook_site, "webhook_failed", job))[0]["answer"] == 307
    assert {request["path"] for request in receiver.requests_about(job)} == {"/307"}


def test_a_receiver_that_hangs_holds_up_no_other(webhook_site, receiver):
    stuck = [cancelled_job(webhook_site, receiver.url + "/hang") for _ in range(10 * MAX_CONCURRENT_PER_ADDRESS)]
    wait_until(lambda: receiver.requests_about(stuck[0]))
    job = cancelled_job(webhook_site, receiver.url + "/200")
    wait_until(lambda: receiver.requests_about(job))
    assert sum(bool(receiver.requests_about(each)) for each in stuck) <= 2 * MAX_CONCURRENT_PER_ADDRESS
    receiver.released.set()
    wait_until(lambda: all(receiver.requests_about(each) for each in stuck))


@pytest.mark.parametrize(("path", "earlier_tries"), [("/410", 0), ("/500", MAX_ATTEMPTS - 1)])
def test_the_tries_end_at_the_limit_or_when_the_receiver_says_gone(webhook_site, receiver, path, earlier_tries):
    job = webhook_site.submit(prompt="hi", webhook=receiver.url + path)
    with webhook_site.db.write() as tx:
        completion.finish(tx, job["id"], endings.cancelled())
        tx.run("UPDATE wu_outbox SET tries = :tries WHERE about = :job", tries=earlier_tries, job=f"job:{job['id']}")
    wait_until(lambda: logged(webhook_site, "webhook_given_up", job))
    assert next_attempt_time(webhook_site, job) is None and len(receiver.requests_about(job)) == 1


@pytest.mark.parametrize("path", ["/201", "/200/", "/200?x=1", "/200/../500"])
def test_an_address_that_is_not_listed_is_refused_at_submission(webhook_site, receiver, path):
    for route, body in (("/v1/jobs", {"prompt": "hi"}), ("/v1/workups", {"case": "hi"})):
        response = webhook_site.http.post(route, json={**body, "webhook": receiver.url + path})
        assert response.status_code == 422
        assert "WORKUP_WEBHOOK_URLS" in response.text


def test_an_address_that_is_not_listed_at_delivery_gets_nothing(webhook_site, receiver):
    job = {"id": stored.submit(webhook_site.db, webhook=receiver.url + "/201")}
    stored.end(webhook_site.db, job["id"], endings.cancelled())
    assert wait_until(lambda: logged(webhook_site, "webhook_failed", job))[0]["answer"] == "not_listed"
    assert not receiver.requests_about(job)


def test_tries_go_on_with_the_same_message_and_longer_waits_after_a_restart(site, receiver):
    address = receiver.url + "/500"
    site.start_api(**receiver.settings("/500"))
    job = cancelled_job(site, address)
    wait_until(lambda: logged(site, "webhook_failed", job))
    site.kill(site.api)
    site.kill(site.redis)
    site.start_redis()
    before, restarted = len(logged(site, "webhook_failed", job)), site.query(lambda tx: tx.now)
    site.start_api(**receiver.settings("/500"))
    last = wait_until(lambda: logged(site, "webhook_failed", job)[before:])[0]
    assert last["tries"] > before
    assert next_attempt_time(site, job) >= restarted + 4000
    first, *_, latest = receiver.requests_about(job)
    assert (first["headers"]["webhook-id"], verify_webhook(first)) == (
        latest["headers"]["webhook-id"],
        verify_webhook(latest),
    )


def test_only_one_process_holds_a_webhook_until_its_lease_expires(store):
    stored.end(store.db, stored.submit(store.db, webhook="address"), endings.cancelled())
    assert store.change(outbox.claim_due, {"address": 0, "other": 1}, lease_seconds=0) == []
    assert [each.tries for each in store.change(outbox.claim_due, {"address": 1}, lease_seconds=0)] == [1]
    assert [each.tries for each in store.change(outbox.claim_due, {"address": 1}, lease_seconds=600)] == [2]
    assert store.change(outbox.claim_due, {"address": 1}, lease_seconds=600) == []


@pytest.mark.parametrize("secret", [None, "hunter2", SECRET[6:], "whsec_c2hvcnQ=", SECRET + "é", SECRET[:20] + "!"])
def test_a_missing_or_malformed_secret_is_a_mistake_in_the_settings(secret):
    with pytest.raises(SetupError, match="WORKUP_WEBHOOK_SECRET"):
        WebhookReceivers(Settings(webhook_urls="http://127.0.0.1/hook", webhook_secret=secret))


@pytest.mark.parametrize("address", ["127.0.0.1/hook", "ftp://127.0.0.1", "http://", "http://127.0.0.1:99999", "*"])
def test_a_malformed_address_is_a_mistake_in_the_settings(address):
    with pytest.raises(SetupError, match="WORKUP_WEBHOOK_URLS: item 2"):
        WebhookReceivers(Settings(webhook_urls=f"http://127.0.0.1/hook {address}", webhook_secret=SECRET))


def test_the_api_does_not_start_without_the_secret(site, receiver):
    done = site.command("api", "--port", free_port(), WORKUP_WEBHOOK_URLS=receiver.url)
    assert done.returncode != 0
    assert "WORKUP_WEBHOOK_SECRET" in done.stderr
    assert "Traceback" not in done.stderr
