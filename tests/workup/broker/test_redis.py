"""Redis that loses messages, becomes unavailable, or speaks TLS."""

import re
import signal
from contextlib import closing, nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.leases import reconcile, wait_for_renewal
from tests.support.ports import free_port
from tests.support.site import wait_until
from workup.audit import ledger
from workup.broker import messages
from workup.db import texts
from workup.errors import SetupError
from workup.maintenance import startup

SHORT = {"prompt": "cough", "max_new_tokens": 8}


def test_a_lost_message_is_sent_again_and_a_doubled_one_gives_one_result(site):
    lost = site.submit("/v1/workups", case="Fever.")
    assert site.broker.redis.delete(messages.QUEUE)
    doubled = site.submit("/v1/workups", case="Fever.", priority="high")
    site.broker.redis.lpush(messages.QUEUE, *site.broker.redis.lrange(messages.QUEUE, 0, -1) * 2)
    reconcile(site)
    site.start_worker()
    jobs = site.finish(lost)["jobs"] + site.finish(doubled)["jobs"]
    wait_until(lambda: not site.broker.redis.exists(*messages.QUEUE_KEYS))
    assert {(job["status"], job["attempts"]) for job in jobs} == {("succeeded", 1)}
    assert site.query(ledger.count) == 8


def test_a_job_for_a_stage_that_the_worker_lacks_fails_by_name(site):
    site.start_api(**dict.fromkeys([name for name in site.environment if name.endswith(("_ID", "STAGES"))], ""))
    job = site.submit(**SHORT, stage="triage")
    site.start_worker()
    assert site.finish(job)["error"]["code"] == "no_adapter"


def test_while_redis_is_down_jobs_are_accepted_and_no_attempt_is_spent(site):
    site.start_worker()
    running, queued = site.block(), site.submit(**SHORT)
    site.kill(site.redis)
    meanwhile = site.submit("/v1/workups", case="Fever.")
    refusal = site.http.post(
        "/v1/chat/completions", json={"model": "base", "messages": [{"role": "user", "content": "?"}]}
    )
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "redis_unavailable")
    assert [site.http.get(path).status_code for path in ("/ready", "/health")] == [503, 200]

    wait_for_renewal(site, running)
    site.start_redis()
    cancelled = site.http.post(f"/v1/jobs/{running['id']}/cancel").json()
    assert (cancelled["status"], cancelled["attempts"]) == ("cancelled", 1)
    ended = [site.finish(queued), *site.finish(meanwhile)["jobs"], site.job(**SHORT)]
    assert [(each["status"], each["attempts"]) for each in ended] == [("succeeded", 1)] * 6


def test_a_redis_that_hangs_refuses_no_job_and_a_retry_with_its_key_makes_no_second_one(site):
    site.kill(site.api)
    site.start_api(REDIS_URL=f"{site.broker.url}?socket_timeout=1")
    sent = {"json": SHORT, "headers": {"Idempotency-Key": "1"}}
    site.redis.send_signal(signal.SIGSTOP)
    first, second = (site.http.post("/v1/jobs", **sent).raise_for_status().json() for _ in range(2))
    site.redis.send_signal(signal.SIGCONT)
    site.start_worker()
    assert site.finish(first)["status"] == "succeeded"
    assert [job["id"] for job in site.http.get("/v1/jobs").json()["items"]] == [second["id"]]


def test_a_redis_that_does_not_answer_is_skipped_by_the_next_caller(site, monkeypatch):
    monkeypatch.setattr("workup.broker.connection._COOLDOWN_SECONDS", 3_600)
    site.kill(site.redis)
    site.broker.notify([("test", "lost")])
    with site.broker.best_effort() as is_up:
        assert not is_up


def test_after_redis_is_flushed_every_record_reads_as_before_and_queued_work_runs(site):
    site.start_worker()
    done, running = site.workup(), site.block()
    queued = site.submit("/v1/workups", case="Fever.")
    paths = ["/v1/jobs", "/v1/workups", f"/v1/workups/{done['id']}/request", "/v1/releases", "/v1/ledger"]
    before = [site.http.get(path).raise_for_status().json() for path in paths]
    site.broker.redis.flushall()
    assert [site.http.get(path).json() for path in paths] == before
    assert site.http.post(f"/v1/jobs/{running['id']}/cancel").json()["attempts"] == 1
    assert site.finish(queued)["status"] == "succeeded"


def test_an_address_with_options_works_for_celery_too(site):
    site.environment["REDIS_URL"] = f"redis://127.0.0.1:{site.redis_port}?db=3&socket_timeout=10&password=secret"
    site.kill(site.api)
    site.start_api()
    site.start_worker()
    assert site.workup()["status"] == "succeeded"
    assert not re.search("message_not_sent|message_resent", site.logs())


@pytest.mark.parametrize(
    ("rules", "query", "cause"),
    [
        ("~* &* +@all", "?decode_responses=false", "the option decode_responses"),
        ("~* &* +@all", "?ssl_ca_certs=x", "needs rediss://"),
        ("~* resetchannels +@all", "", "may not use what Workup needs"),
        ("~* &* +@all -@list", "", "may not use what Workup needs"),
        ("~other:* &* +@all", "", "may not use what Workup needs"),
        ("~* resetchannels &workup:* +@all", "", "may not use what Workup needs"),
        ("~* &* +@all -@admin", "", None),
    ],
)
def test_an_address_or_a_user_that_cannot_work_is_refused_at_the_start(live, rules, query, cause):
    live.broker.redis.execute_command("ACL", "SETUSER", "ward", "reset", "on", ">word", *rules.split())
    with pytest.raises(SetupError, match=cause) if cause else nullcontext():
        url = f"redis://ward:word@127.0.0.1:{live.redis_port}/0{query}"
        db, broker = startup.connect(live.settings(redis_url=url))
        with closing(db):
            startup.prepare(db, broker)
        messages.check_permissions(broker)


def test_a_fault_with_one_job_is_no_outage_and_holds_up_no_other_job(site):
    faulty, healthy = (site.submit(**SHORT, deadline_seconds=seconds) for seconds in (600, 601))
    with site.db.write() as tx:
        # Its ending cannot store this part a second time.
        texts.put(tx, faulty["id"], {"error": "In the way."})
    answer = site.http.post(f"/v1/jobs/{faulty['id']}/cancel")
    assert (answer.status_code, answer.json()["code"]) == (500, "internal_error")
    with site.db.write() as tx:
        tx.run("UPDATE wu_jobs SET give_up_at = seq")
    assert site.finish(healthy)["error"]["code"] == "deadline_exceeded"


def test_tls_works_and_an_unknown_certificate_is_refused(site):
    certificate, key = site.folder / "cert.pem", site.folder / "key.pem"
    write_certificate(certificate, key)
    site.kill(site.redis)
    port = free_port()
    site.start_redis(
        *f"--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no".split()
    )
    url = f"rediss://:secret@localhost:{port}/0"
    assert "certificate" in site.command("api", "--port", free_port(), REDIS_URL=url).stderr

    site.environment["REDIS_URL"] = f"{url}?ssl_ca_certs={certificate}"
    site.kill(site.api)
    site.start_api()
    site.start_worker()
    assert site.workup()["status"] == "succeeded"
    assert "message_not_sent" not in site.logs()


def write_certificate(certificate, key):
    secret = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=localhost"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, secret.public_key(), 1, now - timedelta(1), now + timedelta(1))
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(
        secret, hashes.SHA256()
    )
    certificate.write_bytes(signed.public_bytes(Encoding.PEM))
    key.write_bytes(secret.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
