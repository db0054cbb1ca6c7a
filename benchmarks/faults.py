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

from benchmarks.workload import MORE_STAGES, Callers, Made, Order, Sizes, make_work
from tests.support.canvas import as_program
from tests.support.postgres import Postgres
from tests.support.site import STAGE_FILE, Site, until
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
# With nothing ending for this long, what is left counts as lost.
STALL_SECONDS = 60
_REDIS_OPTIONS = ("--appendonly", "yes", "--appendfsync", "everysec")


@dataclass
class Report:
    jobs: int
    problems: Counter[str]
    faults: Counter[str]
    rescues: dict[str, float]
    seconds: float


class Trial:
    def __init__(self, site: Site, postgres: Postgres | None, chance: random.Random) -> None:
        self.site, self.postgres, self.chance = site, postgres, chance
        self.callers, self.problems = Callers(site.url), Counter[str]()
        self.orders: list[Future[Made]] = []
        self.workers = [site.start_worker(wait=False, WORKUP_SLOTS=slots) for slots in "12"]
        for worker in self.workers:
            site.worker_ready(worker)

    def run(self, work: list[Order], faults: list[str]) -> list[Made]:
        """Each fault strikes while its share of the work is being submitted and run, so they are spread over all."""
        rounds = max(1, len(faults))
        share = -(-len(work) // rounds)
        with ThreadPoolExecutor(2) as submitters, ThreadPoolExecutor(24) as waiters:
            try:
                for number in range(rounds):
                    self._catch_up(most=share)
                    for order in work[number * len(work) // rounds : (number + 1) * len(work) // rounds]:
                        pool = submitters if order.kind == "job" else waiters
                        self.orders.append(pool.submit(self.callers.place, order))
                    if faults:
                        getattr(self, faults[number])()
                self._catch_up(most=0)
            finally:
                self.callers.give_up.set()
        return [each.result() for each in self.orders]

    def kill_worker(self) -> None:
        place = self._busy_worker()
        self.site.kill(self.workers[place])
        self.workers[place] = self.site.start_worker(WORKUP_SLOTS="12"[place])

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
        done = [each.result() for each in self.orders[-200:] if each.done()]
        paths = [f"/v1/workups/{each.workup}" for each in done if each.workup][-20:]
        paths += [f"/v1/jobs/{each.jobs[-1]}" for each in done if each.jobs and not each.workup][-20:]
        before = {path: self._get(path) for path in paths}
        self._busy_worker()
        self.site.broker.redis.flushall()
        ended = {path: shown for path, shown in before.items() if shown["status"] in ("succeeded", "rejected")}
        self.problems["read otherwise after a flush"] += sum(self._get(path) != ended[path] for path in ended)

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

    def judge(self, work: list[Order], made: list[Made], expected: list[str | None]) -> Counter[str]:
        site, ids = self.site, [job for each in made for job in each.jobs]
        lines = site.http.get("/v1/ledger/export").text.splitlines()
        entries = [json.loads(line) for line in lines[:-1]]
        endings = Counter(entry["job_id"] for entry in entries if entry["kind"] == "job")
        decisions = [entry for entry in entries if entry["kind"] in ("signature", "rejection")]
        decided = Counter((entry["kind"], entry["workup_id"]) for entry in decisions)
        wanted = Counter((o.decision, each.workup) for o, each in zip(work, made, strict=True) if o.decision)
        signed_at = {entry["workup_id"]: entry["seq"] for entry in decisions if entry["kind"] == "signature"}
        held = {workup for _, workup in wanted}
        after_review = [each for each in entries if each.get("workup_id") in held and each.get("stage") == "ddx"]
        answers = Counter(entry["workup_id"] for entry in entries if entry["kind"] == "answer")
        visits = [each.workup for order, each in zip(work, made, strict=True) if order.kind == "visit"]
        found, everything = output_hashes(site, ids), self._read_everything()
        statuses = {each["id"]: each["status"] for each in everything["workups"]}
        site.broker.redis.flushall()
        until(lambda: site.broker.redis.exists(recovery.INTACT_KEY))
        problems = {
            "did not succeed": found.count(None),
            "other output": sum(got not in (None, calm) for got, calm in zip(found, expected, strict=False)),
            "not the expected jobs": len(found) != len(expected),
            "not one ledger entry": sum(endings[each] != 1 for each in ids),
            "not one entry for a decision": ((decided - wanted) + (wanted - decided)).total(),
            "not one entry for an answer": sum(answers[each] != 2 for each in visits),
            "ran without a signature": sum(e["seq"] < signed_at.get(e["workup_id"], math.inf) for e in after_review),
            "made twice": len(everything["jobs"]) - len(set(ids)),
            "wrong status": sum(
                statuses[each.workup] != ("rejected" if order.kind == "rejected" else "succeeded")
                for order, each in zip(work, made, strict=True)
                if each.workup
            ),
            "canvas not handed on": len(site.query(handoffs.pending)),
            "read otherwise after a flush": self._read_everything() != everything,
            "ledger does not verify": not verify(lines, read_public_key(f"{site.folder}/data/ledger.key.pub")).ok,
        }
        return Counter(problems) + self.problems + Counter(each.problem for each in made if each.problem)

    def _read_everything(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for kind in ("jobs", "workups"):
            found[kind] = (page := self._get(f"/v1/{kind}?limit=200"))["items"]
            while page["next_cursor"] is not None:
                found[kind] += (page := self._get(f"/v1/{kind}?limit=200&cursor={page['next_cursor']}"))["items"]
        return found

    def _get(self, path: str) -> Any:
        return until(lambda: (response := self.site.http.get(path)).is_success and response.json())

    def _sleep(self, least_leases: float, most_leases: float) -> None:
        time.sleep(LEASE_SECONDS * self.chance.uniform(least_leases, most_leases))

    def _backlog(self) -> int:
        load = until(lambda: self.site.query(activity.load))
        return load.queued + load.running + sum(not each.done() for each in self.orders)

    def _catch_up(self, most: int) -> None:
        ended, since = -1, time.monotonic()
        while self._backlog() > most or (not most and self.site.query(handoffs.pending)):
            if (now := until(lambda: [self.site.query(ledger.count)])[0]) > ended:
                ended, since = now, time.monotonic()
            if time.monotonic() - since > STALL_SECONDS:
                self.problems["stalled"] += 1
                self.callers.give_up.set()
                wait(self.orders)
                return
            time.sleep(0.1)

    def _take_a_message(self) -> bytes | None:
        """One is sent only when a slot is free, so this waits for it beside the workers."""
        while not (taken := until(lambda: [self.site.broker.redis.brpop(messages.QUEUE, 1)])[0]):
            if not self._backlog():
                self.problems["a fault struck nothing"] += 1
                return None
        return bytes(taken[1])

    def _busy_worker(self) -> int:
        """One that holds a job, so that the fault strikes something."""

        def holders() -> list[int]:
            names = {
                job.worker.partition("@")[0] for job in self.site.query(records.select, "WHERE j.status = 'running'")
            }
            return [place for place, worker in enumerate(self.workers) if f"workup-{worker.pid}" in names]

        return self.chance.choice(until(holders))


def output_hashes(site: Site, ids: list[str]) -> list[str | None]:
    jobs = {job.id: job for job in site.query(queries.jobs, ids) if job.result}
    return [jobs[each].receipt.output_sha256 if each in jobs else None for each in ids]


@contextmanager
def trial(folder: Path, base: Path, postgres: Postgres | None, chance: random.Random) -> Iterator[Trial]:
    settings = {"WORKUP_LEASE_SECONDS": str(LEASE_SECONDS), "WORKUP_MAX_ATTEMPTS": "100"}
    settings |= {
        "WORKUP_STAGES": str(folder / "stages.toml"),
        "WORKUP_DATABASE_URL": postgres and postgres.new_database(),
    }
    with Site(folder, base, **{name: value or "" for name, value in settings.items()}) as site:
        (folder / "stages.toml").write_text(STAGE_FILE.read_text() + MORE_STAGES)
        site.kill(site.redis)
        site.start_redis(*_REDIS_OPTIONS)
        site.start_api()
        with as_program(site):
            yield Trial(site, postgres, chance)


def fault_run(
    folder: Path, base: Path, postgres: Postgres | None, seed: int, sizes: Sizes, faults: list[str]
) -> Report:
    """Without `postgres` it is on SQLite."""
    chance = random.Random(seed)
    work, faults = make_work(sizes, chance), chance.sample(faults, len(faults))
    with trial(folder / "calm", base, None, chance) as calm:
        distinct = list({repr(order): order for order in work}.values())
        made = calm.run(distinct, [])
        hashes = {repr(order): output_hashes(calm.site, each.jobs) for order, each in zip(distinct, made, strict=True)}
    with trial(folder / "faults", base, postgres, chance) as rough:
        began, made = time.monotonic(), rough.run(work, faults)
        seconds, counts = time.monotonic() - began, rough.site.query(activity.counts)
        problems = rough.judge(work, made, [digest for order in work for digest in hashes[repr(order)]])
    rescues = {name.removeprefix("rescues|"): count for name, count in counts.items() if name.startswith("rescues|")}
    return Report(sum(len(each.jobs) for each in made), problems, Counter(faults), rescues, round(seconds))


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
