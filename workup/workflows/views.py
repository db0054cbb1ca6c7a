"""Builds the API's `Workup` objects, singly and in pages."""

from datetime import datetime
from typing import Any

from workup.accounts import display_names
from workup.db import Transaction, texts, to_datetime
from workup.errors import JobError
from workup.jobs import lists, queries
from workup.jobs import views as job_views
from workup.types import HistoryEvent, Job, Message, Page, Patient, Rejection, Review, WaitingFor, Workup, WorkupRequest
from workup.workflows import deliveries, history, outputs, records, submission
from workup.workflows.advance import pending_review
from workup.workflows.records import WorkupRecord

_REVIEW_FILTERS: dict[str, dict[str, Any]] = {"needed": {"review_status": "needs_review"}, "signed": {"signed": True}}


def workup(tx: Transaction, workup_id: str) -> Workup | None:
    found = records.get(tx, workup_id)
    return show(tx, [found])[0] if found else None


def page(tx: Transaction, cursor: int | None, limit: int, review: str | None = None, **filters: Any) -> Page[Workup]:
    """Lists work-ups, newest first. The review queue is listed oldest first."""
    given = {
        name: round(each.timestamp() * 1000) if isinstance(each, datetime) else each for name, each in filters.items()
    }
    given |= _REVIEW_FILTERS[review] if review else {}
    ids, cursor = lists.page_of_ids(tx, "wu_workups", cursor, limit, given, oldest_first=review == "needed")
    return Page[Workup](items=show(tx, records.get_many(tx, ids)), next_cursor=cursor)


def request(tx: Transaction, record: WorkupRecord) -> WorkupRequest:
    """Rebuilds the work-up's request: its case, every stage's input, and the options that a resume would use."""
    options, first = outputs.options(tx, record), queries.request(tx, record.steps[0])
    if not (first and first.case):
        raise JobError("text_gone", "The work-up's text has expired or was erased.")
    plan = {"chain": record.chain, "stages": record.stages, "skip_review": record.skips_review}
    text = {"case": first.case, "inputs": options.inputs, "patient": outputs.patient(tx, record)}
    return WorkupRequest(**options.options(), **plan, **text, interviewed=record.interviewed)


def transcript(tx: Transaction, record: WorkupRecord) -> str | list[Message]:
    """Returns the work-up's case, followed by the answered questions and their answers."""
    answered = outputs.answers(tx, record.outputs)
    jobs = [job for job in record.outputs if job.id in answered]
    return outputs.transcript(request(tx, record).case, jobs, outputs.results(tx, jobs), answered)


def show(tx: Transaction, workups: list[WorkupRecord]) -> list[Workup]:
    ids = [each.id for each in workups]
    jobs = {job.id: job for job in job_views.show(tx, [job for each in workups for job in each.steps])}
    expiries = {row["id"]: row["due"] for row in tx.rows("SELECT id, due FROM wu_expiries WHERE id IN :ids", ids=ids)}
    events = history.read(tx, ids)
    _add_reasons(tx, events)
    shown = [
        _show(each, [jobs[job.id] for job in each.steps], events[each.id], expiries.get(each.id)) for each in workups
    ]
    for each in shown:
        each.names = display_names(tx, [each.owner, *(event.by for event in each.history)])
    _add_patient_and_delivery_detail(tx, shown)
    return shown


def _add_patient_and_delivery_detail(tx: Transaction, workups: list[Workup]) -> None:
    found = texts.get(tx, [each.id for each in workups], ["patient", deliveries.ERROR_DETAIL_PART])
    for each in workups:
        own = {name: text for name, text in found[each.id].items() if text != texts.ALTERED}
        each.patient = Patient.model_validate_json(own["patient"]) if "patient" in own else None
        if each.delivery and each.delivery.code:
            each.delivery.detail = own.get(deliveries.ERROR_DETAIL_PART) or None


def _add_reasons(tx: Transaction, events: dict[str, list[HistoryEvent]]) -> None:
    """An amendment's reason is stored with its job's text, and a rejection's reason with its work-up's text."""
    wanted = [
        (event, event.job_id or workup_id, "rejection" if event.kind == "rejection" else "reason")
        for workup_id, own in events.items()
        for event in own
        if event.kind in ("amendment", "rejection")
    ]
    found = texts.get(tx, [record_id for _, record_id, _ in wanted], ["reason", "rejection"])
    for event, record_id, name in wanted:
        event.reason = None if (reason := found[record_id].get(name)) == texts.ALTERED else reason


def _show(record: WorkupRecord, jobs: list[Job], events: list[HistoryEvent], expires: int | None) -> Workup:
    review, waiting_for = _review(record), None
    if review and review.stage:
        since = to_datetime(record.waiting_since or record.created)
        waiting_for = WaitingFor(stage=review.stage, since=since, reasons=review.reasons)
    elif record.awaited:
        question = {"question": jobs[-1].question, "turn": jobs[-1].turn} if record.open_question else {}
        waiting_for = WaitingFor(stage=record.awaited, since=to_datetime(record.stopped or record.created), **question)
    rejections = [
        Rejection(by=each.by or "", at=each.at, reason=each.reason) for each in events if each.kind == "rejection"
    ]
    has_text = any(job.text_state == "kept" for job in jobs)
    return Workup(
        **{name: getattr(record, name) for name in ("id", "status", "owner", "group", "replay_of", "release", "chain")},
        waiting_for=waiting_for,
        jobs=jobs,
        stages=record.stages,
        skipped=record.skipped,
        error=next((job.error for job in jobs if job.status == record.status == "failed"), None),
        remaining=submission.stages_after(record.finished_stages, record.chain_stages),
        history=events,
        created_at=to_datetime(record.created),
        expires_at=to_datetime(expires) if expires and has_text else None,
        engines_differ=len({job.worker_engine for job in record.steps} - {None}) > 1,
        review=review,
        rejection=next(iter(rejections), None),
        delivery=deliveries.show(record),
    )


def _review(record: WorkupRecord) -> Review | None:
    if record.replay_of:
        return None
    waiting, signatures = pending_review(record.state), record.signatures
    if record.status == "needs_review" and waiting:
        stage, remaining = record.steps[waiting.step].stage, record.stages[len(record.finished_stages) :]
        return Review(
            state="needed", stage=stage, reasons=list(waiting.reasons), remaining=remaining, signatures=signatures
        )
    states = {
        "skipped": record.skips_review,
        "rejected": record.status == "rejected",
        "signed": record.signed,
        "lapsed": waiting and record.status == "cancelled" and record.text_state != "kept",
        "amended": any(job.amends and not job.signatures for job in record.steps),
        "partly_signed": signatures,
    }
    state = next((name for name, applies in states.items() if applies), None)
    return Review.model_validate({"state": state, "signatures": signatures}) if state else None
