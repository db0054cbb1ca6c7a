"""Finds what the caller may see. Another owner's job is no more there than one that never was."""

from workup.errors import WorkupError
from workup.store import queries
from workup.types import Job, Workup
from workup_api.auth import caller
from workup_api.services.state import service


def job(job_id: str) -> Job:
    found = queries.job(service().db, job_id)
    if found is None or not caller().sees(found.owner):
        raise WorkupError("not_found", "There is no job with this id.")
    return found


def workup(workup_id: str) -> Workup:
    found = queries.workup(service().db, workup_id)
    if found is None or not caller().sees(found.owner):
        raise WorkupError("not_found", "There is no work-up with this id.")
    return found


def group(name: str) -> list[str]:
    """Its jobs' ids, oldest first."""
    found = queries.group_jobs(service().db, caller().scope, name)
    if not found:
        whose = f" of the owner {caller().scope}" if caller().scope else ""
        raise WorkupError("not_found", f"No job{whose} is in this group.")
    return found
