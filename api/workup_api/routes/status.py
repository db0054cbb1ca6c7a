"""The installation's state: readiness, stages, workers, recent activity and metrics."""

from bisect import bisect_left, bisect_right
from datetime import datetime
from itertools import accumulate

from flask import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from workup.accounts import display_name
from workup.audit import ledger
from workup.broker import RedisError
from workup.db import to_datetime
from workup.errors import WorkupError
from workup.jobs import activity
from workup.stages import EXAMPLE_NOTICE
from workup.types import ReleaseName, Stages, WorkerManifest, letter_kinds, limits
from workup_api.auth import caller
from workup_api.http import Query, Router, errors
from workup_api.services import metrics, service
from workup_api.services.fleet import FleetView

router = Router("Status")

_POINTS = 30


class Ready(BaseModel):
    workers: int = Field(description="How many workers have their model loaded.")
    refusing: str | None = Field(description="Why new work is refused, if it is. The status is still 200.")


class OverviewQuery(Query):
    minutes: int = Field(30, ge=1, le=1_440, description="How many minutes of recent activity to report.")


class StagesQuery(Query):
    release: ReleaseName | None = Field(None, description="The release to describe, if not the default.")


class Point(BaseModel):
    """The jobs that ended in one interval."""

    start: datetime
    jobs: int
    failed: int
    generated_tokens: int
    most_queued: int | None = Field(description="The most jobs that were queued at once.")
    median_seconds: float | None = Field(description="The median time from being queued to success.")


class Overview(BaseModel):
    caller: str = Field(description="The caller's identity, as `owner` and `by` hold it.")
    shown_name: str = Field(description="The caller's name, for display.")
    admin: bool = Field(description="Whether the caller may call every route.")
    reviewer: bool = Field(description="Whether the caller may read, amend, sign and reject any work-up.")
    auditor: bool = Field(description="Whether the caller may read the ledger and the access log.")
    user: bool = Field(description="Whether the caller may submit jobs and read their text. Only an auditor may not.")
    has_session: bool = Field(description="Whether the caller is a browser that has signed in.")
    queued: int = Field(description="How many jobs are queued.")
    running: int = Field(description="How many jobs are running.")
    oldest_queued_seconds: float
    refusing: str | None = Field(description="Why new work is refused, if it is.")
    not_ready: str | None = Field(description="Why accepted work cannot run although a worker is up, if it cannot.")
    ledger_entries: int
    workers: list[WorkerManifest]
    interval_seconds: float = Field(description="The length of each point's interval.")
    points: list[Point] = Field(description="Oldest first, from the last 2,000 jobs.")
    complete_since: datetime | None = Field(description="If set, the points omit jobs that ended before this time.")


@router.route("GET", "/ready", access="open")
def ready() -> Ready:
    """Check whether the server can run jobs.

    The status is 200 if the database and Redis are available and a worker can run the default release. Otherwise it is
    503, with the cause.
    """
    view = service().fleet.view(fresh=True)
    service().fleet.require_worker()
    service().broker.redis.ping()
    if problem := service().fleet.default_problem(view):
        raise WorkupError("release_unloadable", problem)
    refusal = service().capacity.refusal()
    return Ready(workers=sum(worker.status == "ready" for worker in view.live), refusing=refusal and refusal.message)


@router.route("GET", "/v1/stages", access="any_role")
def list_stages(query: StagesQuery) -> Stages:
    """List a release's stages and stage chains, with each stage's schema and adapter."""
    resolver = service().release_resolver
    # A retired release can still be described, for whoever reads its jobs.
    pin = resolver.catalog().find(query.release).pin if query.release else resolver.pin_for()
    manifest = resolver.manifest(pin)
    notice = EXAMPLE_NOTICE if manifest.example else None
    shared = {name: getattr(manifest, name) for name in ("stages", "chain", "chains", "takes_cases")}
    media = manifest.engine.media if manifest.engine else None
    return Stages(**shared, release=pin and pin.name, notice=notice, media=media, letters=letter_kinds(media or []))


@router.route("GET", "/v1/overview", access="any_role")
def overview(query: OverviewQuery) -> Overview:
    """Get the caller's roles and the server's activity.

    It reports the queue, the workers, and recent throughput and latency, for everyone's jobs together.
    """
    view, step = service().fleet.view(), query.minutes * 60_000 // _POINTS
    with service().db.read() as tx:
        first = (tx.now // step - _POINTS + 1) * step
        endings, load, entries = activity.ended_since(tx, first), activity.queue_load(tx), ledger.count(tx)
        waits, name = activity.queue_wait_intervals(tx, endings), display_name(tx, caller().name)
    intervals: list[list[activity.EndedJob]] = [[] for _ in range(_POINTS)]
    for ending in endings:
        intervals[min(_POINTS - 1, (ending.finished - first) // step)].append(ending)
    starts = range(first, first + _POINTS * step, step)
    return Overview(
        caller=caller().name,
        admin=caller().admin,
        reviewer=caller().reviewer,
        auditor=caller().may("auditor"),
        user=caller().may("user"),
        has_session=caller().has_session,
        shown_name=name,
        **vars(load),
        refusing=_why_refusing(load.queued),
        ledger_entries=entries,
        not_ready=_why_not_ready(view),
        workers=view.live,
        interval_seconds=step / 1000,
        points=list(map(_point, starts, intervals, _most_queued(waits, starts))),
        complete_since=to_datetime(endings[0].finished) if len(endings) == activity.MAX_ENDED_JOBS else None,
    )


def _why_not_ready(view: FleetView) -> str | None:
    try:
        service().broker.redis.ping()
    except RedisError as error:
        return errors.to_public_error(error).message
    return service().fleet.default_problem(view)


def _why_refusing(queued: int) -> str | None:
    if no_room := service().capacity.refusal():
        return no_room.message
    if queued < (most := service().settings.max_queued):
        return None
    return (
        f"The queue holds its limit of {most} jobs. A key with {limits.owner_reserve(most)} or more of them must wait."
    )


def _most_queued(waits: list[tuple[float, float]], starts: range) -> list[int]:
    """For each interval, the most waits that overlap at one time."""
    changes = sorted(change for joined, left in waits for change in ((joined, 1), (left, -1)))
    times, depths = [time for time, _ in changes], list(accumulate((jobs for _, jobs in changes), initial=0.0))
    return [round(max(depths[bisect_right(times, at) : bisect_left(times, at + starts.step) + 1])) for at in starts]


def _point(start: int, endings: list[activity.EndedJob], queued: int) -> Point:
    seconds = sorted((each.finished - each.queued) / 1000 for each in endings if each.status == "succeeded")
    return Point(
        start=to_datetime(start),
        jobs=len(endings),
        failed=sum(each.status == "failed" for each in endings),
        generated_tokens=sum(each.generated_tokens for each in endings),
        most_queued=queued if endings or queued else None,
        median_seconds=seconds[len(seconds) // 2] if seconds else None,
    )


@router.route("GET", "/metrics", media_type="text/plain")
def get_metrics() -> Response:
    """Get metrics in Prometheus's text format.

    Every API process reports the same figures, so scrape only one.
    """
    view = service().fleet.view()
    text = metrics.render(service().db, view, service().capacity.measure(), can_run=not _why_not_ready(view))
    return Response(text, content_type=CONTENT_TYPE_PLAIN_0_0_4)
