"""Finds the jobs and work-ups that the caller may see, and logs each read of their text.

Another owner's job gives the same error as a job that does not exist.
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
    Field(description="Only those whose id begins with this. Give at least 4 characters."),
]


def job(job_id: str) -> Job:
    with service().db.read() as tx:
        found = _require_visible(queries.job(tx, job_id), "job")
    log_jobs_shown([found])
    return found


def workup(workup_id: str) -> Workup:
    with service().db.read() as tx:
        found = _require_visible(views.workup(tx, workup_id), "work-up")
    log_workups_shown([found])
    return found


def job_record(job_id: str) -> JobRecord:
    """The record holds no text, so this is not logged as a read."""
    with service().db.read() as tx:
        return _require_visible(records.get(tx, job_id), "job")


def workup_record(workup_id: str) -> WorkupRecord:
    with service().db.read() as tx:
        return _require_visible(workup_records.get(tx, workup_id), "work-up")


def group_job_ids(name: str) -> list[str]:
    """The ids of the group's jobs, oldest first."""
    with service().db.read() as tx:
        found = lists.group_job_ids(tx, caller().owner_filter, name)
    if not found:
        whose = f" of the owner {caller().owner_filter}" if caller().owner_filter else ""
        raise WorkupError("not_found", f"No job{whose} is in this group.")
    return found


def log_jobs_shown(jobs: list[Job]) -> None:
    log_read([job for job in jobs if _shows_text(job)])


def log_workups_shown(workups: list[Workup]) -> None:
    """The reasons in a history count as text. So does the patient, except in the response to the submission."""
    ids = [job.id for each in workups for job in each.jobs if _shows_text(job)]
    if request.endpoint != "POST /v1/workups":
        ids += [each.jobs[0].id for each in workups if each.patient and each.jobs[0].id not in ids]
    _log_read_of_ids(
        ids + [event.job_id or event.jobs[0] for each in workups for event in each.history if event.reason]
    )


def log_read(jobs: Sequence[Job | JobRecord], download: bool = False) -> None:
    """Every route that returns a job's text must call this. A `download` is a file to keep, such as evidence."""
    _log_read_of_ids([job.id for job in jobs if job.text_state == "kept"], download)


def _shows_text(job: Job) -> bool:
    """An error counts, because it may quote an output. Metadata that a submission's response repeats does not."""
    shows_metadata = job.metadata and not ((route := current_route()) and route.creates)
    return bool(job.result or job.status == "failed" or job.item is not None or shows_metadata)


def _log_read_of_ids(job_ids: list[str], download: bool = False) -> None:
    # Whatever a route's `access` says, an auditor gets no text.
    caller().require("user")
    service().access_log.record_read(caller().name, str(request.endpoint), job_ids, download)


def _require_visible(found: Owned | None, noun: str) -> Owned:
    if found and caller().can_see(found.owner):
        return found
    in_workup = found.workup_id if isinstance(found, Job) else found.workup if isinstance(found, JobRecord) else found
    if not (found and in_workup and caller().reviewer):
        raise WorkupError("not_found", f"There is no {noun} with this id.")
    if (route := current_route()) and route.method != "GET" and route.access != "reviewer":
        raise WorkupError("forbidden", "A reviewer may only read, amend, sign and reject another owner's work-up.")
    return found
