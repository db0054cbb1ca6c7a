"""Finds what the caller may see, and puts each read of text on record.

Another owner's job is no more there than one that never was.
"""

from typing import Annotated, TypeVar

from flask import request
from pydantic import Field, StringConstraints

from workup.errors import WorkupError
from workup.store import JobRecord, WorkupRecord, lists, queries
from workup.types import Job, Workup
from workup_api.auth import caller
from workup_api.http import current_route
from workup_api.services.state import service

Owned = TypeVar("Owned", Job, Workup, JobRecord, WorkupRecord)
IdPrefix = Annotated[
    Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F-]{4,36}$", to_lower=True)] | None,
    Field(description="Only those whose id begins with this, of at least 4 characters."),
]


def job(job_id: str) -> Job:
    found = _seen(queries.job(service().db, job_id), "job")
    note_shown([found])
    return found


def workup(workup_id: str) -> Workup:
    found = _seen(queries.workup(service().db, workup_id), "work-up")
    note_shown(found.jobs)
    return found


def job_record(job_id: str) -> JobRecord:
    """It has no text."""
    return _seen(queries.record(service().db, job_id), "job")


def workup_record(workup_id: str) -> WorkupRecord:
    return _seen(queries.workup_record(service().db, workup_id), "work-up")


def group(name: str) -> list[str]:
    """Its jobs' ids, oldest first."""
    found = lists.group_jobs(service().db, caller().scope, name)
    if not found:
        whose = f" of the owner {caller().scope}" if caller().scope else ""
        raise WorkupError("not_found", f"No job{whose} is in this group.")
    return found


def note_shown(jobs: list[Job]) -> None:
    """Of those that show text. The metadata that a submission's answer repeats is no read."""
    repeats = (route := current_route()) and route.creates
    note_read([job for job in jobs if job.result or (job.metadata and not repeats)])


def note_read(jobs: list[Job]) -> None:
    """For a route that hands over any of their text."""
    service().reads.note(caller().name, str(request.endpoint), [job.id for job in jobs if job.text_state == "kept"])


def _seen(found: Owned | None, noun: str) -> Owned:
    if found and caller().sees(found.owner):
        return found
    in_workup = found.workup_id if isinstance(found, Job) else found.workup if isinstance(found, JobRecord) else found
    if not (found and in_workup and caller().reviewer):
        raise WorkupError("not_found", f"There is no {noun} with this id.")
    if (route := current_route()) and route.method != "GET" and route.access != "reviewer":
        raise WorkupError("forbidden", "A reviewer may read, amend and sign another's work-up, and nothing else.")
    return found
