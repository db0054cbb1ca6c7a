"""Work-ups, which take one case through a stage chain."""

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
from workup_api.http import ListQuery, Router, WaitQuery
from workup_api.services import lookup, service, submit, workups
from workup_api.services.erase import erase

router = Router("Work-ups")

_NAME = r"^[\w.@~-]{1,64}$"
# A time with no offset, or a date, is taken as UTC.
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class WorkupListQuery(ListQuery):
    id: lookup.IdPrefix = None
    status: WorkupStatus | None = Field(None, description="Only those with this status.")
    owner: str | None = Field(
        None, pattern=_NAME, description="Only those submitted by this key name or person's identity."
    )
    review: Literal["needed", "signed"] | None = Field(
        None, description="Only those that wait for a reviewer, oldest first, or those that are wholly signed."
    )
    signed_by: str | None = Field(None, pattern=_NAME, description="Only those that this person has ever signed.")
    delivery: DeliveryState | None = Field(None, description="Only those whose note's delivery is in this state.")
    since: Time | None = Field(None, description="Only those submitted at this time or later.")
    until: Time | None = Field(None, description="Only those submitted before this time.")


def _accept(change: Callable[[], str]) -> Workup:
    return lookup.workup(submit.idempotently(change))


@router.route("POST", "/v1/workups", creates="/v1/workups", media_in=lambda body: media_in(body.case))
def submit_workup(body: WorkupRequest) -> Workup:
    """Submit a work-up, which runs a case through a chain of stages.

    Each stage runs as a job, and a stage that fails stops the work-up. Status 202 means that it is stored. Get its
    outputs from `GET /v1/workups/{workup_id}?wait=60`, or stream its events.
    """
    return _accept(lambda: workups.begin(body))


@router.route("GET", "/v1/workups")
def list_workups(query: WorkupListQuery) -> Page[Workup]:
    """List work-ups, newest first.

    Reviewers and admins see everyone's work-ups, and other callers see their own. `review=needed` gives the review
    queue.
    """
    owner = query.owner if caller().reviewer else caller().name
    if query.owner not in (None, owner):
        raise WorkupError("forbidden", "Another owner's work-ups need a reviewer's key, or an admin's.")
    with service().db.read() as tx:
        page = views.page(tx, owner=owner, **query.model_dump(exclude={"owner"}))
    lookup.log_workups_shown(page.items)
    return page


@router.route("GET", "/v1/workups/<workup_id>")
def get_workup(workup_id: str, query: WaitQuery) -> Workup:
    """Get a work-up, with each stage's output in `jobs`.

    With `wait`, the response comes when the work-up ends or needs a person, or after that many seconds.

    If `status` is `needs_review`, a reviewer must sign or reject it. If it is `needs_input`, `waiting_for` says what is
    needed: with a `turn`, send the patient's answer to `/turns`, and otherwise send that stage's `inputs` to `/resume`.
    """
    return service().waiters.poll(lambda: lookup.workup(workup_id), query.seconds)


@router.route("GET", "/v1/workups/<workup_id>/request", returns=WorkupRequest)
def get_workup_request(workup_id: str) -> Response:
    """Get a work-up's case, inputs and options as they were sent.

    Fields that have their default values are left out.
    """
    asked = workups.request_of(workup := lookup.workup_record(workup_id))
    lookup.log_read(workup.steps)
    return Response(asked.model_dump_json(exclude_defaults=True), mimetype="application/json")


@router.route("GET", "/v1/workups/<workup_id>/transcript")
def get_workup_transcript(workup_id: str) -> Transcript:
    """Get a work-up's case and its interview so far, as messages.

    A message whose `name` is `model` is one of the model's questions.
    """
    workup = lookup.workup_record(workup_id)
    with service().db.read() as tx:
        case = views.transcript(tx, workup)
    lookup.log_read(workup.steps)
    return Transcript(messages=[Message(role="user", content=case)] if isinstance(case, str) else case)


@router.route("POST", "/v1/workups/<workup_id>/turns", creates="/v1/workups")
def take_turn(workup_id: str, body: TurnRequest) -> Workup:
    """Answer a work-up's interview question, or end the interview.

    Give the `turn` from `waiting_for`, and the patient's answer as `text`. Set `done` to end the interview. An answer
    that is sent twice counts once.
    """
    return _accept(lambda: workups.take_turn(workup_id, body))


@router.route("POST", "/v1/workups/<workup_id>/cancel")
def cancel_workup(workup_id: str) -> Workup:
    """Cancel a work-up that is running, or withdraw one that is waiting for a person.

    Its results so far are kept, and it can be resumed.
    """
    workups.cancel(workup_id)
    return lookup.workup(workup_id)


@router.route("POST", "/v1/workups/<workup_id>/resume", creates="/v1/workups")
def resume_workup(workup_id: str, body: ResumeRequest) -> Workup:
    """Resume a work-up from the stage that failed, or from the next stage.

    Also use this to send the `inputs` that a work-up is waiting for. The work-up keeps its id, its earlier results, and
    any options that you do not change.
    """
    return _accept(lambda: workups.resume(workup_id, body))


@router.route("POST", "/v1/workups/<workup_id>/rerun", creates="/v1/workups")
def rerun_workup(workup_id: str, body: RerunRequest) -> Workup:
    """Run a work-up's case again from the start, as a new work-up.

    It runs on the default release unless you name another. An interview is not repeated: its transcript becomes the
    case. Erasing the original also erases the new work-up.
    """
    return _accept(lambda: workups.rerun(workup_id, body))


@router.route("POST", "/v1/workups/<workup_id>/replay", creates="/v1/workups")
def replay_workup(workup_id: str, body: ReplayRequest) -> Workup:
    """Replay a work-up, to check that it gives the same outputs.

    This makes a new work-up that runs each stage on its original input. Each job's `replay` field says whether its
    output is identical, and what differs.
    """
    return _accept(lambda: workups.replay_of(workup_id, body.release))


@router.route("DELETE", "/v1/workups/<workup_id>")
def erase_workup(workup_id: str) -> Workup:
    """Permanently erase a work-up's text, its earlier revisions, and everything made from them.

    Jobs that have not ended are cancelled. The ledger records the erasure. `remains` lists any copies that Workup could
    not erase.
    """
    workup_id = lookup.workup_record(workup_id).id
    with service().db.read() as tx:
        job_ids = records.all_jobs(tx, workup_id)
    erased = erase(job_ids)
    return lookup.workup(workup_id).model_copy(update=erased.model_dump(include={"remains", "trained_releases"}))
