"""Prometheus metrics, read from the counters in the database."""

from collections.abc import Iterator
from itertools import accumulate, product
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from workup.audit import ledger
from workup.db import Database, Transaction
from workup.jobs import activity, metrics
from workup.maintenance import scrub
from workup.maintenance.capacity import StorageUsage
from workup.releases import catalog
from workup.types import BASE, ENDED_STATUSES
from workup.workflows import drift
from workup_api.services.fleet import FleetView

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


def render(db: Database, view: FleetView, space: StorageUsage, can_run: bool) -> bytes:
    """Workers count as ready only if they `can_run` the default release."""
    with db.read() as tx:
        families = [*_collect(tx, view, can_run), *_storage(tx, space)]
    collector: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(collector)


def _storage(tx: Transaction, space: StorageUsage) -> Iterator[Metric]:
    waited = scrub.pending_seconds(tx) or 0
    yield GaugeMetricFamily("workup_redis_memory_bytes", "What Redis uses.", space.memory)
    yield GaugeMetricFamily("workup_redis_memory_limit_bytes", "Its maxmemory. 0 is no limit.", space.memory_limit)
    yield GaugeMetricFamily("workup_disk_free_bytes", "Free on the data folder's disk.", space.disk_free)
    yield GaugeMetricFamily("workup_disk_size_bytes", "The size of that disk.", space.disk_size)
    yield GaugeMetricFamily("workup_accepting_jobs", "0 if Redis or that disk is too full.", not space.refusal)
    yield GaugeMetricFamily("workup_erasure_pending_seconds", "An erasure's wait to reach the files.", waited)


def _counts(tx: Transaction, view: FleetView) -> dict[str, float]:
    """Includes zeros for unused series, because Prometheus's `increase` misses the first counts of a new series."""
    counted = activity.counters(tx)
    stages = {BASE, *(stage.name for stage in view.manifest.stages)}
    stages |= {stage for each in catalog.read(tx).records.values() if each.state != "retired" for stage in each.stages}
    stages |= {key.split("|")[1] for key in counted if key.startswith("jobs|")}
    expected = [f"jobs|{stage}|{status}" for stage, status in product(stages, ENDED_STATUSES)]
    expected += ["rescues|lease", "rescues|message", "tokens|prompt", "tokens|generated"]
    return dict.fromkeys(expected, 0.0) | counted


def _collect(tx: Transaction, view: FleetView, can_run: bool) -> Iterator[Metric]:
    load, counts = activity.queue_load(tx), _counts(tx, view)
    ready = sum(can_run and worker.status == "ready" for worker in view.live)
    yield GaugeMetricFamily("workup_queue_depth", "Jobs that are queued.", load.queued)
    yield GaugeMetricFamily("workup_queue_age_seconds", "The oldest one's wait.", load.oldest_queued_seconds)
    yield GaugeMetricFamily("workup_running_jobs", "Jobs that a worker holds.", load.running)
    yield GaugeMetricFamily("workup_ready_workers", "Workers with their model loaded.", ready)
    waiting, waited = drift.review_queue(tx)
    yield GaugeMetricFamily("workup_review_queue_depth", "Work-ups that wait for a reviewer.", waiting)
    yield GaugeMetricFamily("workup_review_queue_age_seconds", "The oldest one's wait.", waited)
    yield GaugeMetricFamily("workup_ledger_entries", "The ledger's length.", ledger.count(tx))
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
