"""Work-ups: a case through the chain of stages."""

from typing import Literal

from flask import Response
from pydantic import Field

from workup.errors import WorkupError
from workup.store import NewJob, NewWorkup, endings, lists
from workup.types import Page, ReplayRequest, RerunRequest, ResumeRequest, Workup, WorkupRequest, media_in
from workup_api.auth import caller
from workup_api.http import Listing, Router, Wait
from workup_api.services import lookup, replay, service, submit, workups
from workup_api.services.erase import erase

router = Router("Work-ups")


class WorkupListing(Listing):
    id: lookup.IdPrefix = None
    owner: str | None = Field(None, pattern=r"^[\w.@-]{1,64}$", description="Only those of the keys with this name.")
    review: Literal["needed"] | None = Field(None, description="Only those that wait for a reviewer, oldest first.")


def _accept(jobs: list[NewJob], workup: NewWorkup) -> Workup:
    return lookup.workup(submit.submit(jobs, workup).id)


@router.route("POST", "/v1/workups", creates="/v1/workups", media_in=lambda body: media_in(body.case))
def submit_workup(body: WorkupRequest) -> Workup:
    """Submit a case, to go through the chain or a part of it. A stage that fails cancels those behind it."""
    return _accept(*workups.begin(body))


@router.route("GET", "/v1/workups")
def list_workups(query: WorkupListing) -> Page[Workup]:
    """List work-ups, newest first. A reviewer gets everyone's."""
    owner = query.owner if caller().reviewer else caller().name
    if query.owner not in (None, owner):
        raise WorkupError("forbidden", "Another owner's work-ups need a reviewer's key, or an admin's.")
    page = lists.workups(service().db, owner, **query.model_dump(exclude={"owner"}))
    lookup.note_shown([job for workup in page.items for job in workup.jobs])
    return page


@router.route("GET", "/v1/workups/<workup_id>")
def get_workup(workup_id: str, query: Wait) -> Workup:
    """Read a work-up. With `wait`, the answer comes when it ends, or after that many seconds."""
    return service().waiters.poll(lambda: lookup.workup(workup_id), query.seconds)


@router.route("GET", "/v1/workups/<workup_id>/request", returns=WorkupRequest)
def get_workup_request(workup_id: str) -> Response:
    """Read a work-up's case, inputs and options as they were sent. Fields at their defaults are left out."""
    asked = workups.request_of(workup := lookup.workup(workup_id))
    lookup.note_read(workup.jobs)
    return Response(asked.model_dump_json(exclude_defaults=True), mimetype="application/json")


@router.route("POST", "/v1/workups/<workup_id>/cancel")
def cancel_workup(workup_id: str) -> Workup:
    """Cancel the stages that have not ended. Earlier results stay."""
    for job_id in lookup.workup_record(workup_id).jobs:
        endings.end(service().db, job_id, endings.cancelled())
    return lookup.workup(workup_id)


@router.route("POST", "/v1/workups/<workup_id>/resume", creates="/v1/workups")
def resume_workup(workup_id: str, body: ResumeRequest) -> Workup:
    """Go on from the stage that failed, or the next one, as a new work-up that shares the earlier results."""
    return _accept(*workups.resume(lookup.workup(workup_id), body))


@router.route("POST", "/v1/workups/<workup_id>/rerun", creates="/v1/workups")
def rerun_workup(workup_id: str, body: RerunRequest) -> Workup:
    """Run its case again from the start, on the default release or a named one. Erasing it erases the new one too."""
    return _accept(*workups.rerun(lookup.workup(workup_id), body))


@router.route("POST", "/v1/workups/<workup_id>/replay", creates="/v1/workups")
def replay_workup(workup_id: str, body: ReplayRequest) -> Workup:
    """Run each stage again on its original input, as a new work-up. Each job's `replay` has its verdict."""
    original = lookup.workup(workup_id)
    return _accept(replay.from_store(original.jobs, body.release), NewWorkup(replay_of=workup_id, chain=original.chain))


@router.route("DELETE", "/v1/workups/<workup_id>")
def erase_workup(workup_id: str) -> Workup:
    """Erase the text of a work-up, of those that it resumes, and of all that was made from them. Receipts stay."""
    erased = erase(lookup.workup_record(workup_id).jobs)
    return lookup.workup(workup_id).model_copy(update={"remains": erased.remains})
