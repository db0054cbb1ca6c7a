"""With a disk or a Redis that really is full, every answer is true, and work continues once space is free."""

import errno
import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.ports import free_port
from tests.support.site import WORKUP, Site, wait_until

SHORT = {"prompt": "cough", "max_new_tokens": 2}
# The mount is seen by this command alone, and goes with it.
ON_A_SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"']


def fill_disk(file):
    with pytest.raises(OSError) as failure, file.open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert failure.value.errno == errno.ENOSPC


def is_disk_full(response):
    return (response.status_code, response.json().get("code")) == (503, "disk_full")


@pytest.fixture
def small_disk(site):
    """The site has an API whose data folder is on a disk of 16 MB. Gives that folder as the API sees it."""
    (data := site.folder / "data").mkdir()
    try:
        subprocess.run([*ON_A_SMALL_DISK, data, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a mount namespace")
    port = free_port()
    site.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False)
    site.environment["WORKUP_AUTH"] = "off"
    api = site.start(*ON_A_SMALL_DISK, data, *WORKUP, "api", "--port", str(port), WORKUP_MIN_FREE_DISK_MB="1")
    site.ready(api, lambda: site.http.get("/health"))
    return Path(f"/proc/{api.pid}/root{data}")


def test_on_a_full_disk_an_erasure_and_the_ledger_routes_give_a_true_answer(site, small_disk):
    def wrapped_keys():
        """Finds the wrapped data keys in the files. Each begins with the text key's id."""
        start = bytes.fromhex(site.db.keyring.load()[0])
        files = [file.read_bytes() for file in small_disk.glob("workup.sqlite*")]
        return {piece[:60] for content in files for piece in content.split(start)[1:]}

    first = site.submit(**SHORT)
    first_keys = wrapped_keys()
    assert len(first_keys) == 2
    others = [site.submit(prompt=os.urandom(20_000).hex()) for _ in range(30)]
    site.http.post(f"/v1/jobs/{others.pop()['id']}/cancel").raise_for_status()
    # There is room for the erasure itself, but not to write the log back into the database's file.
    (small_disk / "reserve").write_bytes(bytes(300_000))
    fill_disk(small_disk / "filler")
    assert is_disk_full(wait_until(lambda: (answer := site.http.post("/v1/jobs", json=SHORT)).is_error and answer))
    for route in ("head", "export", "verify"):
        assert is_disk_full(site.http.get(f"/v1/ledger/{route}"))
    (small_disk / "reserve").unlink()
    erased = site.http.delete(f"/v1/jobs/{first['id']}").json()
    assert erased["text_state"] == "erased" and first_keys <= wrapped_keys()
    assert "a full disk" in erased["remains"][0]

    fill_disk(small_disk / "filler")
    refused = next(job for job in others if is_disk_full(site.http.delete(f"/v1/jobs/{job['id']}")))
    assert site.http.get("/v1/ledger").is_success and site.http.get("/metrics").is_success

    (small_disk / "filler").unlink()
    assert site.read(refused)["text_state"] == "kept"
    assert site.http.delete(f"/v1/jobs/{refused['id']}").json()["remains"] == []
    assert not first_keys & wrapped_keys() and site.http.get("/v1/ledger/verify").json()["ok"]
    site.submit(**SHORT)
    assert "request_crashed" not in site.logs()


@pytest.mark.parametrize("version", ["current", "oldest"])
def test_at_maxmemory_a_running_job_can_be_cancelled(
    tmp_path, long_context_mistral, tiny_mistral, monkeypatch, version
):
    if version == "oldest":
        if not (folder := os.environ.get("WORKUP_TEST_OLDEST_REDIS")):
            pytest.skip("needs WORKUP_TEST_OLDEST_REDIS, a folder that .ci/unpack-redis has filled")
        monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
    with Site(tmp_path / "site", long_context_mistral, WORKUP_BASE_MODEL_ALIAS=str(tiny_mistral)) as site:
        redis = site.broker.redis
        assert version == "current" or redis.info("server")["redis_version"].startswith("7.0.")
        site.start_api()
        site.start_worker()
        running, queued = site.block(), site.submit("/v1/workups", case="Fever.")
        wait_until(lambda: redis.keys("workup:live:*"))

        redis.config_set("maxmemory", 1)
        wait_until(lambda: site.http.get("/ready").raise_for_status().json()["refusing"])
        assert site.http.post("/v1/jobs", json=SHORT).json()["code"] == "redis_full"
        cancelled = site.http.post(f"/v1/jobs/{running['id']}/cancel").raise_for_status().json()
        assert (cancelled["status"], cancelled["attempts"]) == ("cancelled", 1)
        assert site.http.delete(f"/v1/jobs/{running['id']}").json()["text_state"] == "erased"

        redis.config_set("maxmemory", 0)
        assert site.finish(queued)["status"] == "succeeded"
        assert "request_crashed" not in site.logs()
