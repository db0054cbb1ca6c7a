"""Prometheus metrics, read from the counters that Redis keeps."""

from collections.abc import Iterator
from itertools import accumulate, product
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from workup.maintenance import drain, scrub
from workup.store import Database, activity, ledger, metrics, releases, room
from workup.types import BASE, ENDED
from workup_api.services.fleet import View

_COUNTERS = {
    "jobs": ("Jobs that have ended.", ["stage", "status"]),
    "failures": ("Jobs that failed or were cancelled.", ["code"]),
    "rescues": ("Jobs sent again, after a lapsed lease or a lost message.", ["cause"]),
    "tokens": ("Tokens of the jobs that have ended.", ["kind"]),
}
_HISTOGRAMS = {
    "job_seconds": "From joining the queue to success.",
    "first_token_seconds": "From a worker's claim to the first text.",
    "tokens_per_second": "One job's rate after its first token.",
}


def render(db: Database, view: View) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: _collect(db, view))
    return generate_latest(collector)


def _storage(db: Database) -> Iterator[Metric]:
    space, waited = room.measure(db), scrub.pending_seconds(db) or 0
    yield GaugeMetricFamily("workup_redis_memory_bytes", "What Redis uses.", space.memory)
    yield GaugeMetricFamily("workup_redis_memory_limit_bytes", "Its maxmemory. 0 is no limit.", space.memory_limit)
    yield GaugeMetricFamily("workup_disk_free_bytes", "Free on the data folder's disk.", space.disk_free)
    yield GaugeMetricFamily("workup_disk_size_bytes", "The size of that disk.", space.disk_size)
    yield GaugeMetricFamily("workup_accepting_jobs", "0 if Redis or that disk is too full.", not space.refusal)
    yield GaugeMetricFamily("workup_erasure_pending_seconds", "An erasure's wait to reach the files.", waited)
    if db.archive:
        yield GaugeMetricFamily("workup_archive_lag_seconds", "The longest wait for the drain.", drain.lag_seconds(db))


def _counts(db: Database, view: View) -> dict[str, float]:
    """With zeros for what has not happened yet. Prometheus's `increase` misses the first counts of a new series."""
    counted = activity.counts(db)
    stages = {BASE, *(stage.name for stage in view.manifest.stages)}
    stages |= {stage for each in releases.read(db).records.values() if each.state != "retired" for stage in each.stages}
    stages |= {key.split("|")[1] for key in counted if key.startswith("jobs|")}
    expected = [f"jobs|{stage}|{status}" for stage, status in product(stages, ENDED)]
    expected += ["rescues|lease", "rescues|message", "tokens|prompt", "tokens|generated"]
    return dict.fromkeys(expected, 0.0) | counted


def _collect(db: Database, view: View) -> Iterator[Metric]:
    load, counts = activity.load(db), _counts(db, view)
    ready = sum(worker.status == "ready" for worker in view.live)
    yield GaugeMetricFamily("workup_queue_depth", "Jobs that are queued.", load.queued)
    yield GaugeMetricFamily("workup_queue_age_seconds", "The oldest one's wait.", load.oldest_queued_seconds)
    yield GaugeMetricFamily("workup_running_jobs", "Jobs that a worker holds.", load.running)
    yield GaugeMetricFamily("workup_ready_workers", "Workers with their model loaded.", ready)
    yield GaugeMetricFamily("workup_ledger_entries", "The ledger's length.", ledger.count(db))
    yield from _storage(db)
    yield CounterMetricFamily("workup_refused_keys", "Requests with no valid key.", counts.get("refused_keys", 0))
    for name, (meaning, labels) in _COUNTERS.items():
        family = CounterMetricFamily(f"workup_{name}", meaning, labels=labels)
        for key in sorted(key for key in counts if key.startswith(f"{name}|")):
            family.add_metric(key.split("|")[1:], counts[key])
        yield family
    for name, meaning in _HISTOGRAMS.items():
        bounds = [*map(str, metrics.BUCKETS[name]), "+Inf"]
        totals = accumulate(counts.get(f"{name}|{bound}", 0) for bound in bounds)
        buckets = list(zip(bounds, totals, strict=True))
        yield HistogramMetricFamily(f"workup_{name}", meaning, buckets, counts.get(f"{name}|sum", 0))
