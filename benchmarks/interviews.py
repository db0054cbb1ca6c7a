"""Whether a long interview slows its own questions, and whether waiting interviews slow other jobs.

    python -m benchmarks.interviews [turns] [waiting]

The two sides of each comparison take turns, and a figure is a median. It exits 1 if a ratio is over its target.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from tests.support.site import Site, wait_until
from tests.support.tiny import STAGES, build_tiny_mistral
from workup import Client, JobRequest, Workup, WorkupRequest
from workup.stages import EXAMPLE_MODEL

LAST_TURN, PAIRS = 20, 11
WAITING, CLIENTS = 1_000, 8
# By the number of jobs that are submitted at once.
ROUNDS = {1: 301, 16: 21}
TURN_TARGET, WAITING_TARGET = 1.5, 1.1
STAGE_FILE = f"""
chain = ["ask"]
[stages.ask]
adapter = "base"
interview = {{ max_turns = {LAST_TURN} }}
system = "You are a doctor taking a patient's history. Ask one short question."
format = "text"
max_new_tokens = 16
on_limit = "close"
"""
SIGNS = ("cough", "fever", "headache", "rash", "sore throat", "stiff neck", "swollen ankle")


@dataclass
class Interview:
    """Follows an interview as a chat page does: sends an answer, then resumes the stream from its last event."""

    client: Client
    workup: Workup
    after: str | None = None

    @classmethod
    def begin(cls, client: Client, number: int, turn: int) -> "Interview":
        """Runs up to that turn's question. Every case differs, so no interview finds another's turns in the cache."""
        opening = f"I am {20 + number} years old, and I have had a {SIGNS[number % len(SIGNS)]} since last week."
        interview = cls(client, client.submit(WorkupRequest(case=opening)))
        interview._follow()
        for earlier in range(1, turn):
            interview.answer(earlier)
        return interview

    def answer(self, number: int) -> float:
        """The seconds from sending an answer to the next question's first text."""
        text = (
            f"It began {number + 2} days ago, and since then I have also had a {SIGNS[number % len(SIGNS)]} at night."
        )
        start = time.perf_counter()
        self.workup = self.client.answer(self.workup, text)
        return self._follow() - start

    def _follow(self) -> float:
        times = []
        for event in self.client.stream(self.workup, self.after):
            times += [time.perf_counter()] * bool(event.text)
            if isinstance(event.item, Workup):
                self.workup, self.after = event.item, event.id
        return times[0]


@contextmanager
def start_installation(folder: Path, model: str | Path, threads: int) -> Iterator[tuple[Client, Site]]:
    folder.mkdir()
    (file := folder / "stages.toml").write_text(STAGE_FILE)
    unset = {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    with Site(folder, Path(model), WORKUP_STAGES=str(file), OMP_NUM_THREADS=str(threads), **unset) as site:
        site.start_api(forked=False)
        site.start_worker(wait=False, WORKUP_SLOTS="8")
        wait_until(lambda: site.http.get("/ready").is_success, seconds=600)
        with Client(site.url) as client:
            yield client, site


def turns(folder: Path) -> bool:
    with start_installation(folder / "turns", EXAMPLE_MODEL, os.cpu_count() or 1) as (client, _):
        with ThreadPoolExecutor(CLIENTS) as pool:
            long = list(pool.map(lambda number: Interview.begin(client, number, LAST_TURN - 1), range(PAIRS)))
        short = [Interview.begin(client, PAIRS + number, 1) for number in range(PAIRS)]
        sides = {"Question 2": short, f"Question {LAST_TURN}": long}
        ratio = compare(
            {name: lambda number, each=each: each[number].answer(number) for name, each in sides.items()}, PAIRS
        )
        for name, interviews in sides.items():
            results = [result for each in interviews if (result := each.workup.jobs[-1].result)]
            prompt = median(each.prompt_tokens for each in results)
            read = median(each.prompt_tokens - (each.cached_tokens or 0) for each in results)
            print(f"{name}: {prompt} prompt tokens, of which {read} were not cached")
    return ratio <= TURN_TARGET


def waiting(folder: Path) -> bool:
    base = build_tiny_mistral(folder / "model")
    with (
        start_installation(folder / "none", base, 1) as (empty, a),
        start_installation(folder / "many", base, 1) as (full, b),
    ):
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(lambda number: Interview.begin(full, number, 1), range(WAITING)))
        count = sum(1 for _ in full.workups("needs_input"))
        ratios = []
        for jobs, rounds in ROUNDS.items():
            sides = {f"{jobs} at once, none waiting": empty, f"{jobs} at once, {count:,} waiting": full}
            timed = {name: lambda n, each=each, jobs=jobs: run_jobs(each, n, jobs) for name, each in sides.items()}
            before = {site: cpu_seconds(site) for site in (a, b)}
            ratios.append(compare(timed, rounds))
            used = ((cpu_seconds(site) - start) / (jobs * rounds) * 1000 for site, start in before.items())
            print("CPU time for a job: {:.1f} ms with none waiting, and {:.1f} ms with them".format(*used), flush=True)
    return count == WAITING and max(ratios) <= WAITING_TARGET


def cpu_seconds(site: Site) -> float:
    """The CPU time of the site's Redis, API and worker, which other load affects less than elapsed time."""
    parents = [psutil.Process(process.pid) for process in site.processes]
    times = [each.cpu_times() for parent in parents for each in (parent, *parent.children(recursive=True))]
    return sum(each.user + each.system for each in times)


def run_jobs(client: Client, number: int, count: int) -> float:
    """The seconds from the first submission to the last result."""
    shared = {"stage": "base", "response_format": "text", "max_new_tokens": 8}
    start = time.perf_counter()
    jobs = [client.submit(JobRequest(prompt=f"Case {number} of {place}.", **shared)) for place in range(count)]
    if any(client.wait(job).status != "succeeded" for job in jobs):
        sys.exit("A job failed.")
    return time.perf_counter() - start


def compare(sides: dict[str, Callable[[int], float]], rounds: int) -> float:
    """The second side's median over the first's. Each goes first in half of the rounds."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            seconds[name].append(sides[name](number))
    for name, times in seconds.items():
        print(f"{name}: {median(times) * 1000:.0f} ms, from {min(times) * 1000:.0f} to {max(times) * 1000:.0f}")
    first, second = map(median, seconds.values())
    print(f"Ratio: {second / first:.2f}", flush=True)
    return second / first


def main() -> None:
    parts = {"turns": turns, "waiting": waiting}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="Default: both.")
    chosen = parser.parse_args().parts or list(parts)
    if set(chosen) - set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [parts[name](Path(folder)) for name in chosen]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
