"""Review: amend, sign, search a list for a code, and learn from what reviewers did."""

from pydantic import Field

from workup.store import lists, queries, reviews
from workup.types import (
    AmendRequest,
    Example,
    ListMatches,
    ListSearch,
    Page,
    ReviewCounts,
    SignRequest,
    Workup,
    limits,
)
from workup_api.http import Paging, Router, validation
from workup_api.services import lookup, review, service

router = Router("Review")


class DatasetPaging(Paging):
    stage: str | None = Field(None, max_length=64)


@router.route("POST", "/v1/workups/<workup_id>/amend", access="reviewer", creates="/v1/workups")
def amend_workup(workup_id: str, body: AmendRequest) -> Workup:
    """Correct a stage's output, as a new work-up in which the stages behind it run again. The model's output stays."""
    return lookup.workup(review.amend(lookup.workup(workup_id), body))


@router.route("POST", "/v1/workups/<workup_id>/sign", access="reviewer")
def sign_workup(workup_id: str, body: SignRequest) -> Workup:
    """Sign the outputs that you have read. If a hold kept stages back, the answer is the work-up that runs them."""
    return lookup.workup(review.sign(lookup.workup(workup_id), body))


@router.route("GET", "/v1/reviews", access="reviewer")
def count_reviews() -> ReviewCounts:
    """For each release and stage, how many of the model's outputs were reviewed, and how many were changed."""
    return ReviewCounts(items=reviews.counts(service().db))


@router.route("GET", "/v1/dataset", access="reviewer")
def export_dataset(query: DatasetPaging) -> Page[Example]:
    """Each signed or amended stage's prompt and output, oldest first. What is superseded or erased is left out."""
    db = service().db
    page = lists.jobs(db, None, review="accepted", **query.model_dump())
    examples, accepted = [], [job for job in page.items if job.result and not job.superseded_by]
    lookup.note_read(accepted)
    for job in accepted:
        if job.result and (generation := queries.generation(db, job.id)):
            prompt = [message.model_dump(exclude_none=True) for message in generation.messages or ()]
            messages = [*prompt, {"role": "assistant", "content": job.result.text}]
            facts = {"stage": job.stage, "job_id": job.id, "release": job.release, "amended": bool(job.amends)}
            examples.append(Example.model_validate({"messages": messages, **facts}))
    return Page[Example](items=examples, next_cursor=page.next_cursor)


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
