"""Prometheus metrics, read from the counters that Redis keeps."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from workup import measures
from workup.store import activity, ledger
from workup.store.database import Database
from workup_api.fleet import View

_COUNTERS = {
    "jobs": ("Jobs that have ended.", ["stage", "status"]),
    "failures": ("Jobs that failed or were cancelled.", ["code"]),
    "rescues": ("Jobs sent again, after a lapsed lease or a lost message.", ["cause"]),
    "tokens": ("Tokens of the jobs that succeeded.", ["kind"]),
}
_HISTOGRAMS = {
    "job_seconds": "From joining the queue to success.",
    "first_token_seconds": "From a worker's claim to the first text.",
    "tokens_per_second": "One job's rate after its first token.",
}


class _Snapshot(Collector):
    def __init__(self, db: Database, view: View) -> None:
        self._db = db
        self._view = view

    def collect(self) -> Iterator[Metric]:
        load, counts = activity.load(self._db), activity.counts(self._db)
        ready = sum(worker.status == "ready" for worker in self._view.live)
        yield GaugeMetricFamily("workup_queue_depth", "Jobs that are queued.", load.queued)
        yield GaugeMetricFamily("workup_queue_age_seconds", "The oldest one's wait.", load.oldest_queued_seconds)
        yield GaugeMetricFamily("workup_running_jobs", "Jobs that a worker holds.", load.running)
        yield GaugeMetricFamily("workup_ready_workers", "Workers with their model loaded.", ready)
        yield GaugeMetricFamily("workup_ledger_entries", "The ledger's length.", ledger.count(self._db))
        for name, (meaning, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"workup_{name}", meaning, labels=labels)
            for key in sorted(key for key in counts if key.startswith(f"{name}|")):
                family.add_metric(key.split("|")[1:], counts[key])
            yield family
        for name, meaning in _HISTOGRAMS.items():
            bounds = [*map(str, measures.BUCKETS[name]), "+Inf"]
            totals = accumulate(counts.get(f"{name}|{bound}", 0) for bound in bounds)
            buckets = list(zip(bounds, totals, strict=True))
            yield HistogramMetricFamily(f"workup_{name}", meaning, buckets, counts.get(f"{name}|sum", 0))


def render(db: Database, view: View) -> bytes:
    return generate_latest(_Snapshot(db, view))
