"""What the queue costs: beside bare Flask and Celery, in Redis's memory, and after a worker's death.

    python -m benchmarks.delivery [submissions] [stages] [size] [rescue]

One Redis with `appendfsync always` serves both sides, which take turns. Each figure is a median of the rounds.
"""

import http.client
import json
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from tests.support.site import LONG, Site, until
from tests.support.tiny import STAGES, build_tiny_mistral
from workup.queue import broker
from workup.store import creation, endings, keys, ledger
from workup.system import free_port
from workup.types import Generation, JobRequest, Message, Parent, Result

ROOT = str(Path(__file__).parents[1])
ROUNDS = 5
CLIENTS = 4
PROMPT = "A 45-year-old has had chest pain on exertion for two days. " * 16
JOB = {"prompt": PROMPT}
DIGEST = "0123456789abcdef" * 4
OUTCOME = endings.Outcome(
    "succeeded",
    result=Result(text="x" * 400, finish_reason="stop", prompt_tokens=250, generated_tokens=100),
    generation=Generation(messages=[Message(role="user", content=PROMPT)]),
    parent=Parent(job_id="0" * 36, output_sha256=DIGEST),
    **dict.fromkeys(["input_sha256", "input_tokens_sha256", "engine_sha256", "worker_engine"], DIGEST),
)


def call(port: int, method: str, path: str, body: Any, times: int) -> list[float]:
    """Seconds for each call, on one connection."""
    connection, content, taken = http.client.HTTPConnection("127.0.0.1", port), body and json.dumps(body).encode(), []
    for _ in range(times):
        began = time.perf_counter()
        connection.request(method, path, content, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        taken.append(time.perf_counter() - began)
        assert response.status < 300, response.status
    connection.close()
    return taken


def start_bare_api(site: Site) -> int:
    port = free_port()
    options = f"--bind 127.0.0.1:{port} --worker-class gthread --threads 16 --no-control-socket benchmarks.bare:web"
    process = site.start(sys.executable, "-m", "gunicorn", *options.split(), PYTHONPATH=ROOT)
    site.ready(process, lambda: httpx.get(f"http://127.0.0.1:{port}", trust_env=False))
    return port


def side_by_side(ours: Callable[[], float], bare: Callable[[], float], name: str = "bare") -> dict[str, float]:
    """The first round warms both up."""
    rounds = [(ours(), bare()) for _ in range(ROUNDS + 1)][1:]
    mine, theirs = (median(side) for side in zip(*rounds, strict=True))
    return {"workup": mine, name: theirs, "ratio": mine / theirs}


def submission_rate(port: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        done = sum(map(len, clients.map(lambda _: call(port, "POST", "/v1/jobs", JOB, 400), range(CLIENTS))))
    return done / (time.perf_counter() - began)


def submissions(site: Site) -> dict[str, Any]:
    bare_port = start_bare_api(site)
    rates = side_by_side(lambda: submission_rate(site.port), lambda: submission_rate(bare_port))
    memory = max(each.memory_info().rss for each in psutil.Process(site.api.pid).children())
    return {"per_second": rates, "api_megabytes": memory / 1e6}


def stages(site: Site) -> dict[str, Any]:
    """The time to drain 100 four-stage chains. Ours render and tokenise their prompts, and generate nothing."""
    file = site.folder / "stages.toml"
    tables = "".join(f'[stages.{stage}]\nformat = "text"\n' for stage in STAGES)
    file.write_text(f"chain = {json.dumps(STAGES)}\n{tables}")
    ours = site.start_worker(WORKUP_STAGES=str(file))
    options = "-A benchmarks.bare:queue worker --pool threads --concurrency 1 --without-mingle --without-gossip"
    bare, bare_port = (
        site.start(sys.executable, "-m", "celery", *options.split(), PYTHONPATH=ROOT),
        start_bare_api(site),
    )

    def milliseconds(worker: Any, port: int) -> float:
        worker.send_signal(signal.SIGSTOP)
        call(port, "POST", "/v1/workups", {"case": "Chest pain.", "max_new_tokens": 0}, 100)
        began = time.perf_counter()
        worker.send_signal(signal.SIGCONT)
        until(lambda: not site.db.redis.exists("bare", "unacked", keys.QUEUED, keys.LEASES, *broker.LISTS))
        return (time.perf_counter() - began) * 1000 / 400

    return {"milliseconds": side_by_side(lambda: milliseconds(ours, site.port), lambda: milliseconds(bare, bare_port))}


def size(site: Site) -> dict[str, Any]:
    """Bytes for each of 10,000 ended jobs."""
    _fill(site, count := 10_000)
    return {
        "ledger_bytes_in_redis": site.db.redis.memory_usage(keys.LEDGER, samples=0) / count,
        "ledger_bytes_in_export": sum(len(line) + 1 for line in ledger.lines(site.db, 1, count)) / count,
        "all_bytes_in_redis": site.db.redis.info("memory")["used_memory"] / count,
    }


def _fill(site: Site, count: int) -> str:
    """Through the store's own functions, with no model, and without waiting for the disk."""
    site.db.redis.config_set("appendonly", "no")
    for _ in range(count):
        job = creation.NewJob(JobRequest(**JOB))
        creation.create(site.db, "default", [job])
        endings.end(site.db, job.id, OUTCOME)
    site.db.redis.config_set("appendonly", "yes")
    until(lambda: not site.db.redis.info("persistence")["aof_rewrite_in_progress"])
    return job.id


def rescue(site: Site) -> dict[str, Any]:
    """With the default lease, and killed just after a renewal, which is the worst moment."""
    seconds = []
    for _ in range(3):
        site.start_worker(WORKUP_RUNNER="plain")
        job = site.reach(site.submit(**LONG), "running")
        lease = site.db.redis.zscore(keys.LEASES, job["id"])
        until(lambda job=job, lease=lease: site.db.redis.zscore(keys.LEASES, job["id"]) != lease)
        began = time.perf_counter()
        site.kill(site.worker)
        until(lambda job=job: site.read(job)["queue_position"] == 1)
        seconds.append(time.perf_counter() - began)
        site.http.post(f"/v1/jobs/{job['id']}/cancel")
        site.db.redis.delete(broker.QUEUE)
    return {"seconds_to_the_front": seconds}


def main() -> None:
    parts = {part.__name__: part for part in (submissions, stages, size, rescue)}
    with tempfile.TemporaryDirectory() as folder:
        base = build_tiny_mistral(Path(folder))
        for name in sys.argv[1:] or parts:
            with Site(Path(folder) / name, base) as site:
                site.start_api(forked=False)
                print(name, json.dumps(parts[name](site)), flush=True)


if __name__ == "__main__":
    main()
