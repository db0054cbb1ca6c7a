"""Redis that loses messages, goes away, comes back from a backup, or speaks TLS."""

import shutil
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.site import LONG, Site, until
from workup.audit import Head, verify
from workup.queue import broker
from workup.store import keys
from workup.system import free_port

SHORT = {"prompt": "cough", "max_new_tokens": 8}


def test_a_lost_message_is_sent_again_and_a_doubled_one_gives_one_result(site):
    lost = site.submit("/v1/workups", case="Fever.")
    site.db.redis.delete(*broker.LISTS)
    doubled = site.submit("/v1/workups", case="Fever.", priority="low")
    site.db.redis.lpush(broker.LISTS[-1], *site.db.redis.lrange(broker.LISTS[-1], 0, -1) * 2)
    site.start_worker()
    jobs = site.finish(lost)["jobs"] + site.finish(doubled)["jobs"]
    until(lambda: not site.db.redis.exists(*broker.LISTS))
    assert {(job["status"], job["attempts"]) for job in jobs} == {("succeeded", 1)}
    assert site.db.redis.xlen(keys.LEDGER) == 8


def test_a_job_for_a_stage_that_the_worker_lacks_fails_by_name(site):
    site.start_api(**dict.fromkeys([name for name in site.environment if name.endswith(("_ID", "STAGES"))], ""))
    job = site.submit(**SHORT, stage="triage")
    site.start_worker()
    assert site.finish(job)["error"]["code"] == "no_adapter"


def test_an_outage_longer_than_the_lease_gives_503s_and_spends_no_attempt(site):
    site.start_worker()
    job = site.reach(site.submit(**{**LONG, "max_new_tokens": 6000}), "running")
    queued = site.submit(**SHORT)
    lapses = site.db.redis.zscore(keys.LEASES, job["id"]) / 1000
    site.kill(site.redis)
    refusal = site.http.post("/v1/jobs", json=SHORT)
    assert (refusal.status_code, refusal.json()["code"]) == (503, "redis_unavailable")
    assert [site.http.get(path).status_code for path in ("/ready", "/health")] == [503, 200]

    until(lambda: time.time() > lapses + 1)
    site.start_redis()
    ended = [site.finish(job), site.finish(queued), site.job(**SHORT)]
    assert [(each["status"], each["attempts"]) for each in ended] == [("succeeded", 1)] * 3


def test_a_redis_that_hangs_gives_a_503_and_not_a_hang(site):
    site.redis.send_signal(signal.SIGSTOP)
    assert site.http.post("/v1/jobs", json=SHORT).status_code == 503


def test_a_backup_restores_results_the_ledger_and_the_queue(site, tmp_path, roomy_mistral):
    site.start_worker()
    done = site.workup()
    site.kill(site.worker)
    waiting = site.submit(**SHORT)
    head = site.http.get("/v1/ledger/head").json()

    # As docs/guides/deployment.md has it.
    restored = Site(tmp_path / "restored", roomy_mistral)
    restored.environment = {**site.environment, "REDIS_URL": restored.environment["REDIS_URL"]}
    restored.folder.mkdir()
    cli = shutil.which("redis-cli") or Path(site.redis.args[0]).with_name("redis-cli")
    subprocess.run(
        [cli, "-p", str(site.redis_port), "--rdb", restored.folder / "dump.rdb"],
        env={"REDISCLI_AUTH": "secret"},
        check=True,
    )
    try:
        restored.start_redis("--appendonly", "no")
        restored.db.redis.config_set("appendonly", "yes")
        until(lambda: not (now := restored.db.redis.info())["aof_rewrite_in_progress"] + now["aof_rewrite_scheduled"])
        restored.kill(restored.redis)
        restored.start_redis()
        restored.start_api()
        restored.start_worker()
        assert restored.read(done) == done
        assert restored.finish(waiting)["status"] == "succeeded"
        lines = restored.http.get("/v1/ledger/export").text.splitlines()
        assert verify(lines, head["public_key"], Head(**head)).ok
    finally:
        restored.__exit__()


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
