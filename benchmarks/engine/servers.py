"""Starts `workup serve` or a llama-server on a free port of this machine, and stops it."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from workup.types import Generation

from .workload import STAGES, Workload, request

_STORAGE = ("REDIS_URL", "DATABASE_URL", "WORKUP_DATABASE_URL")


@dataclass
class Server:
    http: httpx.Client
    process: psutil.Process
    seconds_to_ready: float

    def submit(self, job: Generation) -> str:
        return self.http.post("/v1/jobs", json=request(job)).raise_for_status().json()["id"]

    def wait(self, job_id: str) -> dict[str, Any]:
        while True:
            job = self.http.get(f"/v1/jobs/{job_id}?wait=30").raise_for_status().json()
            if job["status"] == "succeeded":
                return job
            if job["status"] in ("failed", "cancelled"):
                raise SystemExit(f"A job did not succeed: {job['error']}")

    def run(self, jobs: list[Generation]) -> list[dict[str, Any]]:
        return [self.wait(job_id) for job_id in [self.submit(job) for job in jobs]]

    @property
    def worker(self) -> psutil.Process:
        return max(self.process.children(recursive=True), key=lambda child: child.memory_info().rss)


@contextlib.contextmanager
def _serving(command: list[str], ready: str, environment: dict[str, str]) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    began = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as http,
        subprocess.Popen([*command, "--port", str(port)], env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            while not _answers(http, ready):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{command[0]} stopped:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield Server(http, psutil.Process(process.pid), time.perf_counter() - began)
        finally:
            process.terminate()


def _answers(http: httpx.Client, path: str) -> bool:
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False


@contextlib.contextmanager
def workup_server(workload: Workload, slots: int, runner: str = "fast", **settings: object) -> Iterator[Server]:
    """With a database and a Redis of its own, as in service."""
    with tempfile.TemporaryDirectory() as data:
        environment = {name: value for name, value in os.environ.items() if name not in _STORAGE}
        environment |= {f"{stage.upper()}_ADAPTER_ID": str(workload.folder / stage) for stage in STAGES}
        settings |= {"data_dir": data, "stages": "example", "runner": runner, "auth": "off"}
        environment |= {f"WORKUP_{name.upper()}": str(value) for name, value in settings.items()}
        command = [str(Path(sys.executable).with_name("workup")), "serve", "--slots", str(slots)]
        with _serving(command, "/ready", environment | {"BASE_MODEL_ID": workload.model}) as server:
            if (used := server.http.get("/health").json()["runner"]) != runner:
                raise SystemExit(f"The worker chose the {used} runner. Run `workup check-device`.")
            yield server


def llama_server(
    workload: Workload, binary: Path, kind: str, options: list[str]
) -> contextlib.AbstractContextManager[Server]:
    adapters = ",".join(str(workload.folder / f"{stage}.{kind}.gguf") for stage in STAGES)
    files = ["--model", str(workload.folder / "base.gguf"), "--lora", adapters, "--lora-init-without-apply"]
    return _serving([str(binary), *files, "--host", "127.0.0.1", *options], "/health", dict(os.environ))
