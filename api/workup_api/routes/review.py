"""Review: amend, sign and reject work-ups, search code lists, and report on what reviewers changed."""

from pydantic import Field

from workup.types import (
    AmendRequest,
    ListMatches,
    ListSearch,
    Page,
    RejectRequest,
    ReviewCounts,
    SignRequest,
    TrainingExample,
    Workup,
    limits,
)
from workup.types.drift import Drift
from workup.workflows import drift
from workup.workflows.review import counts
from workup_api.http import PageQuery, Router, validation
from workup_api.http.parameters import Query
from workup_api.services import dataset, lookup, review, service, submit

router = Router("Review")


class DriftQuery(Query):
    weeks: int = Field(12, ge=1, le=limits.DRIFT_WEEKS, description="How many weeks to report, including this one.")


class DatasetQuery(PageQuery):
    stage: str | None = Field(None, max_length=64, description="Only the examples of this stage.")
    include_unsigned: bool = Field(False, description="Also include amendments that nobody has signed.")


@router.route("POST", "/v1/workups/<workup_id>/amend", access="reviewer", creates="/v1/workups")
def amend_workup(workup_id: str, body: AmendRequest) -> Workup:
    """Amend a stage's output.

    Give the `stage`, and the new output as `text` or `json`. It must match the stage's schema. If this stage or a later
    one was already amended, also give `seen`, as for signing. The model's output stays in the history, and the later
    stages run again. An amendment is not a signature, so sign the work-up afterwards. If someone else changed the work-
    up first, the error is `stale`.
    """
    return lookup.workup(submit.idempotently(lambda: review.amend(workup_id, body)))


@router.route("POST", "/v1/workups/<workup_id>/sign", access="reviewer")
def sign_workup(workup_id: str, body: SignRequest) -> Workup:
    """Sign a work-up's outputs, or co-sign them.

    `seen` lists the `receipt.output_sha256` of each job that you read, in order. If the outputs have changed since, the
    error is `stale`. Stages that were waiting for the signature then run.
    """
    review.sign(workup_id, body)
    return lookup.workup(workup_id)


@router.route("POST", "/v1/workups/<workup_id>/reject", access="reviewer")
def reject_workup(workup_id: str, body: RejectRequest) -> Workup:
    """Reject a work-up permanently, before or after it is signed.

    It leaves the review queue and the dataset, and can no longer be amended, signed or resumed. The submitter sees the
    `reason`.
    """
    review.reject(workup_id, body)
    return lookup.workup(workup_id)


@router.route("GET", "/v1/reviews", access="reviewer")
def count_reviews() -> ReviewCounts:
    """Count the outputs that were reviewed and that were changed, for each release and stage."""
    with service().db.read() as tx:
        return ReviewCounts(items=counts(tx))


@router.route("GET", "/v1/reviews/drift", access="reviewer")
def report_drift(query: DriftQuery) -> Drift:
    """Report how often reviewers amended and rejected the model's outputs, by week, release, stage and field."""
    with service().db.read() as tx:
        return drift.report(tx, query.weeks)


@router.route("GET", "/v1/dataset", access="reviewer")
def export_dataset(query: DatasetQuery) -> Page[TrainingExample]:
    """Export signed prompts and outputs as training examples, oldest first.

    Outputs that were replaced, rejected or erased are left out. A page ends early after an example with images, so
    continue until `next_cursor` is null. The download is logged.
    """
    return dataset.page(**query.model_dump())


@router.route("POST", "/v1/lists/search")
def search_list(body: ListSearch) -> ListMatches:
    """Search a code list for the entries that contain all the given words.

    This is a POST because the words may describe a patient, and so must stay out of URLs.
    """
    resolver = service().release_resolver
    known = resolver.stage_config(
        resolver.catalog().find(body.release).pin if body.release else resolver.pin_for()
    ).lists
    if body.name not in known:
        validation.refuse_field("name", because=f"there is no such list: choose from {', '.join(known) or 'none'}")
    words = body.words.casefold().split()
    found = [entry for entry in known[body.name] if all(map(entry.casefold().__contains__, words))]
    return ListMatches(entries=found[: limits.LIST_MATCHES], total=len(found))
