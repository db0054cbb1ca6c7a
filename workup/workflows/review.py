"""What a reviewer does to a work-up: amend, sign and reject. Each is one transaction, with its ledger entry."""

import json
import secrets
from collections import defaultdict
from typing import Any

from workup.audit import ledger
from workup.db import Transaction, texts, to_datetime
from workup.errors import WorkupError
from workup.jobs import JobRecord, NewJob, Outcome, creation, endings, parts
from workup.jobs import records as job_records
from workup.releases import catalog
from workup.types import ACTIVE_STATUSES, Result, ReviewCount, Signature, hash_structure
from workup.workflows import deliveries, history, holds, outputs, records, steps, submission
from workup.workflows.records import WorkupRecord

_CHANGED_SINCE = "The work-up has changed since you read it: `seen` is not the `output_sha256` of each stage, in order."


def require_reviewable(workup: WorkupRecord) -> None:
    if workup.replay_of:
        raise WorkupError("not_reviewable", f"This is a replay. Review its original, {workup.replay_of}.")
    if workup.skips_review:
        raise WorkupError("not_reviewable", "This is a trial run, such as a comparison's, so it is not reviewed.")
    if workup.status == "rejected":
        raise WorkupError("rejected", "A reviewer has rejected the work-up, which is final.")
    if workup.text_state != "kept":
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")


def require_seen(workup: WorkupRecord, position: int, seen: list[str] | None) -> None:
    """Checks that the step at `position` may be amended, and that no unread amendment would be overwritten."""
    submission.require_current(workup)
    amended = [job for job in workup.steps[position if seen is None else 0 :] if job.amended_by]
    who = "; ".join(f"{job.amended_by} has amended {job.stage}" for job in amended)
    if seen is None and amended:
        raise WorkupError("stale", f"Nothing was changed: {who}. To replace that, read the work-up and send `seen`.")
    # A failed job may have the hash of an unfinished output, which a caller may or may not list.
    if seen is not None and seen not in (_output_hashes(workup.outputs), _output_hashes(workup.steps)):
        raise WorkupError("stale", f"{_CHANGED_SINCE} {who + '. ' if who else ''}Nothing was changed.")
    if workup.status in ACTIVE_STATUSES:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it.")


def amend(
    tx: Transaction, workup: WorkupRecord, position: int, job: NewJob, result: Result, release: str | None
) -> None:
    """Replaces the step at `position` with a reviewer's output. The later steps then run again."""
    old = workup.steps[position]
    later = [each for each in workup.steps[position:] if each.stage != old.stage]
    steps.remove_from_current(tx, workup, replaced := [old, *later])
    kept = workup.stages[: workup.stages.index(old.stage)]
    decided = {name: [stage for stage in getattr(workup, name) if stage in kept] for name in ("skipped", "closed")}
    records.update(tx, workup, **decided)
    _count_review(tx, old, "changed")
    _mark_reviewed(tx, old, in_dataset=False)
    for each in replaced:
        job_records.update(tx, each, superseded_by=job.id, in_dataset=False)
    new = steps.add(tx, workup, job, old.release_id, waiting=True, position=position)
    _prepare_remaining_stages(tx, workup, workup.stages[len(kept) + 1 :], release)
    is_held = old.held or {"always", "condition"} & set(holds.for_existing_output(tx, workup, new, result))
    parent = old.receipt.parent if old.receipt else None
    outcome = Outcome("succeeded", result=result, generation=job.generation, parent=parent)
    endings.end(tx, new, outcome, ["amended"] if is_held else [])
    job_records.update(tx, new, in_dataset=True)
    needs_signature = history.has_event(tx, workup, "hold", "signature")
    records.update(tx, workup, needs_signature=needs_signature, withdrawn=False)
    facts = {"stage": new.stage, "index": new.index, "job_id": new.id, "jobs": [each.id for each in replaced]}
    history.append(tx, workup, "amendment", job.amended_by, **facts, ledger_seq=new.ledger_seq)
    steps.advance_workup(tx, workup, job.amended_by)
    steps.renew_expiry(tx, workup)


def correct_question(tx: Transaction, workup: WorkupRecord, position: int, job: NewJob, result: Result) -> None:
    """Stores a corrected interview question for the dataset only.

    The patient was asked the model's question, so that stays in the work-up, and nothing runs again.
    """
    question = workup.steps[position]
    new = steps.store(tx, workup, job, question.release_id, position, waiting=True, is_current=False)
    parent = question.receipt.parent if question.receipt else None
    endings.end(tx, new, Outcome("succeeded", result=result, generation=job.generation, parent=parent))
    job_records.update(tx, new, in_dataset=True)
    if not question.correction:
        _count_review(tx, question, "changed")
    for earlier in job_records.get_many(tx, [question.correction or ""]):
        job_records.update(tx, earlier, superseded_by=new.id, in_dataset=False)
    _mark_reviewed(tx, question, in_dataset=False)
    job_records.update(tx, question, correction=new.id)
    facts = {"stage": new.stage, "job_id": new.id, "turn": new.turn, "ledger_seq": new.ledger_seq}
    history.append(tx, workup, "amendment", job.amended_by, **facts)


def sign(tx: Transaction, workup: WorkupRecord, seen: list[str], by: str, release: str | None) -> None:
    """Signs the current outputs, or co-signs those of an earlier signature that is still valid.

    Signing the same outputs twice changes nothing.
    """
    require_reviewable(workup)
    submission.require_current(workup)
    matching = [each for each in workup.signatures if list(each.seen.values()) == seen]
    if any(each.by == by for each in matching):
        return
    if not matching:
        if workup.status in ACTIVE_STATUSES or workup.open_question:
            raise WorkupError("not_ended", "The work-up has not ended. Wait for it.")
        if workup.status not in ("needs_review", "needs_input", "succeeded"):
            raise WorkupError("not_reviewable", "The work-up stopped early. Resume it before you sign it.")
        if seen != _output_hashes(workup.steps):
            raise WorkupError("stale", f"{_CHANGED_SINCE} Read it again.")
    covered = workup.steps[: len(seen)]
    pin = workup.note_release(covered)
    signed_under = {"release": pin and pin.name, "release_sha256": pin and pin.sha256}
    hashes = dict(zip((job.id for job in covered), seen, strict=True))
    seq = _append_ledger_entry(tx, workup, "signature", by, covered, **signed_under, **_commit_to_patient(tx, workup))
    signature = Signature(
        by=by, at=to_datetime(tx.now), workup_id=workup.id, seen=hashes, ledger_seq=seq, **signed_under
    )
    history.append(tx, workup, "signature", by, seen=dict.fromkeys(hashes), ledger_seq=seq, **signed_under)
    for job in covered:
        _mark_reviewed(tx, job, in_dataset=not job.correction)
        job.signatures.append(signature)
    if not matching:
        _prepare_remaining_stages(tx, workup, workup.stages[len(workup.finished_stages) :], release)
        records.update(tx, workup, needs_signature=False, waiting_since=None)
    steps.advance_workup(tx, workup, by)
    steps.renew_expiry(tx, workup)
    history.queue_webhook(tx, workup, "signed", signature=signature.model_dump(mode="json"))


def reject(tx: Transaction, workup: WorkupRecord, reason: str, by: str) -> None:
    """Cancels the work-up's jobs, and removes it from the review queue and the dataset. A repeat changes nothing."""
    if workup.status == "rejected":
        events = history.read(tx, [workup.id])[workup.id]
        earlier = texts.get(tx, [workup.id], ["rejection"])[workup.id].get("rejection")
        if earlier == reason and any((event.kind, event.by) == ("rejection", by) for event in events):
            return
    require_reviewable(workup)
    steps.cancel_jobs(tx, workup, endings.cancelled(message="A reviewer rejected its work-up."))
    seq = _append_ledger_entry(tx, workup, "rejection", by, workup.steps)
    texts.put(tx, workup.id, {"rejection": reason})
    history.append(tx, workup, "rejection", by, jobs=[job.id for job in workup.steps], ledger_seq=seq)
    for job in job_records.get_many(tx, records.all_jobs(tx, workup.id)):
        job_records.update(tx, job, rejected=True, in_dataset=False)
    records.update(tx, workup, status="rejected", signed=False, awaited=None)
    deliveries.enqueue(tx, workup)
    steps.renew_expiry(tx, workup)
    history.queue_webhook(tx, workup, "rejected", rejection={"by": by, "ledger_seq": seq})


def salted_patient(tx: Transaction, workup_id: str) -> dict[str, Any] | None:
    """Returns the value whose hash is in a signature's ledger entry.

    It is stored and erased with the work-up's text.
    """
    stored = texts.get(tx, [workup_id], ["patient", "salt"])[workup_id]
    patient, salt = (parts.unhashed_part(workup_id, stored, name) for name in ("patient", "salt"))
    return {"patient": json.loads(patient), "salt": salt} if patient and salt else None


def counts(tx: Transaction) -> list[ReviewCount]:
    names = {str(record.id): name for name, record in catalog.read(tx).records.items()}
    found: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(lambda: {"changed": 0})
    for row in tx.rows("SELECT * FROM wu_counters WHERE name LIKE 'review|%'"):
        _, release_id, stage, what = row["name"].split("|")
        found[names.get(release_id, ""), stage][what] = round(row["value"])
    return [ReviewCount(release=name or None, stage=stage, **found[name, stage]) for name, stage in sorted(found)]


def _prepare_remaining_stages(tx: Transaction, workup: WorkupRecord, remaining: list[str], release: str | None) -> None:
    """Gives the remaining stages a new deadline and a ready release: the named one, or else the work-up's own."""
    if not remaining:
        return
    known = catalog.read(tx)
    pin = known.pin(release) if release else known.equivalent_to(workup.pin)
    for stage in remaining:
        known.require_stage(pin, stage)
    deadline = creation.deadline_in(tx, outputs.options(tx, workup).deadline_seconds)
    records.update(tx, workup, release_id=catalog.id_for_new_work(tx, pin), deadline=deadline)
    if release:
        holds.add_rules(tx, workup)
        holds.reapply_rules(tx, workup)


def _commit_to_patient(tx: Transaction, workup: WorkupRecord) -> dict[str, Any]:
    if not outputs.patient(tx, workup):
        return {}
    if not salted_patient(tx, workup.id):
        texts.put(tx, workup.id, {"salt": secrets.token_hex(16)})
    return {"names_patient": True, "receipt": {"request_sha256": hash_structure(salted_patient(tx, workup.id))}}


def _append_ledger_entry(
    tx: Transaction, workup: WorkupRecord, kind: str, by: str, jobs: list[JobRecord], **more: Any
) -> int:
    """Appends a signature or a rejection. It names each job's own ledger entry, which commits to that job's output."""
    seen = [
        {"job_id": job.id, "stage": job.stage, "entry": (ledger.entry(tx, job.ledger_seq or 0) or {}).get("hash")}
        for job in jobs
    ]
    facts = {"kind": kind, "job_id": jobs[-1].id, "workup_id": workup.id, "owner": workup.owner, "by": by}
    return ledger.append(tx, {**facts, "seen": seen, **more})


def _mark_reviewed(tx: Transaction, job: JobRecord, in_dataset: bool) -> None:
    if not job.reviewed:
        _count_review(tx, job, "reviewed")
    job_records.update(tx, job, reviewed=True, in_dataset=in_dataset)


def _count_review(tx: Transaction, job: JobRecord, what: str) -> None:
    """Counts a review of the model's output. Reviews of amendments are not counted."""
    if not job.amended_by:
        tx.add_to_counters({f"review|{job.release_id or ''}|{job.stage}|{what}": 1})


def _output_hashes(jobs: list[JobRecord]) -> list[str]:
    return [job.receipt.output_sha256 for job in jobs if job.receipt and job.receipt.output_sha256]
