"""Streams a job's or a work-up's states and text. An event's id holds everything needed to resume after it."""

import re
from math import inf
from typing import get_args

from flask import Response, request

from workup.errors import WorkupError
from workup.types import JobStatus, limits
from workup_api.http import Router, sse
from workup_api.services import lookup, service
from workup_api.services.job_stream import (
    TAG_LENGTH,
    JobChange,
    StreamPosition,
    all_ends_sent,
    follow_jobs,
    follow_workup,
)

router = Router("Events")

_RESUME_HEADER = "Last-Event-ID"
_STREAMS = {"media_type": sse.MEDIA_TYPE, "headers": (_RESUME_HEADER,)}
_STATUSES = [None, *get_args(JobStatus)]
_POSITION_PATTERN = re.compile(rf"([0-9a-f]{{0,8}})\.([0-9]{{1,9}})\.([0-9a-f]{{0,12}})\.([0-{len(_STATUSES) - 1}])")


@router.route("GET", "/v1/jobs/<job_id>/events", **_STREAMS)
def stream_job(job_id: str) -> Response:
    """Stream a job's progress as server-sent events.

    `state` has the job whenever its status changes. `reasoning` and `text` each have the next piece in their `text`
    field. `reset` means that you should discard the reasoning and text received so far. `end` is the last event, and
    has the finished job.

    If the stream closes before `end`, call again with the last event's id as `Last-Event-ID`.
    """
    return sse.respond(_job_events(job_id))


@router.route("GET", "/v1/workups/<workup_id>/events", **_STREAMS)
def stream_workup(workup_id: str) -> Response:
    """Stream a work-up's progress as server-sent events.

    It has the `state`, `reasoning`, `text` and `reset` events of each job, as in a job's stream. One `end` event comes
    last, and has the whole work-up.

    The stream also ends when the work-up needs review or input. To continue after that, or after a disconnection, call
    again with the last event's id as `Last-Event-ID`.
    """
    return sse.respond(_workup_events(workup_id))


def _job_events(job_id: str) -> sse.Frames:
    job_id = lookup.job_record(job_id).id
    positions = _read_positions(job_id, most=1) or [StreamPosition()]
    with service().waiters.admit():
        yield from (_frame(change, job_id, positions) for change in follow_jobs([job_id], positions, inf))
        if all_ends_sent(positions):
            yield sse.frame(lookup.job(job_id).model_dump(mode="json"), "end", _event_id(job_id, positions))


def _workup_events(workup_id: str) -> sse.Frames:
    workup_id = lookup.workup_record(workup_id).id
    positions = _read_positions(workup_id, most=limits.WORKUP_JOBS)
    with service().waiters.admit():
        while True:
            yield from (_frame(change, workup_id, positions) for change in follow_workup(workup_id, positions, inf))
            if not all_ends_sent(positions):
                return
            # Someone may have resumed or signed the work-up since its last job ended.
            workup = lookup.workup(workup_id)
            if workup.ended and [job.id[:TAG_LENGTH] for job in workup.jobs] == [
                each.tag for each in positions[: len(workup.jobs)]
            ]:
                yield sse.frame(workup.model_dump(mode="json"), "end", _event_id(workup_id, positions))
                return


def _frame(change: JobChange | None, run_id: str, positions: list[StreamPosition]) -> str:
    return sse.frame(_data(change), change.kind, _event_id(run_id, positions)) if change else ""


def _data(change: JobChange) -> dict[str, object]:
    if change.kind == "state":
        return change.job.model_dump(mode="json")
    whose = {"job_id": change.job.id, "stage": change.job.stage}
    return {**whose} if change.kind == "reset" else {**whose, "text": change.text}


def _event_id(run_id: str, positions: list[StreamPosition]) -> str:
    """The id starts with the stream's own tag, so that an id from another stream is refused."""
    places = (f"{each.tag}.{each.characters}.{each.digest}.{_STATUSES.index(each.status)}" for each in positions)
    return "-".join([run_id[:TAG_LENGTH], *places])


def _read_positions(run_id: str, most: int) -> list[StreamPosition]:
    if not (last := request.headers.get(_RESUME_HEADER)):
        return []
    tag, *places = last.split("-")
    found = [match for place in places if (match := _POSITION_PATTERN.fullmatch(place))]
    if tag != run_id[:TAG_LENGTH] or not 0 < len(found) == len(places) <= most:
        message = (
            f"{_RESUME_HEADER} is not the id of an event of this stream. Leave it out to start from the beginning."
        )
        raise WorkupError("invalid_request", message)
    return [StreamPosition(match[1], int(match[2]), match[3], _STATUSES[int(match[4])]) for match in found]
