"""A job's or a work-up's states and text as they come. An event's id holds all that is needed to go on from it."""

import re
from collections.abc import Callable
from math import inf
from typing import get_args

from flask import Response, request

from workup.errors import WorkupError
from workup.types import Job, Status, Workup
from workup_api.http import Router, sse
from workup_api.services import lookup, service
from workup_api.services.watch import Change, Mark, all_told, follow

router = Router("Events")

_RESUME_HEADER = "Last-Event-ID"
_STREAMS = {"media": sse.MEDIA, "headers": (_RESUME_HEADER,)}
_STATUSES = [None, *get_args(Status)]
_MARK = re.compile(rf"([0-9]{{1,9}})\.([0-9]{{1,9}})\.([0-{len(_STATUSES) - 1}])")


@router.route("GET", "/v1/jobs/<job_id>/events", **_STREAMS)
def stream_job(job_id: str) -> Response:
    """Follow a job. The events are `state`, `reasoning`, `text`, `reset` (discard those two so far) and, last, `end`.

    If the stream closes before `end`, ask again with the last event's id as `Last-Event-ID`.
    """
    return sse.respond(_events(lambda: lookup.job(job_id)))


@router.route("GET", "/v1/workups/<workup_id>/events", **_STREAMS)
def stream_workup(workup_id: str) -> Response:
    """Follow a work-up. It has the events of each of its jobs, and one `end`, which holds the whole work-up."""
    return sse.respond(_events(lambda: lookup.workup(workup_id)))


def _events(read: Callable[[], Job | Workup]) -> sse.Frames:
    marks = _read_marks(shown := read())
    with service().waiters.place():
        for change in follow(marks, inf):
            yield sse.frame(_data(change), change.kind, _event_id(shown, marks)) if change else ""
        if all_told(marks):
            yield sse.frame(read().model_dump(mode="json"), "end", _event_id(shown, marks))


def _data(change: Change) -> dict[str, object]:
    if change.kind == "state":
        return change.job.model_dump(mode="json")
    whose = {"job_id": change.job.id, "stage": change.job.stage}
    return {**whose} if change.kind == "reset" else {**whose, "text": change.text}


def _event_id(shown: Job | Workup, marks: dict[str, Mark]) -> str:
    places = (f"{mark.epoch}.{mark.characters}.{_STATUSES.index(mark.status)}" for mark in marks.values())
    return "-".join([_tag(shown), *places])


def _read_marks(shown: Job | Workup) -> dict[str, Mark]:
    jobs = shown.jobs if isinstance(shown, Workup) else [shown]
    if not (last := request.headers.get(_RESUME_HEADER)):
        return {job.id: Mark() for job in jobs}
    tag, *places = last.split("-")
    found = [match for place in places if (match := _MARK.fullmatch(place))]
    # A hold has since taken the stages behind it out of the work-up.
    if isinstance(shown, Workup) and jobs[-1].held:
        places, found = places[: len(jobs)], found[: len(jobs)]
    if tag != _tag(shown) or not len(jobs) == len(places) == len(found):
        message = f"{_RESUME_HEADER} is not the id of an event of this stream. Leave it out to start afresh."
        raise WorkupError("invalid_request", message)
    return {
        job.id: Mark(int(match[1]), int(match[2]), _STATUSES[int(match[3])])
        for job, match in zip(jobs, found, strict=True)
    }


def _tag(shown: Job | Workup) -> str:
    """So that an id from another stream is refused, and not taken for a place in this one."""
    return shown.id[:8]
