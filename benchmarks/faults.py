"""The fault run: jobs and work-ups through two workers and into PostgreSQL, while all of them are made to fail.

    python -m benchmarks.faults [--seed N] [--jobs N] [--workups N] [--faults N] [--tokens N] [--no-reconciler]

A third of the work-ups are amended and signed meanwhile.
The seed decides the work and the order of the faults. It exits 1 unless each accepted job ends once, with one ledger
entry and the output hash of a calm run, all of it reaches the archive, and the ledger verifies.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psycopg

from tests.support.postgres import Postgres
from tests.support.site import Site, format_2, until
from tests.support.tiny import STAGES, build_tiny_mistral
from workup.audit import read_public_key, verify
from workup.queue import broker
from workup.store import activity, keys, ledger, lists, queries
from workup.types import ENDED

FAULTS = (
    *("kill_worker", "pause_worker", "kill_api", "kill_redis", "delete_messages", "double_messages"),
    *("kill_database", "kill_in_mid_drain", "fill_redis", "cut_connections"),
)
# A larger run repeats its requests, so that the calm run stays short.
MOST_DISTINCT = 500
LEASE_SECONDS = 2
# With nothing ending for this long, what is left counts as lost.
STALL_SECONDS = 60

REVIEWED = "reviewed"

Order = tuple[str, dict[str, Any]]


@dataclass
class Report:
    jobs: int
    problems: Counter[str]
    faults: Counter[str]
    rescues: dict[str, float]


def make_work(jobs: int, workups: int, tokens: int, chance: random.Random) -> list[Order]:
    def options() -> dict[str, Any]:
        sampled = {"do_sample": True, "temperature": 1, "seed": chance.randrange(1000)}
        return {"priority": chance.choice(["high", "normal", "low"]), **chance.choice([{}, sampled])}

    def job(number: int) -> dict[str, Any]:
        text = {
            "response_format": "text",
            "max_new_tokens": chance.randint(tokens // 10, tokens),
            "logit_bias": {"2": -100},
        }
        form = chance.choice([{"prompt": f"pain {number}", **text}] * 3 + [{"case": f"fever {number}"}])
        return {"stage": chance.choice(STAGES), **form, **options()}

    single = [("/v1/jobs", job(number)) for number in range(MOST_DISTINCT)]
    chains = [("/v1/workups", {"case": f"cough {number}", **options()}) for number in range(MOST_DISTINCT // 10)]
    # A reviewer corrects the history of every third work-up, and signs when the next stage has run again.
    chains[::3] = [(REVIEWED, body | {"stages": ["hpi", "pe"], "max_new_tokens": 600}) for _, body in chains[::3]]
    work = [*islice(cycle(single), jobs), *islice(cycle(chains), workups)]
    chance.shuffle(work)
    return work


class Trial:
    def __init__(self, site: Site, postgres: Postgres, chance: random.Random, stall_seconds: float) -> None:
        self.site, self.postgres, self.chance, self.stall_seconds = site, postgres, chance, stall_seconds
        site.start_api()
        self.workers = [site.start_worker(wait=False, WORKUP_SLOTS=slots) for slots in "12"]
        for worker in self.workers:
            site.worker_ready(worker)

    def submit(self, place: int, order: Order) -> list[str]:
        """Returns the jobs' ids."""
        if order[0] != REVIEWED:
            shown = self._insist(order[0], order[1], str(place))
            return [job["id"] for job in shown.get("jobs", [shown])]
        first = self._ended(self._insist("/v1/workups", order[1], str(place)))
        amendment = {"stage": "hpi", "json": {"complaint": order[1]["case"]}, "reason": "Checked."}
        amended = self._ended(self._insist(f"/v1/workups/{first['id']}/amend", amendment, f"{place} amended"))
        seen = [job["receipt"]["output_sha256"] for job in amended["jobs"]]
        self._insist(f"/v1/workups/{amended['id']}/sign", {"seen": seen}, f"{place} signed", 200)
        return [job["id"] for job in first["jobs"] + amended["jobs"]]

    def _insist(self, path: str, body: dict[str, Any], key: str, status: int = 202) -> Any:
        """As a careful caller does: the same key again, until the answer has this status."""

        def accepted() -> Any:
            response = self.site.http.post(path, json=body, headers={"Idempotency-Key": key})
            return response.status_code == status and response.json()

        return until(accepted)

    def _ended(self, workup: dict[str, Any]) -> Any:
        def ended() -> Any:
            shown = self.site.http.get(f"/v1/workups/{workup['id']}?wait=1").json()
            return shown.get("status") in ENDED and shown

        return until(ended, 600)

    def run(self, work: list[Order], faults: list[str]) -> list[list[str]]:
        """Each fault strikes while its share of the work is being submitted and run. Returns each order's jobs."""
        rounds, submitted = max(1, len(faults)), []
        with ThreadPoolExecutor(2) as callers, ThreadPoolExecutor(8) as reviewers:
            for number in range(rounds):
                share = range(number * len(work) // rounds, (number + 1) * len(work) // rounds)
                for place in share:
                    pool = reviewers if work[place][0] == REVIEWED else callers
                    submitted.append(pool.submit(self.submit, place, work[place]))
                if faults:
                    getattr(self, faults[number])()
        self._wait_for_the_end()
        return [made.result() for made in submitted]

    def kill_worker(self) -> None:
        place = self._busy_worker()
        self.site.kill(self.workers[place])
        self.workers[place] = self.site.start_worker(WORKUP_SLOTS="12"[place])

    def pause_worker(self) -> None:
        worker = self.workers[self._busy_worker()]
        worker.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS * self.chance.uniform(0.5, 2))
        worker.send_signal(signal.SIGCONT)

    def kill_api(self) -> None:
        time.sleep(self.chance.uniform(0, 0.03))
        self.site.kill(self.site.api)
        self.site.start_api(self.site.port)

    def kill_redis(self) -> None:
        self._busy_worker()
        self.site.kill(self.site.redis)
        time.sleep(LEASE_SECONDS * self.chance.uniform(0, 1.5))
        self.site.start_redis()

    def delete_messages(self) -> None:
        self._take_a_message()

    def double_messages(self) -> None:
        self.site.db.redis.lpush(broker.QUEUE, *[self._take_a_message()] * 2)

    def kill_database(self) -> None:
        self.postgres.kill()
        time.sleep(LEASE_SECONDS * self.chance.uniform(0, 1.5))
        self.postgres.start()

    def kill_in_mid_drain(self) -> None:
        """The API, while it holds the archive's lock or just after, before Redis has let go."""
        with psycopg.connect(self.site.environment["WORKUP_DATABASE_URL"], autocommit=True) as watcher:
            end = time.monotonic() + self.stall_seconds
            while not watcher.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'").fetchone():
                assert time.monotonic() < end, "Nothing is being drained."
                time.sleep(0.001)
        self.kill_api()

    def fill_redis(self) -> None:
        self._busy_worker()
        self.site.db.redis.config_set("maxmemory", 1)
        time.sleep(LEASE_SECONDS * self.chance.uniform(0.5, 1.5))
        self.site.db.redis.config_set("maxmemory", 0)

    def cut_connections(self) -> None:
        self._busy_worker()
        for kind in ("normal", "pubsub"):
            self.site.db.redis.client_kill_filter(_type=kind)
        self.postgres.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'workup'")

    def _take_a_message(self) -> str:
        """One is sent only when a slot is free, so this waits for it beside the workers."""
        return until(lambda: self.site.db.redis.brpop(broker.QUEUE, 1))[1]

    def _busy_worker(self) -> int:
        """One that holds a job, so that the fault strikes something."""

        def holders() -> list[int]:
            records = [queries.record(self.site.db, each) for each in self.site.db.redis.zrange(keys.LEASES, 0, -1)]
            names = [record.worker or "" for record in records if record]
            return [place for place, worker in enumerate(self.workers) if any(f"-{worker.pid}@" in n for n in names)]

        return self.chance.choice(until(holders))

    def _wait_for_the_end(self) -> None:
        redis, ended, since = self.site.db.redis, -1, time.monotonic()
        while redis.exists(keys.QUEUED, keys.LEASES, keys.UNFILED) and time.monotonic() - since < self.stall_seconds:
            if (now := ledger.count(self.site.db)) > ended:
                ended, since = now, time.monotonic()
            # What was reviewed is pinned in Redis for a minute, which the run need not wait for.
            pinned = redis.zrangebyscore(keys.UNFILED, self.site.db.now() + 30_000, "(+inf")
            if pinned and not redis.exists(keys.QUEUED, keys.LEASES):
                redis.zadd(keys.UNFILED, dict.fromkeys(pinned, 0), xx=True)
            time.sleep(0.05)


def output_hashes(site: Site, ids: list[str]) -> list[str | None]:
    jobs = [queries.job(site.db, each) for each in ids]
    return [job.receipt.output_sha256 if job and job.receipt and job.result else None for job in jobs]


def count_jobs(site: Site) -> int:
    page = lists.jobs(site.db, None, None, 200)
    count = len(page.items)
    while page.next_cursor is not None:
        count += len((page := lists.jobs(site.db, None, page.next_cursor, 200)).items)
    return count


def judge(site: Site, ids: list[str], expected: list[str | None]) -> Counter[str]:
    lines = site.http.get("/v1/ledger/export").text.splitlines()
    entries = Counter((entry["kind"], entry["job_id"]) for entry in map(json.loads, lines[:-1]))
    amendments = [record for record in queries.records(site.db, ids) if record and record.amends]
    found = output_hashes(site, ids)
    public_key = read_public_key(str(site.folder / "data" / "ledger.key.pub"))
    return +Counter(
        {
            "did not succeed": found.count(None),
            "other output": sum(got not in (None, calm) for got, calm in zip(found, expected, strict=True)),
            "not one ledger entry": sum(entries["job", each] != 1 for each in ids),
            "not signed once": sum(len(each.signatures) != 1 for each in amendments),
            "not one entry for a signature": sum(entries["signature", each.next] != 1 for each in amendments),
            "made twice": count_jobs(site) - len(set(ids)),
            "not archived": site.db.redis.zcard(keys.index("jobs", None)),
            "ledger does not verify": not verify(lines, public_key).ok,
        }
    )


def fault_run(
    folder: Path,
    base: Path,
    postgres: Postgres,
    seed: int,
    jobs: int,
    workups: int,
    faults: list[str],
    tokens: int = 500,
    reconciler: bool = True,
    stall_seconds: float = STALL_SECONDS,
) -> Report:
    chance = random.Random(seed)
    work = make_work(jobs, workups, tokens, chance)
    faults = chance.sample(faults, len(faults))
    environment = {"WORKUP_LEASE_SECONDS": str(LEASE_SECONDS), "WORKUP_MAX_ATTEMPTS": "100"}
    with Site(folder / "calm", base, **environment) as site:
        distinct = {json.dumps(order): order for order in work}
        made = Trial(site, postgres, chance, STALL_SECONDS).run(list(distinct.values()), [])
        calm = {name: output_hashes(site, ids) for name, ids in zip(distinct, made, strict=True)}
    expected = [digest for order in work for digest in calm[json.dumps(order)]]
    environment |= format_2(folder, postgres.new_database())
    with Site(folder / "faults", base, **environment, WORKUP_RECONCILER=str(reconciler)) as site:
        ids = [job for made in Trial(site, postgres, chance, stall_seconds).run(work, faults) for job in made]
        rescues = {name[8:]: count for name, count in activity.counts(site.db).items() if name.startswith("rescues|")}
        return Report(len(ids), judge(site, ids, expected), Counter(faults), rescues)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"seed": 1, "jobs": 500, "workups": 50, "faults": 50, "tokens": 500}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--no-reconciler", action="store_true", help="The run must then fail.")
    given = parser.parse_args()
    faults = [FAULTS[number % len(FAULTS)] for number in range(given.faults)]
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        base = build_tiny_mistral(Path(folder))
        work = given.seed, given.jobs, given.workups, faults, given.tokens
        report = fault_run(Path(folder), base, postgres, *work, reconciler=not given.no_reconciler)
    print(json.dumps(vars(report), indent=2))
    return bool(report.problems)


if __name__ == "__main__":
    sys.exit(main())
