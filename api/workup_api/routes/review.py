"""Review: amend, sign, reject, search a list for a code, and learn from what reviewers did."""

from pydantic import Field

from workup.types import (
    AmendRequest,
    Example,
    ListMatches,
    ListSearch,
    Page,
    RejectRequest,
    ReviewCounts,
    SignRequest,
    Workup,
    limits,
)
from workup.types.drift import Drift
from workup.workflows import drift
from workup.workflows.review import counts
from workup_api.http import Paging, Router, validation
from workup_api.http.parameters import Query
from workup_api.services import dataset, lookup, review, service, submit

router = Router("Review")


class Weeks(Query):
    weeks: int = Field(12, ge=1, le=limits.DRIFT_WEEKS, description="This week and those before it.")


class DatasetPaging(Paging):
    stage: str | None = Field(None, max_length=64)
    include_unsigned: bool = Field(False, description="Also give the amendments that nobody has signed.")


@router.route("POST", "/v1/workups/<workup_id>/amend", access="reviewer", creates="/v1/workups")
def amend_workup(workup_id: str, body: AmendRequest) -> Workup:
    """Correct a stage's output. The model's stays in the history, and the later stages run again."""
    return lookup.workup(submit.once(lambda: review.amend(workup_id, body)))


@router.route("POST", "/v1/workups/<workup_id>/sign", access="reviewer")
def sign_workup(workup_id: str, body: SignRequest) -> Workup:
    """Sign the outputs that you have read, or co-sign them. Any stages that waited for a signature then run."""
    review.sign(workup_id, body)
    return lookup.workup(workup_id)


@router.route("POST", "/v1/workups/<workup_id>/reject", access="reviewer")
def reject_workup(workup_id: str, body: RejectRequest) -> Workup:
    """Reject a work-up for good, before or after a signature. It leaves the reviewers' queue and the dataset."""
    review.reject(workup_id, body)
    return lookup.workup(workup_id)


@router.route("GET", "/v1/reviews", access="reviewer")
def count_reviews() -> ReviewCounts:
    """For each release and stage, how many of the model's outputs were reviewed, and how many were changed."""
    with service().db.read() as tx:
        return ReviewCounts(items=counts(tx))


@router.route("GET", "/v1/reviews/drift", access="reviewer")
def report_drift(query: Weeks) -> Drift:
    """How often reviewers corrected and rejected the model's outputs, by week, release, stage and field."""
    with service().db.read() as tx:
        return drift.report(tx, query.weeks)


@router.route("GET", "/v1/dataset", access="reviewer")
def export_dataset(query: DatasetPaging) -> Page[Example]:
    """Each signed stage's prompt and output, oldest first, unless it was replaced, rejected or erased."""
    return dataset.page(**query.model_dump())


@router.route("POST", "/v1/lists/search")
def search_list(body: ListSearch) -> ListMatches:
    """Find entries of a code list. The words are in the body, since they may tell of a patient."""
    pins = service().pins
    known = pins.lineup(pins.catalog().find(body.release).pin if body.release else pins.named()).lists
    if body.name not in known:
        validation.refuse("name", because=f"there is no such list: choose from {', '.join(known) or 'none'}")
    words = body.words.casefold().split()
    found = [entry for entry in known[body.name] if all(map(entry.casefold().__contains__, words))]
    return ListMatches(entries=found[: limits.LIST_MATCHES], total=len(found))
