"""Work-ups: a case through the chain of stages."""

from flask import Response

from workup.jobs import Page, Workup
from workup.requests import ResumeRequest, WorkupRequest
from workup.store import endings, reading
from workup.store.creation import NewJob, NewWorkup
from workup_api import chaining, lookup, replays, submission
from workup_api.access import caller
from workup_api.routes.queries import Listing, Wait
from workup_api.routing import Router, as_json
from workup_api.service import service

router = Router("Work-ups")
_ACCEPTS = {"status": 202, "returns": Workup, "headers": (submission.IDEMPOTENCY_HEADER,)}


def _accept(jobs: list[NewJob], workup: NewWorkup) -> Response:
    made = submission.submit(jobs, workup).id
    return as_json(lookup.workup(made), 202, {"Location": f"/v1/workups/{made}"})


@router.route("POST", "/v1/workups", **_ACCEPTS)
def submit_workup(body: WorkupRequest) -> Response:
    """Submit a case, to go through the chain or a part of it. A stage that fails cancels those behind it."""
    return _accept(*chaining.begin(body))


@router.route("GET", "/v1/workups")
def list_workups(query: Listing) -> Page[Workup]:
    """List work-ups, newest first."""
    return reading.list_workups(service().db, caller().scope, **query.model_dump())


@router.route("GET", "/v1/workups/<workup_id>")
def get_workup(workup_id: str, query: Wait) -> Workup:
    """Read a work-up. With `wait`, the answer comes when it ends, or after that many seconds."""
    return service().waiting_room.poll(lambda: lookup.workup(workup_id), query.seconds)


@router.route("POST", "/v1/workups/<workup_id>/cancel")
def cancel_workup(workup_id: str) -> Workup:
    """Cancel the stages that have not ended. Earlier results stay."""
    for job in lookup.workup(workup_id).jobs:
        endings.end(service().db, job.id, endings.cancelled())
    return lookup.workup(workup_id)


@router.route("POST", "/v1/workups/<workup_id>/resume", **_ACCEPTS)
def resume_workup(workup_id: str, body: ResumeRequest) -> Response:
    """Go on from the stage that failed, or the next one, as a new work-up that shares the earlier results."""
    return _accept(*chaining.resume(lookup.workup(workup_id), body))


@router.route("POST", "/v1/workups/<workup_id>/replay", **_ACCEPTS)
def replay_workup(workup_id: str) -> Response:
    """Run each stage again on its original input, as a new work-up. Each job's `replay` has its verdict."""
    return _accept(replays.from_store(lookup.workup(workup_id).jobs), NewWorkup(replay_of=workup_id))


@router.route("DELETE", "/v1/workups/<workup_id>")
def erase_workup(workup_id: str) -> Workup:
    """Erase the text of a work-up's jobs, and of the jobs made from them. Receipts stay."""
    endings.erase(service().db, [job.id for job in lookup.workup(workup_id).jobs], caller().name)
    return lookup.workup(workup_id)
