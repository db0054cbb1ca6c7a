"""What the queue costs beside bare Flask and Celery, and how soon a dead worker's job is queued again.

    python -m benchmarks.delivery [submissions] [stages] [rescue] [--postgresql]

Each side has its own Redis, and they take turns. A figure is the median of the rounds.
"""

import argparse
import http.client
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.site import WORKUP, Site, wait_until
from tests.support.tiny import STAGES, build_tiny_mistral
from workup.broker import messages
from workup.jobs import records

ROOT = str(Path(__file__).parents[1])
CLIENTS = 4
CHAINS = 100
JOB = {"prompt": "A 45-year-old has had chest pain on exertion for two days. " * 16}
CASE = {"case": "Chest pain.", "max_new_tokens": 0}


@dataclass
class Bench:
    stack: ExitStack
    folder: Path
    base: Path
    postgres: Postgres | None
    rounds: int

    def site(self, name: str, **environment: str) -> Site:
        """Its Redis writes its log as `workup serve` has it do."""
        site = self.stack.enter_context(Site(self.folder / name, self.base, **environment))
        site.kill(site.redis)
        site.start_redis("--appendonly", "yes", "--appendfsync", "everysec")
        return site

    def workup(self, **environment: str) -> Site:
        """A site with its API started."""
        url = self.postgres.new_database() if self.postgres else ""
        site = self.site("workup", WORKUP_DATABASE_URL=url, **environment)
        site.start_api(forked=False, WORKUP_RATE_LIMIT="off")
        return site


def call(port: int, method: str, path: str, body: Any, times: int, key: str | None = None) -> list[float]:
    """Seconds for each call, on one connection."""
    connection, content, taken = http.client.HTTPConnection("127.0.0.1", port), body and json.dumps(body).encode(), []
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    for _ in range(times):
        began = time.perf_counter()
        connection.request(method, path, content, headers)
        response = connection.getresponse()
        response.read()
        taken.append(time.perf_counter() - began)
        assert response.status < 300, (path, response.status)
    connection.close()
    return taken


def start_bare_api(site: Site) -> int:
    port = free_port()
    options = f"--bind 127.0.0.1:{port} --worker-class gthread --threads 16 --no-control-socket benchmarks.bare:web"
    process = site.start(sys.executable, "-m", "gunicorn", *options.split(), PYTHONPATH=ROOT)
    site.ready(process, lambda: httpx.get(f"http://127.0.0.1:{port}", trust_env=False))
    return port


def side_by_side(sides: dict[str, Callable[[], float]], count: int) -> dict[str, Any]:
    """One more round comes first, to warm them up."""
    rounds = [[measure() for measure in sides.values()] for _ in range(count + 1)][1:]
    found = dict(zip(sides, zip(*rounds, strict=True), strict=True))
    return {
        name: {"median": round(median(each), 2), "range": [round(min(each), 2), round(max(each), 2)]}
        for name, each in found.items()
    } | {"load": os.getloadavg()[0]}


def submission_rate(port: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        done = sum(map(len, clients.map(lambda _: call(port, "POST", "/v1/jobs", JOB, 400), range(CLIENTS))))
    return done / (time.perf_counter() - began)


def submissions(bench: Bench) -> dict[str, Any]:
    site = bench.workup()
    ports = {"workup": site.port, "bare": start_bare_api(bench.site("bare"))}
    rates = side_by_side({name: partial(submission_rate, port) for name, port in ports.items()}, bench.rounds)
    memory = max(each.memory_info().rss for each in psutil.Process(site.api.pid).children())
    return {"per_second": rates, "api_megabytes": memory / 1e6}


def stages(bench: Bench) -> dict[str, Any]:
    """The time to drain four-stage chains. Workup's render and tokenise their prompts, and generate nothing."""
    file, bare = bench.folder / "stages.toml", bench.site("bare")
    tables = "".join(f'[stages.{stage}]\nformat = "text"\non_limit = "close"\n' for stage in STAGES)
    file.write_text(f"chain = {json.dumps(STAGES)}\n{tables}")
    site = bench.workup(WORKUP_STAGES=str(file))
    site.ready(site.start(*WORKUP, "worker"), lambda: site.http.get("/ready").is_success)
    options = "-A benchmarks.bare:queue worker --pool threads --concurrency 1 --without-mingle --without-gossip"
    bare.worker = bare.start(sys.executable, "-m", "celery", *options.split(), PYTHONPATH=ROOT)
    sides = {
        "workup": partial(_stage_milliseconds, site),
        "bare": partial(_task_milliseconds, bare, start_bare_api(bare)),
    }
    return {"milliseconds": side_by_side(sides, bench.rounds)}


def _stage_milliseconds(site: Site) -> float:
    """They queue behind a long job, and are timed by their own records from when that is cancelled."""
    blocker = site.block()
    workups = [site.submit("/v1/workups", **CASE) for _ in range(CHAINS)]
    cancelled = site.http.post(f"/v1/jobs/{blocker['id']}/cancel").json()
    assert cancelled["status"] == "cancelled", "The long job ended before the work-ups were all queued."
    jobs = [job for each in reversed(workups) for job in site.finish(each)["jobs"]]
    assert [job["status"] for job in jobs] == ["succeeded"] * CHAINS * len(STAGES)
    began = min(datetime.fromisoformat(job["started_at"]) for job in jobs)
    ended = max(datetime.fromisoformat(job["finished_at"]) for job in jobs)
    return (ended - began).total_seconds() * 1000 / len(jobs)


def _task_milliseconds(site: Site, port: int) -> float:
    site.worker.send_signal(signal.SIGSTOP)
    call(port, "POST", "/v1/workups", CASE, CHAINS)
    began = time.perf_counter()
    site.worker.send_signal(signal.SIGCONT)
    wait_until(lambda: not site.broker.redis.exists("bare", "unacked"))
    return (time.perf_counter() - began) * 1000 / (CHAINS * len(STAGES))


def rescue(bench: Bench) -> dict[str, Any]:
    """With the default lease, and killed just after a renewal, which is the worst moment."""
    site, seconds = bench.workup(), []
    for _ in range(3):
        site.start_worker(WORKUP_RUNNER="plain")
        job = site.block()
        lease = site.query(records.get, job["id"]).lease_until
        wait_until(lambda job=job, lease=lease: site.query(records.get, job["id"]).lease_until != lease)
        began = time.perf_counter()
        site.kill(site.worker)
        wait_until(lambda job=job: site.read(job)["queue_position"] == 1)
        seconds.append(time.perf_counter() - began)
        site.http.post(f"/v1/jobs/{job['id']}/cancel")
        site.broker.redis.delete(messages.QUEUE)
    return {"seconds_to_the_front": seconds}


def main() -> None:
    parts = {part.__name__: part for part in (submissions, stages, rescue)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--rounds", type=int, choices=range(1, 6), default=5, help="more would fill the queue")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        base = build_tiny_mistral(Path(folder))
        # With a long context, a job can hold the worker's slot for as long as is needed.
        config = base / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 65_536}))
        for name in given.parts or parts:
            with ExitStack() as stack:
                postgres = stack.enter_context(Postgres(fsync=True)) if given.postgresql else None
                bench = Bench(stack, Path(folder) / name, base, postgres, given.rounds)
                print(name, json.dumps(parts[name](bench)), flush=True)


if __name__ == "__main__":
    main()
