"""What the archive and the text key cost, and how they scale.

    python -m benchmarks.archive [submissions] [memory] [growth] [--postgresql]

`growth` fills archives with 100,000 and 1,000,000 jobs, which takes some ten minutes and 4 GB of disk.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.delivery import JOB, OUTCOME, ROOT, ROUNDS, call, side_by_side, submission_rate
from tests.support.postgres import Postgres
from tests.support.site import WORKUP, Site, format_2, until
from tests.support.tiny import STAGES, build_tiny_mistral
from workup.audit import entries
from workup.maintenance import drain, scrub
from workup.store import Filed, Idempotency, NewJob, creation, endings, keys, ledger, new_id
from workup.types import JobRequest

RELEASE = "083b553"
BATCH = 10_000
NewSite = Callable[..., Site]


def submissions(new_site: NewSite) -> dict[str, Any]:
    """Beside that release's API, on a Redis of its own."""
    now, then = new_site("now"), new_site("then", WORKUP_TEXT_KEY_FILE="", WORKUP_DATABASE_URL="")
    packages = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(packages)) as files:
        files.extractall(release := then.folder / "release", filter="data")
    now.start_api(forked=False)
    then.start_api(forked=False, PYTHONPATH=f"{release}{os.pathsep}{release / 'api'}")
    assert then.http.get("/v1/access").status_code == 404
    return {"per_second": side_by_side(lambda: submission_rate(now.port), lambda: submission_rate(then.port), RELEASE)}


def memory(new_site: NewSite) -> dict[str, Any]:
    """Redis after 100,000 jobs, each with an idempotency key, which a running API has drained."""
    site = new_site("memory", WORKUP_ARCHIVE_AFTER_SECONDS="")
    site.start_api(forked=False)
    site.db.redis.config_set("appendfsync", "no")
    began = time.perf_counter()
    for _ in range(100_000):
        end_a_job(site)
    ended = time.perf_counter()
    until(lambda: not site.db.redis.exists(keys.UNFILED), 600)
    found = {"jobs_per_second": 100_000 / (ended - began), "drained_seconds_later": time.perf_counter() - ended}
    found["megabytes"] = site.db.redis.info("memory")["used_memory"] / 1e6
    for key in site.db.redis.scan_iter(f"{keys.IDEMPOTENCY}*", 10_000):
        site.db.redis.delete(key)
    return {**found, "megabytes_without_idempotency_keys": site.db.redis.info("memory")["used_memory"] / 1e6}


def growth(new_site: NewSite) -> dict[str, Any]:
    """The two archives take turns. Then each ledger is exported and verified, and one job is erased."""
    sites = {count: new_site(str(count)) for count in (100_000, 1_000_000)}
    jobs = {count: fill(site, count) for count, site in sites.items()}
    filters = ["status=succeeded", "status=failed", "stage=pe&status=failed", "group=visit-7", "stage=none"]
    taken: dict[str, dict[int, list[float]]] = {}
    for site in sites.values():
        site.start_api(forked=False)
    for _ in range(ROUNDS * 4):
        for count, site in sites.items():
            calls = {"submit": ("POST", "/v1/jobs", JOB), "poll": ("GET", f"/v1/jobs/{jobs[count]}", None)}
            for name, request in (calls | {each: ("GET", f"/v1/jobs?{each}", None) for each in filters}).items():
                taken.setdefault(name, {}).setdefault(count, []).extend(call(site.port, *request, 25))
    return {
        "milliseconds": {name: {n: median(t) * 1000 for n, t in each.items()} for name, each in taken.items()},
        **{f"{count}": audit(site) | erase(site, jobs[count]) for count, site in sites.items()},
    }


def end_a_job(site: Site) -> str:
    job = NewJob(JobRequest(**JOB))
    creation.create(site.db, "default", [job], idempotency=Idempotency(job.id, "0" * 64))
    endings.end(site.db, job.id, OUTCOME)
    return job.id


def fill(site: Site, count: int) -> str:
    """Copies of one real job, through the archive's own writer, with a whole ledger. Returns one in the middle."""
    db, first = site.db.check(), end_a_job(site)
    while drain.drain(db):
        pass
    model, link, middle = db.archive.find("job", [first])[first], ledger.head(db), first
    facts = {name: value for name, value in ledger.entry(db, 1).items() if name not in ("seq", "prev", "hash", "time")}
    for start in range(2, count + 1, BATCH):
        jobs, lines = [], {}
        for seq in range(start, min(count + 1, start + BATCH)):
            own = {"stage": STAGES[seq // 3 % 4], "status": "failed" if seq % 99 == 0 else "succeeded"}
            lines[seq], link = entries.append(link, datetime.now(UTC), {**facts, **own, "job_id": (its_id := new_id())})
            own |= {"id": its_id, "seq": str(seq), "ledger_seq": str(seq), "group": f"visit-{seq // 20}"}
            jobs.append(Filed(model.fields | own, model.text, model.expires))
            middle = its_id if seq == count // 2 else middle
        with db.writing() as writer:
            writer.extend(keys.LEDGER, lines)
            writer.file("job", jobs)
            writer.set_facts({"counter": str(count)})
    # The API's start takes up an empty Redis from where the archive leaves off.
    db.redis.flushall()
    return middle


def audit(site: Site) -> dict[str, Any]:
    """The most memory of the API and of each command."""
    (api,), export, found = psutil.Process(site.api.pid).children(), site.folder / "ledger.jsonl", {}
    for name in ("export", "verify"):
        began, most = time.perf_counter(), [0, 0]
        process = site.start(*WORKUP, "ledger", name, str(export), WORKUP_URL=site.url)
        command = psutil.Process(process.pid)
        while process.poll() is None:
            most = [max(old, each.memory_info().rss) for old, each in zip(most, (api, command), strict=True)]
            time.sleep(0.2)
        assert process.returncode == 0, process.log.read_text()
        found[name] = {"seconds": time.perf_counter() - began, "api_mb": most[0] / 1e6, "command_mb": most[1] / 1e6}
    return found


def erase(site: Site, job_id: str) -> dict[str, float]:
    began = time.perf_counter()
    site.http.delete(f"/v1/jobs/{job_id}").raise_for_status()
    until(lambda: scrub.pending_seconds(site.db) is None, 600)
    files = [file.stat().st_size for file in (site.folder / "data").glob("archive.sqlite*")]
    return {"seconds_to_scrub": time.perf_counter() - began, "sqlite_mb": sum(files) / 1e6}


def main() -> None:
    parts = {part.__name__: part for part in (submissions, memory, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--postgresql", action="store_true")
    given = parser.parse_args()
    for name in given.parts:
        with ExitStack() as stack:
            print(name, json.dumps(parts[name](site_maker(stack, given.postgresql))), flush=True)


def site_maker(stack: ExitStack, on_postgresql: bool) -> NewSite:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    base, postgres = build_tiny_mistral(folder), on_postgresql and stack.enter_context(Postgres())

    def new_site(name: str, **environment: str) -> Site:
        storage = format_2(folder / name, postgres and postgres.new_database())
        return stack.enter_context(Site(folder / name, base, **storage | environment))

    return new_site


if __name__ == "__main__":
    sys.exit(main())
