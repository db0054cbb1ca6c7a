"""Work-ups: a case through the chain of stages."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Literal

from flask import Response
from pydantic import AfterValidator, Field

from workup.errors import WorkupError
from workup.types import (
    DeliveryState,
    Message,
    Page,
    ReplayRequest,
    RerunRequest,
    ResumeRequest,
    Transcript,
    TurnRequest,
    Workup,
    WorkupRequest,
    WorkupStatus,
    media_in,
)
from workup.workflows import records, views
from workup_api.auth import caller
from workup_api.http import Listing, Router, Wait
from workup_api.services import lookup, service, submit, workups
from workup_api.services.erase import erase

router = Router("Work-ups")

_NAME = r"^[\w.@~-]{1,64}$"
# A time with no offset, or a date, is taken as UTC.
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class WorkupListing(Listing):
    id: lookup.IdPrefix = None
    status: WorkupStatus | None = None
    owner: str | None = Field(None, pattern=_NAME, description="Only those of this key's name, or person's identity.")
    review: Literal["needed", "signed"] | None = Field(
        None, description="Only those that wait for a reviewer, oldest first, or those that are wholly signed."
    )
    signed_by: str | None = Field(None, pattern=_NAME, description="Only those that this person has ever signed.")
    delivery: DeliveryState | None = Field(None, description="Only those whose note's delivery is in this state.")
    since: Time | None = Field(None, description="Only those submitted at this time or later.")
    until: Time | None = Field(None, description="Only those submitted before this time.")


def _accept(change: Callable[[], str]) -> Workup:
    return lookup.workup(submit.once(change))


@router.route("POST", "/v1/workups", creates="/v1/workups", media_in=lambda body: media_in(body.case))
def submit_workup(body: WorkupRequest) -> Workup:
    """Submit a case, to go through the chain or a part of it. A stage that fails stops it."""
    return _accept(lambda: workups.begin(body))


@router.route("GET", "/v1/workups")
def list_workups(query: WorkupListing) -> Page[Workup]:
    """List work-ups, newest first. A reviewer gets everyone's."""
    owner = query.owner if caller().reviewer else caller().name
    if query.owner not in (None, owner):
        raise WorkupError("forbidden", "Another owner's work-ups need a reviewer's key, or an admin's.")
    with service().db.read() as tx:
        page = views.page(tx, owner=owner, **query.model_dump(exclude={"owner"}))
    lookup.note_workups_shown(page.items)
    return page


@router.route("GET", "/v1/workups/<workup_id>")
def get_workup(workup_id: str, query: Wait) -> Workup:
    """Read a work-up. With `wait`, the answer comes when it ends or needs a person, or after that many seconds."""
    return service().waiters.poll(lambda: lookup.workup(workup_id), query.seconds)


@router.route("GET", "/v1/workups/<workup_id>/request", returns=WorkupRequest)
def get_workup_request(workup_id: str) -> Response:
    """Read a work-up's case, inputs and options as they were sent. Fields at their defaults are left out."""
    asked = workups.request_of(workup := lookup.workup_record(workup_id))
    lookup.note_read(workup.steps)
    return Response(asked.model_dump_json(exclude_defaults=True), mimetype="application/json")


@router.route("GET", "/v1/workups/<workup_id>/transcript")
def get_workup_transcript(workup_id: str) -> Transcript:
    """Read a work-up's case with its interview so far. A message named `model` is one of the model's questions."""
    workup = lookup.workup_record(workup_id)
    with service().db.read() as tx:
        case = views.transcript(tx, workup)
    lookup.note_read(workup.steps)
    return Transcript(messages=[Message(role="user", content=case)] if isinstance(case, str) else case)


@router.route("POST", "/v1/workups/<workup_id>/turns", creates="/v1/workups")
def take_turn(workup_id: str, body: TurnRequest) -> Workup:
    """Answer the question that a work-up waits with, or end its interview. An answer that is sent twice counts once."""
    return _accept(lambda: workups.take_turn(workup_id, body))


@router.route("POST", "/v1/workups/<workup_id>/cancel")
def cancel_workup(workup_id: str) -> Workup:
    """Stop it while it runs, or withdraw it while it waits for a person. Its results stay, and it can be resumed."""
    workups.cancel(workup_id)
    return lookup.workup(workup_id)


@router.route("POST", "/v1/workups/<workup_id>/resume", creates="/v1/workups")
def resume_workup(workup_id: str, body: ResumeRequest) -> Workup:
    """Go on from the stage that failed, or from the next one. The work-up keeps its id and its earlier results."""
    return _accept(lambda: workups.resume(workup_id, body))


@router.route("POST", "/v1/workups/<workup_id>/rerun", creates="/v1/workups")
def rerun_workup(workup_id: str, body: RerunRequest) -> Workup:
    """Run its case again from the start, on the default release or a named one. Erasing it erases the new one too."""
    return _accept(lambda: workups.rerun(workup_id, body))


@router.route("POST", "/v1/workups/<workup_id>/replay", creates="/v1/workups")
def replay_workup(workup_id: str, body: ReplayRequest) -> Workup:
    """Run each stage again on its original input, as a new work-up. Each job's `replay` has its verdict."""
    return _accept(lambda: workups.replay_of(workup_id, body.release))


@router.route("DELETE", "/v1/workups/<workup_id>")
def erase_workup(workup_id: str) -> Workup:
    """Erase the text of a work-up, with its earlier revisions, and of all that was made from them."""
    workup_id = lookup.workup_record(workup_id).id
    with service().db.read() as tx:
        job_ids = records.all_jobs(tx, workup_id)
    erased = erase(job_ids)
    return lookup.workup(workup_id).model_copy(update=erased.model_dump(include={"remains", "trained_releases"}))
