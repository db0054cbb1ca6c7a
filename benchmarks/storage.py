"""Whether polls and lists slow down as the database grows, and what an audit and an erasure then take.

    python -m benchmarks.storage [--postgresql] [--jobs SMALL LARGE] [--rounds N] [--audit]

It fills two databases, which at the default sizes takes about 6 GB of disk. It exits 1 if the median poll or list
takes over 1.2 times as long in the larger one.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks.delivery import JOB, call
from benchmarks.history import RARE_VISITS, START_MS, VISIT_MS, fill
from tests.support.postgres import Postgres
from tests.support.site import WORKUP, Site, wait_until
from tests.support.tiny import build_tiny_mistral
from workup.db import to_datetime
from workup.maintenance import scrub

CALLS = 5
MAX_RATIO = 1.2
_BYTES_A_JOB = 8_000
# An admin's filters, and then those of an ordinary key with many jobs. Each answer has the same size in both databases.
_JOB_FILTERS = (
    *("", "status=succeeded", "status=failed", "status=queued", "stage=pe", "stage=base", "stage=none"),
    *("release=initial", "release=early", "group=visit-90", "id={job:.8}", "cursor={middle}"),
    *("stage=pe&status=succeeded", "stage=base&status=failed"),
)
_WORKUP_FILTERS = (
    *("", "status=succeeded", "status=rejected", "status=running", "review=needed", "review=signed"),
    *("signed_by=ada", "signed_by=early", "signed_by=nobody", "owner=ward-1", "owner=early", "owner=nobody"),
    *("release=initial", "release=early", "group=visit-90", "id={workup:.8}", "cursor={middle_workup}"),
    *("since={early}", "since=2100-01-01", "until={early}", "until=2100-01-01", "since={half}&until={later}"),
)
_OWN = (
    *("jobs?", "jobs?status=succeeded", "jobs?status=failed", "jobs?stage=pe", "jobs?group=visit-90"),
    *("jobs?release=initial", "workups?", "workups?status=succeeded", "workups?review=signed"),
    *("workups?review=needed", "workups?group=visit-90", "workups?until={half}"),
)
_READS = [
    *(("ada", path) for path in ("/v1/jobs/{job}", "/v1/workups/{workup}")),
    *(("ada", f"/v1/jobs?{each}") for each in _JOB_FILTERS),
    *(("ada", f"/v1/workups?{each}") for each in _WORKUP_FILTERS),
    *(("ward-0", f"/v1/{each}") for each in _OWN),
    ("early", "/v1/jobs?"),
]


class Timings(NamedTuple):
    """Seconds for a call. On a busy machine the API's CPU time varies less, and it includes SQLite's."""

    elapsed: list[float]
    cpu: list[float]


def fill_and_start(site: Site, count: int) -> dict[str, Any]:
    """Returns the values to put into the requests' paths."""
    values: dict[str, Any] = fill(site, count) | {"middle": count // 2, "middle_workup": count // 16}
    for name, visit in {"early": RARE_VISITS, "half": count // 16, "later": count // 16 + 20}.items():
        values[name] = f"{to_datetime(START_MS + visit * VISIT_MS):%Y-%m-%dT%H:%M:%S}"
    if not site.db.is_sqlite:
        # As autovacuum would soon do.
        with site.db.connection() as connection:
            connection.execute("VACUUM ANALYZE", {})
    site.start_api(forked=False, WORKUP_RATE_LIMIT="off")
    # The copied entries are unsigned, so the API first reads them all. A real ledger is signed as it grows.
    wait_until(lambda: site.query(lambda tx: tx.setting("head")), 600)
    site.http.headers["Authorization"] = "Bearer ada"
    return values


def latencies(sites: list[Site], values: list[dict[str, Any]], rounds: int) -> dict[str, list[Timings]]:
    """Times every request on each site. The sites take turns, and an extra first round warms them up."""
    taken = defaultdict[str, list[Timings]](lambda: [Timings([], []) for _ in sites])
    requests = [*((key, "GET", path, None) for key, path in _READS), ("ada", "POST", "/v1/jobs", JOB)]
    apis = [psutil.Process(site.api.pid).children()[0].pid for site in sites]
    for number in range(rounds + 1):
        # What is submitted would change the lists, so that comes after the last round.
        for key, method, path, body in requests[:-1] if number < rounds else requests + requests[-1:] * (rounds - 1):
            for site, api, own, found in zip(sites, apis, values, taken[f"{key} {method} {path}"], strict=True):
                before = _cpu_seconds(api)
                seconds = call(site.port, method, path.format(**own), body, CALLS, key)
                if number:
                    found.elapsed.extend(seconds)
                    found.cpu.append((_cpu_seconds(api) - before) / CALLS)
    return taken


def _cpu_seconds(pid: int) -> float:
    """Read from /proc, because psutil counts only in steps of 10 ms."""
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def audit(site: Site) -> dict[str, Any]:
    """The time of each command, and the most memory of the API and of the command."""
    (api,), export, found = psutil.Process(site.api.pid).children(), site.folder / "ledger.jsonl", {}
    for name in ("export", "verify"):
        began, most = time.perf_counter(), [0, 0]
        process = site.start(*WORKUP, "ledger", name, str(export), WORKUP_URL=site.url, WORKUP_API_KEY="ada")
        command = psutil.Process(process.pid)
        while process.poll() is None:
            most = [max(old, each.memory_info().rss) for old, each in zip(most, (api, command), strict=True)]
            time.sleep(0.2)
        assert process.returncode == 0, process.log.read_text()
        found[name] = {"seconds": time.perf_counter() - began, "api_mb": most[0] / 1e6, "command_mb": most[1] / 1e6}
    export.unlink()
    return found


def erase(site: Site, job_id: str) -> dict[str, float]:
    began = time.perf_counter()
    site.http.delete(f"/v1/jobs/{job_id}").raise_for_status()
    wait_until(lambda: site.query(scrub.pending_seconds) is None, 600)
    seconds = time.perf_counter() - began
    if isinstance(site.db.location, Path):
        size = site.db.location.stat().st_size
    else:
        size = site.query(lambda tx: tx.value("SELECT pg_database_size(current_database())"))
    return {"seconds_to_scrub": seconds, "database_gb": size / 1e9}


def measure(sites: list[Site], values: list[dict[str, Any]], rounds: int, with_audit: bool) -> bool:
    """Prints the figures, and returns whether every read scales."""
    found = latencies(sites, values, rounds)
    print(f"Median milliseconds, elapsed and of CPU, at each size, with their ratios. Load: {os.getloadavg()[0]:.1f}")
    for name, each in found.items():
        pairs = [[median(times) * 1000 for times in kind] for kind in zip(*each, strict=True)]
        print(*(f"{small:7.2f} {large:7.2f} {large / small:5.2f} |" for small, large in pairs), name, flush=True)
    for site, own in zip(sites, values, strict=True):
        print(site.folder.name, json.dumps(erase(site, own["job"]) | (audit(site) if with_audit else {})), flush=True)
    reads = [each for name, each in found.items() if "GET" in name]
    return all(median(large.elapsed) / median(small.elapsed) <= MAX_RATIO for small, large in reads)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--jobs", type=int, nargs=2, default=[100_000, 1_000_000], metavar=("SMALL", "LARGE"))
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--audit", action="store_true", help="also export and verify each ledger")
    given = parser.parse_args()
    if not 20_000 <= given.jobs[0] < given.jobs[1]:
        parser.error("the first size must be at least 20000, and below the second")
    if shutil.disk_usage(tempfile.gettempdir()).free < (needed := sum(given.jobs) * _BYTES_A_JOB):
        parser.error(f"{tempfile.gettempdir()} needs {needed / 1e9:.0f} GB free. Set TMPDIR to another folder.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        base, postgres = build_tiny_mistral(folder), given.postgresql and stack.enter_context(Postgres())
        urls = {count: postgres.new_database() if postgres else "" for count in given.jobs}
        sites = [stack.enter_context(Site(folder / str(n), base, WORKUP_DATABASE_URL=url)) for n, url in urls.items()]
        return not measure(sites, list(map(fill_and_start, sites, given.jobs)), given.rounds, given.audit)


if __name__ == "__main__":
    sys.exit(main())
