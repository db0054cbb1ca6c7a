"""The fault run: jobs, work-ups, canvases, reviews and visits through two workers, while every part is made to fail.

    python -m benchmarks.faults [--postgresql] [--seed N] [--jobs N] [--workups N] [--canvases N] [--reviews N]
                                [--visits N]

The seed decides the work and the order of the faults. It exits 1 unless each accepted job ends once, with one ledger
entry and the same output as in a run without faults, each decision is recorded once, and the ledger verifies.
"""

import argparse
import json
import math
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workload import EXTRA_STAGES, Clients, Outcome, Sizes, WorkItem, make_workload
from tests.support.canvas import as_program
from tests.support.postgres import Postgres
from tests.support.site import STAGE_FILE, Site, wait_until
from tests.support.tiny import build_tiny_mistral
from workup.audit import ledger, read_public_key, verify
from workup.broker import messages, recovery
from workup.jobs import activity, queries, records
from workup.lifecycle import handoffs

_FOR_BOTH = (
    *("kill_worker", "pause_worker", "kill_api", "kill_redis", "flush_redis", "fill_redis"),
    *("delete_message", "double_message", "cut_connections"),
)
FAULTS = {"sqlite": (*_FOR_BOTH, "lock_database"), "postgresql": (*_FOR_BOTH, "kill_database")}
LEASE_SECONDS = 2
# If no job ends for this long, the remaining jobs count as lost.
STALL_SECONDS = 60
_REDIS_OPTIONS = ("--appendonly", "yes", "--appendfsync", "everysec")


@dataclass
class Report:
    jobs: int
    problems: Counter[str]
    faults: Counter[str]
    rescues: dict[str, float]
    seconds: float


class FaultInjector:
    def __init__(self, site: Site, postgres: Postgres | None, rng: random.Random) -> None:
        self.site, self.postgres, self.rng = site, postgres, rng
        self.clients, self.problems = Clients(site.url), Counter[str]()
        self.futures: list[Future[Outcome]] = []
        self.workers = [site.start_worker(wait=False, WORKUP_SLOTS=slots) for slots in "12"]
        for worker in self.workers:
            site.worker_ready(worker)

    def run(self, work: list[WorkItem], faults: list[str]) -> list[Outcome]:
        """Injects one fault while each share of the workload runs, so the faults are spread over all of it."""
        rounds = max(1, len(faults))
        share = -(-len(work) // rounds)
        with ThreadPoolExecutor(2) as submitters, ThreadPoolExecutor(24) as waiters:
            try:
                for number in range(rounds):
                    self._wait_for_backlog(most=share)
                    for item in work[number * len(work) // rounds : (number + 1) * len(work) // rounds]:
                        pool = submitters if item.kind == "job" else waiters
                        self.futures.append(pool.submit(self.clients.run, item))
                    if faults:
                        getattr(self, faults[number])()
                self._wait_for_backlog(most=0)
            finally:
                self.clients.give_up.set()
        return [each.result() for each in self.futures]

    def kill_worker(self) -> None:
        index = self._busy_worker()
        self.site.kill(self.workers[index])
        self.workers[index] = self.site.start_worker(WORKUP_SLOTS="12"[index])

    def pause_worker(self) -> None:
        worker = self.workers[self._busy_worker()]
        worker.send_signal(signal.SIGSTOP)
        self._sleep(0.5, 2)
        worker.send_signal(signal.SIGCONT)

    def kill_api(self) -> None:
        self._sleep(0, 0.05)
        self.site.kill(self.site.api)
        self.site.start_api(self.site.port)

    def kill_redis(self) -> None:
        self._busy_worker()
        self.site.kill(self.site.redis)
        self._sleep(0, 1.5)
        self.site.start_redis(*_REDIS_OPTIONS)

    def flush_redis(self) -> None:
        """The newest of the jobs and work-ups that can no longer change must read as before."""
        done = [each.result() for each in self.futures[-200:] if each.done()]
        paths = [f"/v1/workups/{each.workup}" for each in done if each.workup][-20:]
        paths += [f"/v1/jobs/{each.jobs[-1]}" for each in done if each.jobs and not each.workup][-20:]
        before = {path: self._get(path) for path in paths}
        self._busy_worker()
        self.site.broker.redis.flushall()
        ended = {path: shown for path, shown in before.items() if shown["status"] in ("succeeded", "rejected")}
        self.problems["changed after a flush"] += sum(self._get(path) != ended[path] for path in ended)

    def fill_redis(self) -> None:
        self._busy_worker()
        self.site.broker.redis.config_set("maxmemory", 1)
        self._sleep(0.5, 1.5)
        self.site.broker.redis.config_set("maxmemory", 0)

    def delete_message(self) -> None:
        self._take_a_message()

    def double_message(self) -> None:
        if message := self._take_a_message():
            self.site.broker.redis.lpush(messages.QUEUE, message, message)

    def cut_connections(self) -> None:
        self._busy_worker()
        for kind in ("normal", "pubsub"):
            self.site.broker.redis.client_kill_filter(_type=kind)
        if self.postgres:
            ours = "application_name = 'workup'"
            self.postgres.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")

    def lock_database(self) -> None:
        self._busy_worker()
        with self.site.db.write():
            self._sleep(0.5, 2)

    def kill_database(self) -> None:
        assert self.postgres
        self._busy_worker()
        self.postgres.kill()
        self._sleep(0, 1.5)
        self.postgres.start()

    def find_problems(self, work: list[WorkItem], outcomes: list[Outcome], expected: list[str | None]) -> Counter[str]:
        site, ids = self.site, [job for each in outcomes for job in each.jobs]
        lines = site.http.get("/v1/ledger/export").text.splitlines()
        entries = [json.loads(line) for line in lines[:-1]]
        endings = Counter(entry["job_id"] for entry in entries if entry["kind"] == "job")
        decisions = [entry for entry in entries if entry["kind"] in ("signature", "rejection")]
        decided = Counter((entry["kind"], entry["workup_id"]) for entry in decisions)
        wanted = Counter((o.decision, each.workup) for o, each in zip(work, outcomes, strict=True) if o.decision)
        signed_at = {entry["workup_id"]: entry["seq"] for entry in decisions if entry["kind"] == "signature"}
        held = {workup for _, workup in wanted}
        after_review = [each for each in entries if each.get("workup_id") in held and each.get("stage") == "ddx"]
        answers = Counter(entry["workup_id"] for entry in entries if entry["kind"] == "answer")
        visits = [each.workup for item, each in zip(work, outcomes, strict=True) if item.kind == "visit"]
        found, everything = output_hashes(site, ids), self._read_everything()
        statuses = {each["id"]: each["status"] for each in everything["workups"]}
        site.broker.redis.flushall()
        wait_until(lambda: site.broker.redis.exists(recovery.INTACT_KEY))
        problems = {
            "did not succeed": found.count(None),
            "different output": sum(got not in (None, want) for got, want in zip(found, expected, strict=False)),
            "not the expected jobs": len(found) != len(expected),
            "not one ledger entry": sum(endings[each] != 1 for each in ids),
            "not one entry for a decision": ((decided - wanted) + (wanted - decided)).total(),
            "not one entry for an answer": sum(answers[each] != 2 for each in visits),
            "ran without a signature": sum(e["seq"] < signed_at.get(e["workup_id"], math.inf) for e in after_review),
            "duplicate jobs": len(everything["jobs"]) - len(set(ids)),
            "wrong status": sum(
                statuses[each.workup] != ("rejected" if item.kind == "rejected" else "succeeded")
                for item, each in zip(work, outcomes, strict=True)
                if each.workup
            ),
            "canvas not handed on": len(site.query(handoffs.pending)),
            "changed after a flush": self._read_everything() != everything,
            "ledger does not verify": not verify(lines, read_public_key(f"{site.folder}/data/ledger.key.pub")).ok,
        }
        return Counter(problems) + self.problems + Counter(each.problem for each in outcomes if each.problem)

    def _read_everything(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for kind in ("jobs", "workups"):
            found[kind] = (page := self._get(f"/v1/{kind}?limit=200"))["items"]
            while page["next_cursor"] is not None:
                found[kind] += (page := self._get(f"/v1/{kind}?limit=200&cursor={page['next_cursor']}"))["items"]
        return found

    def _get(self, path: str) -> Any:
        return wait_until(lambda: (response := self.site.http.get(path)).is_success and response.json())

    def _sleep(self, least_leases: float, most_leases: float) -> None:
        time.sleep(LEASE_SECONDS * self.rng.uniform(least_leases, most_leases))

    def _backlog(self) -> int:
        load = wait_until(lambda: self.site.query(activity.queue_load))
        return load.queued + load.running + sum(not each.done() for each in self.futures)

    def _wait_for_backlog(self, most: int) -> None:
        ended, since = -1, time.monotonic()
        while self._backlog() > most or (not most and self.site.query(handoffs.pending)):
            if (now := wait_until(lambda: [self.site.query(ledger.count)])[0]) > ended:
                ended, since = now, time.monotonic()
            if time.monotonic() - since > STALL_SECONDS:
                self.problems["stalled"] += 1
                self.clients.give_up.set()
                wait(self.futures)
                return
            time.sleep(0.1)

    def _take_a_message(self) -> bytes | None:
        """A message is sent only when a slot is free, so this competes with the workers for the next one."""
        while not (taken := wait_until(lambda: [self.site.broker.redis.brpop(messages.QUEUE, 1)])[0]):
            if not self._backlog():
                self.problems["a fault found no message"] += 1
                return None
        return bytes(taken[1])

    def _busy_worker(self) -> int:
        """The index of a worker that is running a job, so that the fault affects something."""

        def busy() -> list[int]:
            names = {
                job.worker.partition("@")[0] for job in self.site.query(records.select, "WHERE j.status = 'running'")
            }
            return [index for index, worker in enumerate(self.workers) if f"workup-{worker.pid}" in names]

        return self.rng.choice(wait_until(busy))


def output_hashes(site: Site, ids: list[str]) -> list[str | None]:
    jobs = {job.id: job for job in site.query(queries.jobs, ids) if job.result}
    return [jobs[each].receipt.output_sha256 if each in jobs else None for each in ids]


@contextmanager
def start_installation(
    folder: Path, base: Path, postgres: Postgres | None, rng: random.Random
) -> Iterator[FaultInjector]:
    settings = {"WORKUP_LEASE_SECONDS": str(LEASE_SECONDS), "WORKUP_MAX_ATTEMPTS": "100"}
    settings |= {
        "WORKUP_STAGES": str(folder / "stages.toml"),
        "WORKUP_DATABASE_URL": postgres and postgres.new_database(),
    }
    with Site(folder, base, **{name: value or "" for name, value in settings.items()}) as site:
        (folder / "stages.toml").write_text(STAGE_FILE.read_text() + EXTRA_STAGES)
        site.kill(site.redis)
        site.start_redis(*_REDIS_OPTIONS)
        site.start_api()
        with as_program(site):
            yield FaultInjector(site, postgres, rng)


def fault_run(
    folder: Path, base: Path, postgres: Postgres | None, seed: int, sizes: Sizes, faults: list[str]
) -> Report:
    """Runs the workload without faults and then with them. Without `postgres`, it uses SQLite."""
    rng = random.Random(seed)
    work, faults = make_workload(sizes, rng), rng.sample(faults, len(faults))
    with start_installation(folder / "baseline", base, None, rng) as baseline:
        distinct = list({repr(item): item for item in work}.values())
        outcomes = baseline.run(distinct, [])
        hashes = {
            repr(item): output_hashes(baseline.site, each.jobs) for item, each in zip(distinct, outcomes, strict=True)
        }
    with start_installation(folder / "faults", base, postgres, rng) as faulty:
        began, outcomes = time.monotonic(), faulty.run(work, faults)
        seconds, counts = time.monotonic() - began, faulty.site.query(activity.counters)
        problems = faulty.find_problems(work, outcomes, [digest for item in work for digest in hashes[repr(item)]])
    rescues = {name.removeprefix("rescues|"): count for name, count in counts.items() if name.startswith("rescues|")}
    return Report(sum(len(each.jobs) for each in outcomes), problems, Counter(faults), rescues, round(seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"seed": 1, "faults": 300, **vars(Sizes())}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder in which the logs are left")
    given = parser.parse_args()
    kinds = FAULTS["postgresql" if given.postgresql else "sqlite"]
    faults = [kinds[number % len(kinds)] for number in range(given.faults)]
    sizes = Sizes(**{name: getattr(given, name) for name in vars(Sizes())})
    with ExitStack() as stack:
        folder = (given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        postgres = stack.enter_context(Postgres()) if given.postgresql else None
        report = fault_run(folder, build_tiny_mistral(folder), postgres, given.seed, sizes, faults)
    print(json.dumps(vars(report), indent=2))
    return bool(report.problems)


if __name__ == "__main__":
    sys.exit(main())
