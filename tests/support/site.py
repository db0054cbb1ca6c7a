"""An installation for a test: real processes, on the tiny model."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.forked import Forked
from tests.support.ports import free_port
from tests.support.tiny import STAGES
from workup.broker import RedisError
from workup.cli.stack.private_redis import find_redis_server
from workup.db import DatabaseUnavailable
from workup.jobs import workers
from workup.maintenance import startup
from workup.system import Settings

WORKUP = [sys.executable, "-m", "workup"]
STAGE_FILE = Path(__file__).with_name("stages.toml")
# A job that cannot write the end-of-sequence token. The fast runner still ends it in well under a second.
LONG_JOB = {
    "stage": "base",
    "prompt": "go on",
    "response_format": "text",
    "logit_bias": {"2": -100},
    "max_new_tokens": 4000,
}
# Use this one, on `api_site`, if the job must still be running when the test acts on it.
ENDLESS_JOB = {**LONG_JOB, "max_new_tokens": 32_768}


def wait_until(condition, seconds=90):
    """The condition's first true value. A server that is not there yet counts as false."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(httpx.TransportError, DatabaseUnavailable, RedisError):
            if found := condition():
                return found
        time.sleep(0.02)
    raise AssertionError(f"still false after {seconds} s: {condition.__code__}")


def model_environment(base):
    adapters = {f"{stage.upper()}_ADAPTER_ID": str(base.with_name(stage)) for stage in STAGES}
    # The tiny model gains nothing from more threads, and several workers share the cores.
    return {"BASE_MODEL_ID": str(base), "WORKUP_STAGES": str(STAGE_FILE), "OMP_NUM_THREADS": "1", **adapters}


class Site:
    def __init__(self, folder, base, **environment):
        self.folder = folder
        self.redis_port = free_port()
        self.environment = {
            **model_environment(base),
            "REDIS_URL": f"redis://:secret@127.0.0.1:{self.redis_port}/0",
            "WORKUP_DATA_DIR": str(folder / "data"),
            "WORKUP_LEDGER_KEY_FILE": str(folder / "data" / "ledger.key"),
            "WORKUP_TEXT_KEY_FILE": str(folder / "keys" / "text.key"),
            **environment,
        }
        self.db, self.broker = startup.connect(self.settings())
        self.processes = []
        self.url = self.http = None

    def settings(self, **changes):
        """The storage settings that this site's processes have."""
        names = ("data_dir", "database_url", "text_key_file", "ledger_key_file", "lease_seconds", "retention_days")
        given = {name: self.environment.get(f"WORKUP_{name.upper()}") or None for name in names}
        given |= {"redis_url": self.environment["REDIS_URL"], **changes}
        return Settings(**{name: value for name, value in given.items() if value is not None})

    @property
    def store(self):
        """What another process needs to share this site's store."""
        names = ("REDIS_URL", "WORKUP_DATA_DIR", "WORKUP_TEXT_KEY_FILE", "WORKUP_DATABASE_URL")
        return {name: self.environment.get(name, "") for name in names}

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.start_redis()
        return self

    def __exit__(self, *_):
        for process in self.processes[::-1]:
            self.kill(process)
        self.db.close()

    def prepare(self):
        """Creates the tables and the text key, for a test that starts no API or worker."""
        startup.prepare(self.db, self.broker)
        return self

    def query(self, read, *arguments, **options):
        """Calls a function that takes a transaction first."""
        with self.db.read() as tx:
            return read(tx, *arguments, **options)

    def change(self, write, *arguments, **options):
        with self.db.write() as tx:
            return write(tx, *arguments, **options)

    def workers(self):
        with self.db.read() as tx:
            return workers.live(tx) if tx.has_table("wu_workers") else []

    def start(self, *command, **environment):
        """A variable that is given as "" is unset."""
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                env={**os.environ, **self.environment, **environment},
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process.log = Path(log.name)
        self.processes.append(process)
        return process

    def fork(self, module, *arguments, **environment):
        log = self.folder / f"{len(self.processes)}.log"
        variables = {**os.environ, **self.environment, **environment}
        self.processes.append(Forked(module, arguments, variables, self.folder, log))
        return self.processes[-1]

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.send_signal(signal.SIGKILL)
        process.wait()

    def pause(self, process):
        """Stops a process until SIGCONT. Takes the write lock first, so that the process cannot be holding it."""
        with self.db.write():
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)

    def ready(self, process, condition):
        wait_until(lambda: process.poll() is not None or condition())
        assert process.poll() is None, process.log.read_text()
        return process

    def start_redis(self, *options):
        where = ("--bind", "127.0.0.1", "--port", str(self.redis_port), "--requirepass", "secret", "--save", "")
        self.redis = self.ready(
            self.start(find_redis_server(Settings(), print), *where, *options), self.broker.redis.ping
        )
        return self.redis

    def start_api(self, port=None, forked=True, **environment):
        """Points `url` and `http` at the new API. A forked one starts at once, but has imported torch too.

        Unless the test sets keys, single sign-on or `WORKUP_AUTH`, it needs no key.
        """
        given = self.environment | environment
        if not any(map(given.get, ("REMOTE_API_KEY", "WORKUP_API_KEYS", "WORKUP_OIDC_ISSUER", "WORKUP_AUTH"))):
            environment["WORKUP_AUTH"] = "off"
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        if forked:
            process = self.fork("workup_api", "127.0.0.1", str(self.port), **environment)
        else:
            process = self.start(*WORKUP, "api", "--host", "127.0.0.1", "--port", str(self.port), **environment)
        self.api = self.ready(process, lambda: self.http.get("/health"))
        return self.api

    def start_worker(self, wait=True, **environment):
        self.worker = self.fork("workup_worker", **environment)
        return self.worker_ready(self.worker) if wait else self.worker

    def worker_ready(self, process):
        mine = f"workup-{process.pid}@"
        return self.ready(process, lambda: [w for w in self.workers() if w.engine and w.name.startswith(mine)])

    def command(self, *arguments, **environment):
        """Runs `workup` against this site's API, in the test's folder."""
        variables = {**os.environ, **self.environment, "WORKUP_URL": self.url or "", **environment}
        return subprocess.run([*WORKUP, *map(str, arguments)], env=variables, capture_output=True, text=True)

    def logs(self):
        return "".join(process.log.read_text() for process in self.processes)

    def submit(self, path="/v1/jobs", **body):
        response = self.http.post(path, json=body)
        assert response.status_code == 202, response.text
        return response.json()

    def read(self, shown, wait=0):
        """A job or a work-up as it now stands."""
        response = self.http.get(f"/v1/{'workups' if 'jobs' in shown else 'jobs'}/{shown['id']}?wait={wait}")
        assert response.status_code == 200, response.text
        return response.json()

    def reach(self, shown, *statuses, wait=0):
        return wait_until(lambda: (now := self.read(shown, wait))["status"] in statuses and now)

    def block(self, **body):
        """A running job that holds its slot until it is cancelled."""
        return self.reach(self.submit(**ENDLESS_JOB | body), "running")

    def finish(self, shown):
        return self.reach(shown, "succeeded", "failed", "cancelled", "needs_review", "needs_input", "rejected", wait=30)

    def job(self, **body):
        """Submits a job and waits for it to end."""
        return self.finish(self.submit(**body))

    def workup(self, **body):
        return self.finish(self.submit("/v1/workups", **{"case": "Chest pain for two days.", **body}))
