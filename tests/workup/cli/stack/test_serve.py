"""`workup serve`, with its private Redis, and the Procfile."""

import re
import secrets
import signal
import stat
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import pytest
import redis

from tests.support import ROOT
from tests.support.ports import free_port
from tests.support.site import WORKUP, Site, wait_until
from tests.support.stored import files_with
from workup.audit import Head, verify
from workup.broker import Broker
from workup.system import Settings

SHORT = {"prompt": "cough", "max_new_tokens": 8}


@pytest.fixture
def machine(tmp_path, tiny_mistral):
    """A site with no Redis running and no REDIS_URL."""
    site = Site(tmp_path, tiny_mistral, WORKUP_LEDGER_KEY_FILE="", WORKUP_TEXT_KEY_FILE="", WORKUP_RUNNER="plain")
    del site.environment["REDIS_URL"]
    site.port = free_port()
    site.http = httpx.Client(base_url=f"http://127.0.0.1:{site.port}", timeout=90, trust_env=False)
    yield site
    site.__exit__()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_serve_keeps_its_jobs_when_any_process_is_killed_and_leaves_no_child(machine):
    flower = free_port()
    command = [*WORKUP, "serve", "--port", str(machine.port)]
    serve = machine.start(*command, "--flower", "--flower-port", str(flower))
    machine.ready(serve, lambda: "Flower's user" in serve.log.read_text())
    generated = machine.http.post(
        "/generate", json=SHORT | {"adapter_key": "base"}, headers={"Authorization": "Bearer any"}
    )
    for path in ("/v1/jobs", "/v1/workups", f"/v1/jobs/{generated.headers['X-Workup-Job-Id']}"):
        assert machine.http.get(path).status_code == 401
    (key,) = re.findall(rf"http://127.0.0.1:{machine.port}/#key=(\w+)", serve.log.read_text())
    machine.http.headers["Authorization"] = f"Bearer {key}"
    done, erased = machine.workup(case="Zq7Smith"), machine.job(**SHORT)
    wait_until(lambda: httpx.get(f"http://127.0.0.1:{flower}/healthcheck", trust_env=False).is_success)
    sockets = [
        each.laddr for child in descendants(serve) for each in child.net_connections() if each.status == "LISTEN"
    ]
    assert {address.ip for address in sockets} == {"127.0.0.1"}

    data = machine.folder / "data"
    login = "workup", (data / "flower.password").read_text().strip()
    pages = [httpx.get(f"http://127.0.0.1:{flower}/", auth=auth, trust_env=False) for auth in (None, login)]
    assert [page.status_code for page in pages] == [401, 200]
    broker = Broker(Settings(data_dir=data))
    assert broker.redis.config_get("appendonly") == {"appendonly": "yes"}
    assert broker.redis.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=broker.redis.connection_pool.connection_kwargs["port"]).ping()
    private = ("redis", "redis.url", "ledger.key", "text.key", "workup.sqlite", "workup.sqlite-wal")
    private += ("api.key", "flower.password")
    assert {stat.S_IMODE((data / name).stat().st_mode) & 0o077 for name in private} == {0}
    assert machine.http.get("/v1/ledger/head").json()["signature"]
    assert "Another Workup is using" in machine.command("serve", "--port", free_port()).stderr
    assert done["id"] in machine.command("jobs", "show", done["id"], "--json").stdout

    assert "text.key" in machine.command("backup", "backup.zip").stdout
    assert "Another Workup is using" in machine.command("restore", "backup.zip").stderr
    machine.http.delete(f"/v1/jobs/{erased['id']}")

    psutil.Process(broker.redis.info("server")["process_id"]).kill()
    accepted = machine.submit(**SHORT)
    children = descendants(serve)
    serve.kill()
    wait_until(lambda: not any(map(alive, children)))

    (data / "text.key").rename(key := machine.folder / "apart.key")
    assert "text.key does not exist" in machine.command("serve", "--port", machine.port).stderr
    again = machine.start(*command, WORKUP_TEXT_KEY_FILE=str(key))
    machine.ready(again, lambda: "Console and API" in again.log.read_text())
    assert machine.read(done) == done
    assert machine.finish(accepted)["status"] == "succeeded"
    children = descendants(again)
    again.send_signal(signal.SIGINT)
    assert again.wait(60) == 0
    wait_until(lambda: not any(map(alive, children)))
    assert "Traceback" not in machine.logs()

    assert "Erased again: 1 job" in machine.command("restore", "backup.zip", WORKUP_TEXT_KEY_FILE=str(key)).stdout
    assert not files_with("Zq7Smith", data)


def test_a_port_in_use_and_a_redis_that_is_down_each_get_one_line(live, machine):
    absent = f"redis://:hush@127.0.0.1:{free_port()}"
    for arguments, environment, remedy in [
        (["serve", "--port", live.port], {}, "choose another"),
        (["serve", "--port", free_port()], {"REDIS_URL": absent}, "Start it"),
        (["api", "--port", free_port()], {}, "REDIS_URL is not set"),
        (["serve", "--port", free_port()], {"REDIS_URL": absent, "WORKUP_DATA_DIR": ""}, "needs a persistent database"),
        (["worker"], {"REDIS_URL": "localhost"}, "must look like"),
        (["worker"], {"REDIS_URL": f"redis://:hush@127.0.0.1:{live.redis_port}"}, "refused the password"),
    ]:
        done = machine.command(*arguments, **environment)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert remedy in done.stderr and "hush" not in done.stderr


def test_the_example_model_never_joins_a_database_that_serves_another(live):
    unset = dict.fromkeys([name for name in live.environment if name.endswith(("_ID", "STAGES"))], "")
    done = live.command("serve", "--port", free_port(), **unset)
    assert (done.returncode, "meant for another" in done.stderr) == (1, True)


def test_a_procfile_host_with_temporary_disks_loses_nothing_at_a_restart(site, postgres):
    port, flower = free_port(), free_port()
    site.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False)
    site.environment |= dict.fromkeys(["WORKUP_DATA_DIR", "WORKUP_TEXT_KEY_FILE", "WORKUP_LEDGER_KEY_FILE"], "")
    site.environment |= {
        "DATABASE_URL": postgres.new_database().replace("postgresql:", "postgres:"),
        "WORKUP_TEXT_KEY": secrets.token_hex(32),
        "WORKUP_LEDGER_KEY": secrets.token_hex(32),
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "WORKUP_AUTH": "off",
        "PORT": str(port),
        "FLOWER_PORT": str(flower),
        "WORKUP_RUNNER": "plain",
        "WORKUP_CACHE_DIR": str(Settings().cache_dir),
    }

    @contextmanager
    def host(*processes):
        with TemporaryDirectory() as home:
            command = sys.executable, "-m", "honcho", "-f", ROOT / "Procfile", "start", *processes
            honcho = site.start(*command, HOME=home, XDG_DATA_HOME="")
            try:
                yield site.ready(honcho, lambda: site.http.get("/health"))
            finally:
                honcho.terminate()
                honcho.wait(60)

    with host() as honcho:
        site.ready(honcho, lambda: site.http.get("/ready").is_success)
        done, head = site.workup(), site.http.get("/v1/ledger/head").json()
        assert done["status"] == "succeeded"
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{flower}/workers?json=1", trust_env=False).json()["data"])
        assert site.command("worker", "--check").returncode == 0
        accepted = site.submit("/v1/workups", case="Fever.")
    wait_until(lambda: site.command("worker", "--check").returncode == 1)
    site.broker.redis.flushall()
    with host("web"):
        # Forked, since a second start through honcho would take long and show nothing more.
        site.start_worker(wait=False)
        assert site.read(done) == done and site.finish(accepted)["status"] == "succeeded"
        export = site.http.get("/v1/ledger/export").text.splitlines()
        assert verify(export, head["public_key"], Head(**head)).ok
