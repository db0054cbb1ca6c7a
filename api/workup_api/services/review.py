"""A reviewer's amendment and signature, each of which carries a work-up on as a resume does."""

import json

from workup.errors import WorkupError
from workup.stages import amendments
from workup.store import queries, reviews
from workup.types import (
    Amendment,
    AmendRequest,
    Generation,
    Job,
    Result,
    ResumeRequest,
    SignRequest,
    Workup,
)
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import lookup, submit, workups
from workup_api.services.state import service


def amend(read: Workup, asked: AmendRequest) -> str:
    """The new work-up's id. The stages that had run behind the amended one run again, and no others."""
    _require_reviewable(read)
    stages = [job.stage for job in read.jobs]
    if asked.stage not in (written := [job.stage for job in read.jobs if job.status == "succeeded"]):
        validation.refuse(
            "stage", because=f"it has no output of that stage: choose from {', '.join(written) or 'none'}"
        )
    old = read.jobs[place := stages.index(asked.stage)]
    generation, result = _in_place_of(old, asked)

    record = lookup.workup_record(read.id)
    release = service().pins.following(record.pin, asked.release)
    jobs, workup = workups.carry_on(read, place, stages[place:], ResumeRequest(), release)
    jobs[0].generation, jobs[0].amends, jobs[0].amended_by = generation, old.id, caller().name
    workup.unsigned = record.unsigned or any(job.held or job.signatures for job in read.jobs)
    workup.held_back = read.review.remaining if read.review and read.review.reasons else record.held_back
    script = reviews.amending(service().db, read, jobs[0], result, old.receipt.parent if old.receipt else None)
    try:
        return submit.submit(jobs, workup, review=(read.owner, script)).id
    except reviews.Stale:
        raise _what_happened(lookup.workup(read.id)) from None


def sign(read: Workup, asked: SignRequest) -> str:
    """The id of the work-up, or of its continuation. The same person's second signature changes nothing."""
    _require_reviewable(read)
    if read.status != "succeeded":
        raise WorkupError("not_reviewable", "A stage has no output. Resume the work-up before you sign it.")
    if asked.seen != [job.receipt and job.receipt.output_sha256 for job in read.jobs]:
        raise reviews.Stale("`seen` is not the `output_sha256` of each stage, in order. Read it again.")
    script, remaining = reviews.signing(service().db, read, caller().name), read.review and read.review.remaining
    try:
        if not remaining:
            script()
            return read.id
        release = service().pins.following(lookup.workup_record(read.id).pin, asked.release)
        plan = workups.carry_on(read, len(read.jobs), remaining, ResumeRequest(), release)
        return submit.submit(*plan, review=(read.owner, script)).id
    except reviews.Stale:
        now = lookup.workup(read.id)
        if not (now.review and now.review.state == "signed" and now.review.signatures[-1].by == caller().name):
            raise _what_happened(now) from None
        return now.continued_by if remaining and now.continued_by else now.id


def _require_reviewable(read: Workup) -> None:
    if not read.ended:
        raise WorkupError("not_ended", "The work-up has not ended. Wait for it.")
    if read.replay_of:
        raise WorkupError("not_reviewable", f"This is a replay. Review its original, {read.replay_of}.")
    for job in read.jobs:
        if job.text_state != "kept":
            raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
        if job.error and job.error.code == "text_altered":
            raise WorkupError(job.error.code, job.error.message)


def _in_place_of(old: Job, asked: AmendRequest) -> tuple[Generation, Result]:
    if not (old.result and (before := queries.generation(service().db, old.id))):
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    field = "json" if asked.text is None else "text"
    if field == "json" and before.format != "json":
        validation.refuse(field, because="this stage writes no JSON, so give `text`")
    text = json.dumps(asked.parsed, ensure_ascii=False) if asked.text is None else asked.text
    generation = before.model_copy(update={"amendment": Amendment(text=text, reason=asked.reason)})
    lists = service().pins.lineup(lookup.job_record(old.id).pin).compiled_lists if before.lists else {}
    try:
        result = amendments.checked(generation, lists)
        if before.format == "json":
            json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    except amendments.Unfit as unfit:
        errors = [
            validation.FieldError(loc=["body", field, *path], msg=why, type="value_error")
            for path, why in unfit.problems
        ]
        raise validation.Invalid(errors, "schema_violation") from None
    if _value_of(result) == _value_of(old.result):
        validation.refuse(field, because="it changes nothing, so sign the work-up instead")
    return generation, result


def _refuse_repeated_keys(members: list[tuple[str, object]]) -> None:
    """The text is stored with both values, and a reviewer would be shown only the last."""
    if len(dict(members)) < len(members):
        raise amendments.Unfit([((), "has the same key twice in one object")])


def _value_of(result: Result) -> str:
    return result.text if result.json is None else json.dumps(result.json, sort_keys=True)


def _what_happened(now: Workup) -> reviews.Stale:
    later = next((job.superseded_by for job in now.jobs if job.superseded_by), None)
    if amendment := queries.record(service().db, later) if later else None:
        what = f"{amendment.amended_by} has amended {amendment.stage} first. Read work-up {amendment.workup}"
    elif now.review and now.review.state == "signed":
        what = f"{now.review.signatures[-1].by} has signed it first"
        what += f". It goes on in work-up {now.continued_by}" if now.continued_by else ""
    else:
        what = f"It has been resumed. Read work-up {now.continued_by}"
    return reviews.Stale(f"Nothing was changed: {what}.")
