"""Finds what the caller may see, and logs each read of text.

Another owner's job is no more there than one that never was.
"""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from flask import request
from pydantic import Field, StringConstraints

from workup.errors import WorkupError
from workup.jobs import JobRecord, lists, queries, records
from workup.types import Job, Workup
from workup.workflows import WorkupRecord, views
from workup.workflows import records as workup_records
from workup_api.auth import caller
from workup_api.http import current_route
from workup_api.services.state import service

Owned = TypeVar("Owned", Job, Workup, JobRecord, WorkupRecord)
IdPrefix = Annotated[
    Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F-]{4,36}$", to_lower=True)] | None,
    Field(description="Only those whose id begins with this, of at least 4 characters."),
]


def job(job_id: str) -> Job:
    with service().db.read() as tx:
        found = _seen(queries.job(tx, job_id), "job")
    note_shown([found])
    return found


def workup(workup_id: str) -> Workup:
    with service().db.read() as tx:
        found = _seen(views.workup(tx, workup_id), "work-up")
    note_workups_shown([found])
    return found


def job_record(job_id: str) -> JobRecord:
    """It has no text."""
    with service().db.read() as tx:
        return _seen(records.get(tx, job_id), "job")


def workup_record(workup_id: str) -> WorkupRecord:
    with service().db.read() as tx:
        return _seen(workup_records.get(tx, workup_id), "work-up")


def group(name: str) -> list[str]:
    """Its jobs' ids, oldest first."""
    with service().db.read() as tx:
        found = lists.group_jobs(tx, caller().scope, name)
    if not found:
        whose = f" of the owner {caller().scope}" if caller().scope else ""
        raise WorkupError("not_found", f"No job{whose} is in this group.")
    return found


def note_shown(jobs: list[Job]) -> None:
    note_read([job for job in jobs if _shows_text(job)])


def note_workups_shown(workups: list[Workup]) -> None:
    """The reasons in a history are text too, and so is the patient, except in a submission's own answer."""
    ids = [job.id for each in workups for job in each.jobs if _shows_text(job)]
    if request.endpoint != "POST /v1/workups":
        ids += [each.jobs[0].id for each in workups if each.patient and each.jobs[0].id not in ids]
    _note(ids + [event.job_id or event.jobs[0] for each in workups for event in each.history if event.reason])


def note_read(jobs: Sequence[Job | JobRecord], download: bool = False) -> None:
    """For a route that hands over any of their text. A `download` is a file to keep, such as evidence."""
    _note([job.id for job in jobs if job.text_state == "kept"], download)


def _shows_text(job: Job) -> bool:
    """An error may quote an output. The metadata that a submission's answer repeats is no read."""
    shows_metadata = job.metadata and not ((route := current_route()) and route.creates)
    return bool(job.result or job.status == "failed" or job.item is not None or shows_metadata)


def _note(job_ids: list[str], download: bool = False) -> None:
    # Whatever a route's `access` says, an auditor gets no text.
    caller().require("user")
    service().access_log.note_read(caller().name, str(request.endpoint), job_ids, download)


def _seen(found: Owned | None, noun: str) -> Owned:
    if found and caller().sees(found.owner):
        return found
    in_workup = found.workup_id if isinstance(found, Job) else found.workup if isinstance(found, JobRecord) else found
    if not (found and in_workup and caller().reviewer):
        raise WorkupError("not_found", f"There is no {noun} with this id.")
    if (route := current_route()) and route.method != "GET" and route.access != "reviewer":
        raise WorkupError(
            "forbidden", "A reviewer may read, amend, sign and reject another's work-up, and nothing else."
        )
    return found
