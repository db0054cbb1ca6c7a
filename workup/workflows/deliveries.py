"""Tracks the delivery of a work-up's note to the FHIR server.

A work-up has at most one row in the outbox, which means that the server is out of date. Each attempt sends the
work-up's latest state, and only one attempt runs at a time, so updates are never reordered.
"""

from dataclasses import dataclass

from workup.db import Transaction, texts, to_datetime
from workup.errors import WorkupError
from workup.jobs import JobRecord, outbox
from workup.jobs.records import CHANGES_CHANNEL
from workup.types.deliveries import DeliveryCode, DeliveryState, NoteDelivery
from workup.workflows import history, note_versions, records
from workup.workflows.records import DeliveryRecord, WorkupRecord

# The time limit of one attempt. Its lease is twice as long.
ATTEMPT_TIMEOUT_SECONDS = 30
# A server is assumed to have dropped or finished a request that it has not answered for this long.
UNANSWERED_WINDOW_MS = 600_000
# The part of the work-up's text that holds the server's last error, which may quote the note.
ERROR_DETAIL_PART = "delivery_error"
_MESSAGES: dict[DeliveryCode, str] = {
    "no_patient": "The work-up has no patient, so its note is not sent.",
    "rejected": "The work-up was rejected before its note was sent.",
    "text_gone": "The text was erased or expired, so nothing more is sent.",
    "unreachable": "The FHIR server could not be reached. Check WORKUP_FHIR_URL and the server's certificate.",
    "no_answer": "The FHIR server did not answer. It may have stored the note.",
    "unauthorized": "The FHIR server did not accept Workup's credentials.",
    "refused": "The FHIR server refused the note. Check that it has one patient with this identifier.",
    "server_error": "The FHIR server could not handle the request.",
    "bad_response": "The reply did not come from a FHIR server. Set WORKUP_FHIR_URL to the server's base address.",
    "conflict": "The FHIR server has a later signature or a rejection, which a restored backup lacks.",
    "internal_error": "The note could not be prepared. The API's log says why.",
}


@dataclass(repr=False)
class DeliveryFailure(Exception):
    code: DeliveryCode
    http_status: int | None = None
    # The server's own message, which may contain patient text.
    detail: str | None = None
    # Retrying would fail in the same way.
    is_final: bool = False
    # The server may have carried out the request, or may yet.
    may_be_stored: bool = False


@dataclass(frozen=True)
class DeliveryAttempt:
    workup: WorkupRecord
    # The delivery's state when this attempt began, and the documents that the server may have had before it.
    delivery_at_start: DeliveryRecord
    documents_before: dict[str, bool]


def sync_with_workup(tx: Transaction, workup: WorkupRecord) -> None:
    """Call it after each change to a work-up.

    It queues a newly signed note, and stops a delivery whose text is gone.
    """
    if workup.text_state != "kept":
        if workup.delivery:
            _stop_without_text(tx, workup, workup.delivery)
    elif (signed := note_versions.signed(workup)) != workup.signed_notes:
        records.update(tx, workup, signed_notes=signed)
        enqueue(tx, workup)


def enqueue(tx: Transaction, workup: WorkupRecord) -> None:
    """Schedules a delivery after a new signature or a rejection, or records why nothing will be sent."""
    if not (workup.delivery or (tx.settings.fhir_url and (workup.signed_notes or is_restored(tx, workup)))):
        return
    record = workup.delivery or DeliveryRecord()
    record.revision += 1
    if not texts.get(tx, [workup.id], ["patient"])[workup.id]:
        _end(tx, workup, record, "not_sent", "no_patient")
    elif _has_nothing_to_retract(tx, workup, record):
        _end(tx, workup, record, "not_sent", "rejected")
    else:
        _schedule(tx, workup, record)


def retry(tx: Transaction, workup: WorkupRecord) -> None:
    """Sends the latest signed note, or the rejection, again now. The server does not store a second copy."""
    if not tx.settings.fhir_url:
        raise WorkupError("not_deliverable", "No FHIR server is set. The operator sets one in WORKUP_FHIR_URL.")
    if workup.text_state != "kept":
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    if not (workup.delivery or workup.signed or workup.signed_notes):
        raise WorkupError("not_deliverable", "Only a fully signed note is delivered. Sign the work-up first.")
    sync_with_workup(tx, workup)
    enqueue(tx, workup)


def is_restored(tx: Transaction, workup: WorkupRecord) -> bool:
    """Whether the work-up predates a restore, so that the server may have documents that this database lacks."""
    return bool(workup.created <= (tx.setting("restored_at") or 0))


def may_have_been_sent(tx: Transaction, jobs: list[JobRecord]) -> bool:
    workups = records.get_many(tx, list({job.workup for job in jobs if job.workup and job.signatures}))
    return any(each.delivery and each.delivery.documents for each in workups)


def begin_attempt(tx: Transaction, claimed: outbox.Delivery) -> DeliveryAttempt | None:
    """Starts an attempt. Returns None if another attempt is under way or there is nothing to send."""
    (workup,) = records.get_many(tx, [claimed.about.partition(":")[2]])
    record = workup.delivery
    if not record or not outbox.has_note(tx, workup.id) or (record.leased_until or 0) > tx.now:
        return None
    if _has_nothing_to_retract(tx, workup, record):
        _end(tx, workup, record, "not_sent", "rejected")
        return None
    if record.leased_until:
        # The previous attempt's lease expired, so its process died before it got an answer.
        _record_unanswered(tx, record, record.leased_revision)
    before = dict(record.documents)
    if workup.status != "rejected":
        # Record the document before posting it, so that it is known even if no answer comes.
        record.documents[workup.signed_notes[-1].id] = True
    record.tries, record.next_try = claimed.tries, None
    record.leased_until, record.leased_revision = tx.now + 2_000 * ATTEMPT_TIMEOUT_SECONDS, record.revision
    outbox.postpone(tx, claimed, 2 * ATTEMPT_TIMEOUT_SECONDS)
    _save(tx, workup, record)
    return DeliveryAttempt(workup, record.model_copy(deep=True), before)


def is_still_wanted(tx: Transaction, attempt: DeliveryAttempt) -> bool:
    (workup,) = records.get_many(tx, [attempt.workup.id])
    return workup.text_state == "kept" and workup.delivery == attempt.delivery_at_start


def finish_attempt(tx: Transaction, attempt: DeliveryAttempt, failure: DeliveryFailure | None) -> DeliveryState | None:
    """Records how an attempt ended. Returns the new state, or None if the lease was lost or the work-up has changed."""
    (workup,) = records.get_many(tx, [attempt.workup.id])
    if not (record := workup.delivery) or record.leased_until != attempt.delivery_at_start.leased_until:
        return None
    record.leased_until = None
    if not failure:
        _record_stored(tx, record, attempt)
    elif failure.may_be_stored:
        _record_unanswered(tx, record, attempt.delivery_at_start.revision)
    else:
        record.documents = attempt.documents_before
    is_current = record.revision == attempt.delivery_at_start.revision
    if is_current and not failure:
        _end(tx, workup, record, "delivered")
        history.queue_webhook(tx, workup, "delivered", document=record.delivered)
        if record.late_until and record.late_revision < record.revision and workup.text_state == "kept":
            # An unanswered earlier post may still arrive and undo this one, so send this again once that cannot happen.
            outbox.schedule_note(tx, workup.id, record.late_until)
    elif workup.text_state != "kept":
        _end(tx, workup, record, "failed" if record.documents else "not_sent", "text_gone")
    elif is_current and failure:
        _fail(tx, workup, record, failure)
    else:
        _schedule(tx, workup, record)
    return record.state if is_current else None


def show(workup: WorkupRecord) -> NoteDelivery | None:
    if not (record := workup.delivery):
        return None
    is_rejected = workup.status == "rejected"
    messages = {
        ("pending", False): "The signed note is being sent.",
        ("pending", True): "The note is being marked as entered in error.",
        ("delivered", False): "The FHIR server has the signed note.",
        ("delivered", True): "The FHIR server has marked the note as entered in error.",
    }
    message = _MESSAGES[record.code] if record.code else messages[record.state, is_rejected]
    if record.code and record.state != "not_sent" and is_rejected:
        message += " The rejected note may still be current there."
    latest = workup.signed_notes[-1].jobs if workup.signed_notes else None
    return NoteDelivery(
        **record.model_dump(include={"state", "code", "http_status", "tries"}),
        message=message,
        next_try_at=to_datetime(record.next_try) if record.next_try else None,
        document=record.delivered,
        delivered_at=to_datetime(record.delivered_at) if record.delivered_at else None,
        outdated=not is_rejected and latest != [job.id for job in workup.outputs],
    )


def _has_nothing_to_retract(tx: Transaction, workup: WorkupRecord, record: DeliveryRecord) -> bool:
    return workup.status == "rejected" and not (record.documents or is_restored(tx, workup))


def _record_stored(tx: Transaction, record: DeliveryRecord, attempt: DeliveryAttempt) -> None:
    record.delivered, record.delivered_at = next(reversed(attempt.delivery_at_start.documents), None), tx.now
    if (record.late_until or 0) <= tx.now:
        record.late_until = None
        record.documents = {each: each == record.delivered for each in record.documents}


def _record_unanswered(tx: Transaction, record: DeliveryRecord, revision: int) -> None:
    if (record.late_until or 0) <= tx.now:
        record.late_revision = revision
    record.late_until = tx.now + UNANSWERED_WINDOW_MS


def _fail(tx: Transaction, workup: WorkupRecord, record: DeliveryRecord, failure: DeliveryFailure) -> None:
    if failure.code == "rejected":
        return _end(tx, workup, record, "not_sent", "rejected")
    texts.replace(tx, workup.id, {ERROR_DETAIL_PART: failure.detail or ""})
    if failure.is_final or record.tries >= outbox.MAX_ATTEMPTS:
        _end(tx, workup, record, "failed", failure.code, failure.http_status)
        return history.queue_webhook(tx, workup, "delivery_failed", delivery={"code": failure.code})
    record.state, record.code, record.http_status = "pending", failure.code, failure.http_status
    record.next_try = tx.now + round(1000 * outbox.backoff_seconds(record.tries))
    outbox.schedule_note(tx, workup.id, record.next_try, record.tries)
    _save(tx, workup, record)


def _schedule(tx: Transaction, workup: WorkupRecord, record: DeliveryRecord) -> None:
    """Schedules the next attempt. If one is under way, the next is due when its lease expires or when it finishes."""
    record.state, record.code, record.http_status, record.tries = "pending", None, None, 0
    record.next_try = max(tx.now, record.leased_until or 0)
    outbox.schedule_note(tx, workup.id, record.next_try)
    _save(tx, workup, record)


def _stop_without_text(tx: Transaction, workup: WorkupRecord, record: DeliveryRecord) -> None:
    outbox.remove_note(tx, workup.id)
    if record.state == "pending":
        _end(tx, workup, record, "failed" if record.documents else "not_sent", "text_gone")


def _end(
    tx: Transaction,
    workup: WorkupRecord,
    record: DeliveryRecord,
    state: DeliveryState,
    code: DeliveryCode | None = None,
    http_status: int | None = None,
) -> None:
    record.state, record.code, record.http_status, record.next_try = state, code, http_status, None
    outbox.remove_note(tx, workup.id)
    _save(tx, workup, record)


def _save(tx: Transaction, workup: WorkupRecord, record: DeliveryRecord) -> None:
    """The work-up's `version` is not raised, because a delivery does not make a reviewer's pending change stale."""
    tx.update("wu_workups", workup.id, delivery=record, delivery_state=record.state)
    workup.delivery = record
    tx.notifications.append((CHANGES_CHANNEL, workup.id))
