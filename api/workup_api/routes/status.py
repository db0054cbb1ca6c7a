"""The installation's state: readiness, stages, workers, recent activity and metrics."""

from bisect import bisect_left, bisect_right
from datetime import datetime
from itertools import accumulate

from flask import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from workup.stages import EXAMPLE_NOTICE
from workup.store import activity, ledger, moment, room
from workup.types import Manifest, ReleaseName, Stages, limits
from workup_api.auth import caller
from workup_api.http import Query, Router
from workup_api.services import metrics, service

router = Router("Status")

_POINTS = 30


class Ready(BaseModel):
    workers: int
    refusing: str | None = Field(description="Why new work is refused, if it is. All else goes on, so it is still 200.")


class Span(Query):
    minutes: int = Field(30, ge=1, le=1_440)


class OfRelease(Query):
    release: ReleaseName | None = Field(None, description="Default: the default release, if there is one.")


class Point(BaseModel):
    """The jobs that ended in one interval."""

    start: datetime
    jobs: int
    failed: int
    generated_tokens: int
    most_queued: int | None = Field(description="The most jobs that were queued at once.")
    median_seconds: float | None = Field(description="From joining the queue to the end, of those that succeeded.")


class Overview(BaseModel):
    caller: str
    admin: bool
    reviewer: bool
    queued: int
    running: int
    oldest_queued_seconds: float
    refusing: str | None = Field(description="Why new work is refused, if it is.")
    ledger_entries: int
    workers: list[Manifest]
    interval_seconds: float
    points: list[Point] = Field(description="Oldest first, from the last 2,000 jobs or so.")
    complete_since: datetime | None = Field(description="The points lack the jobs that ended before this, if any did.")


@router.route("GET", "/ready", access="open")
def ready() -> Ready:
    """200 when Redis answers and a worker has its model loaded, else 503."""
    view = service().fleet.view(fresh=True)
    service().fleet.require_worker()
    refusal = room.refusal(service().db)
    return Ready(workers=sum(worker.status == "ready" for worker in view.live), refusing=refusal and refusal.message)


@router.route("GET", "/v1/stages")
def list_stages(query: OfRelease) -> Stages:
    """Each stage with its schema and adapter, and the chains."""
    pins = service().pins
    # A retired release can still be described, for whoever reads its jobs.
    pin = pins.catalog().find(query.release).pin if query.release else pins.named()
    manifest = pins.manifest(pin)
    notice = EXAMPLE_NOTICE if manifest.example else None
    shared = {name: getattr(manifest, name) for name in ("stages", "chain", "chains", "takes_cases")}
    return Stages(
        **shared, release=pin and pin.name, notice=notice, media=manifest.engine.media if manifest.engine else None
    )


@router.route("GET", "/v1/overview")
def overview(query: Span) -> Overview:
    """The queue, the workers, and recent throughput and latency, for everyone's jobs together."""
    db, step = service().db, query.minutes * 60_000 // _POINTS
    first = (db.now() // step - _POINTS + 1) * step
    intervals: list[list[activity.Ending]] = [[] for _ in range(_POINTS)]
    endings = activity.endings_since(db, first)
    for ending in endings:
        intervals[min(_POINTS - 1, (ending.milliseconds - first) // step)].append(ending)
    load, kept_since = activity.load(db), activity.endings_kept_since(db)
    starts = range(first, first + _POINTS * step, step)
    return Overview(
        caller=caller().name,
        admin=caller().admin,
        reviewer=caller().reviewer,
        **vars(load),
        refusing=_refusal(load.queued),
        ledger_entries=ledger.count(db),
        workers=service().fleet.view().live,
        interval_seconds=step / 1000,
        points=list(map(_point, starts, intervals, _most_queued(activity.waits(db, endings), starts))),
        complete_since=moment(kept_since) if kept_since and kept_since > first else None,
    )


def _refusal(queued: int) -> str | None:
    if no_room := room.refusal(service().db):
        return no_room.message
    if queued < (most := service().settings.max_queued):
        return None
    return f"The queue holds its limit of {most} jobs. A key with {limits.reserve(most)} or more of them must wait."


def _most_queued(waits: list[activity.Wait], starts: range) -> list[int]:
    """For each interval, the most waits that overlap at one time."""
    changes = sorted(change for wait in waits for change in ((wait.joined, wait.jobs), (wait.left, -wait.jobs)))
    times, depths = [time for time, _ in changes], list(accumulate((jobs for _, jobs in changes), initial=0.0))
    return [round(max(depths[bisect_right(times, at) : bisect_left(times, at + starts.step) + 1])) for at in starts]


def _point(start: int, endings: list[activity.Ending], queued: int) -> Point:
    samples = [ending.sample for ending in endings]
    seconds = sorted(sample.seconds for sample in samples if sample.status == "succeeded")
    return Point(
        start=moment(start),
        jobs=len(samples),
        failed=sum(sample.status == "failed" for sample in samples),
        generated_tokens=sum(sample.generated_tokens for sample in samples),
        most_queued=max([queued, *(ending.queued for ending in endings)]) if endings or queued else None,
        median_seconds=seconds[len(seconds) // 2] if seconds else None,
    )


@router.route("GET", "/metrics", media="text/plain")
def get_metrics() -> Response:
    """For Prometheus. Every API process reports the same figures, so scrape one."""
    return Response(metrics.render(service().db, service().fleet.view()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
