"""A job's or a work-up's states and text as they come. An event's id holds all that is needed to go on from it."""

import re
from math import inf
from typing import get_args

from flask import Response, request

from workup.errors import WorkupError
from workup.types import Status, limits
from workup_api.http import Router, sse
from workup_api.services import lookup, service
from workup_api.services.watch import TAG_LENGTH, Change, Mark, all_told, follow_jobs, follow_workup

router = Router("Events")

_RESUME_HEADER = "Last-Event-ID"
_STREAMS = {"media": sse.MEDIA, "headers": (_RESUME_HEADER,)}
_STATUSES = [None, *get_args(Status)]
_MARK = re.compile(rf"([0-9a-f]{{0,8}})\.([0-9]{{1,9}})\.([0-9a-f]{{0,12}})\.([0-{len(_STATUSES) - 1}])")


@router.route("GET", "/v1/jobs/<job_id>/events", **_STREAMS)
def stream_job(job_id: str) -> Response:
    """Follow a job. The events are `state`, `reasoning`, `text`, `reset` (discard those two so far) and, last, `end`.

    If the stream closes before `end`, ask again with the last event's id as `Last-Event-ID`.
    """
    return sse.respond(_job_events(job_id))


@router.route("GET", "/v1/workups/<workup_id>/events", **_STREAMS)
def stream_workup(workup_id: str) -> Response:
    """Follow a work-up. It has the events of each of its jobs, and one `end`, which holds the whole work-up.

    It also ends when a person is needed. Afterwards, the last event's id goes on from there.
    """
    return sse.respond(_workup_events(workup_id))


def _job_events(job_id: str) -> sse.Frames:
    job_id = lookup.job_record(job_id).id
    marks = _read_marks(job_id, most=1) or [Mark()]
    with service().waiters.place():
        yield from (_frame(change, job_id, marks) for change in follow_jobs([job_id], marks, inf))
        if all_told(marks):
            yield sse.frame(lookup.job(job_id).model_dump(mode="json"), "end", _event_id(job_id, marks))


def _workup_events(workup_id: str) -> sse.Frames:
    workup_id = lookup.workup_record(workup_id).id
    marks = _read_marks(workup_id, most=limits.STEPS)
    with service().waiters.place():
        while True:
            yield from (_frame(change, workup_id, marks) for change in follow_workup(workup_id, marks, inf))
            if not all_told(marks):
                return
            # Someone may have set it running again in between.
            workup = lookup.workup(workup_id)
            if workup.ended and [job.id[:TAG_LENGTH] for job in workup.jobs] == [
                each.tag for each in marks[: len(workup.jobs)]
            ]:
                yield sse.frame(workup.model_dump(mode="json"), "end", _event_id(workup_id, marks))
                return


def _frame(change: Change | None, its_id: str, marks: list[Mark]) -> str:
    return sse.frame(_data(change), change.kind, _event_id(its_id, marks)) if change else ""


def _data(change: Change) -> dict[str, object]:
    if change.kind == "state":
        return change.job.model_dump(mode="json")
    whose = {"job_id": change.job.id, "stage": change.job.stage}
    return {**whose} if change.kind == "reset" else {**whose, "text": change.text}


def _event_id(its_id: str, marks: list[Mark]) -> str:
    """It begins with a tag, so that an id from another stream is refused, and not taken for a place in this one."""
    places = (f"{mark.tag}.{mark.characters}.{mark.digest}.{_STATUSES.index(mark.status)}" for mark in marks)
    return "-".join([its_id[:TAG_LENGTH], *places])


def _read_marks(its_id: str, most: int) -> list[Mark]:
    if not (last := request.headers.get(_RESUME_HEADER)):
        return []
    tag, *places = last.split("-")
    found = [match for place in places if (match := _MARK.fullmatch(place))]
    if tag != its_id[:TAG_LENGTH] or not 0 < len(found) == len(places) <= most:
        message = f"{_RESUME_HEADER} is not the id of an event of this stream. Leave it out to start afresh."
        raise WorkupError("invalid_request", message)
    return [Mark(match[1], int(match[2]), match[3], _STATUSES[int(match[4])]) for match in found]
