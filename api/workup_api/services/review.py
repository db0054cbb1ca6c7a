"""A reviewer's amendment, signature and rejection. `workflows.review` has the rules."""

import json

from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import JobRecord, NewJob, queries
from workup.jobs import records as job_records
from workup.stages import amendments
from workup.types import Amendment, AmendRequest, Generation, RejectRequest, Result, SignRequest
from workup.workflows import WorkupRecord, drift, outputs, records, review
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import lookup, submit
from workup_api.services.state import service


def amend(workup_id: str, asked: AmendRequest) -> str:
    """The output is checked outside any transaction, since that may be slow."""
    workup, author = lookup.workup_record(workup_id), caller().name
    review.require_reviewable(workup)
    old = workup.steps[place := _place_of(workup, asked)]
    with service().db.read() as tx:
        # A question is compared with its last correction.
        (latest,) = job_records.get_many(tx, [old.correction or old.id])
        request, before, output = queries.request(tx, old), queries.generation(tx, latest), queries.result(tx, latest)
        item = outputs.item_of(tx, old)
    if not (request and before and output):
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    text = json.dumps(asked.parsed, ensure_ascii=False) if asked.text is None else asked.text
    amendment = Amendment(text=text, reason=asked.reason)
    if (latest.amended_by, before.amendment) == (author, amendment):
        # It was sent again, as after a lost answer.
        return workup.id
    if not old.turn:
        review.require_seen(workup, place, asked.seen)
    generation = before.model_copy(update={"amendment": amendment})
    result = _checked(old, generation, output, asked)
    job = NewJob(request, generation=generation, amends=old.id, amended_by=author, turn=old.turn, index=old.index)
    job.more_parts = {"item": item} if item else {}

    def change(tx: Transaction) -> str:
        (now,) = records.get_many(tx, [workup.id])
        review.require_reviewable(now)
        drift.record_amendment(tx, old, generation, result)
        if old.turn and [(each.id, each.correction) for each in now.steps[place : place + 1]] == [
            (old.id, old.correction)
        ]:
            review.correct_question(tx, now, place, job, result)
            return workup.id
        review.require_seen(now, place, asked.seen)
        if old.turn or [each.id for each in now.steps] != [each.id for each in workup.steps]:
            raise WorkupError("stale", "Someone changed the work-up just before you. Read it again.")
        review.amend(tx, now, place, job, result, asked.release)
        return workup.id

    return submit.store([job], change)


def _place_of(workup: WorkupRecord, asked: AmendRequest) -> int:
    own = {(job.turn, job.index): place for place, job in enumerate(workup.outputs) if job.stage == asked.stage}
    if not own:
        if asked.seen or not workup.steps[-1].ended:
            review.require_seen(workup, len(workup.steps), asked.seen)
        choice = ", ".join(dict.fromkeys(job.stage for job in workup.outputs)) or "none"
        validation.refuse("stage", because=f"it has no output of that stage: choose from {choice}")
    if (asked.turn, asked.index) not in own:
        for name, numbers in zip(("turn", "index"), zip(*own, strict=True), strict=True):
            if numbers[0] is None and getattr(asked, name) is not None:
                validation.refuse(name, because=f"the jobs of {asked.stage} have none, so leave it out")
            if getattr(asked, name) not in numbers:
                validation.refuse(name, because=f"say which job of {asked.stage}: {numbers[0]} to {numbers[-1]}")
    return own[asked.turn, asked.index]


def sign(workup_id: str, asked: SignRequest) -> None:
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        (workup,) = records.get_many(tx, [workup_id])
        for job in workup.steps:
            # Text that was changed in the database is not signed.
            queries.result(tx, job)
        review.sign(tx, workup, asked.seen, caller().name, asked.release)
    service().dispatcher.dispatch()


def reject(workup_id: str, asked: RejectRequest) -> None:
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        review.reject(tx, records.get_many(tx, [workup_id])[0], asked.reason, caller().name)
    service().dispatcher.dispatch()


def _checked(old: JobRecord, generation: Generation, output: Result, asked: AmendRequest) -> Result:
    field = "json" if asked.text is None else "text"
    if field == "json" and generation.format != "json":
        validation.refuse(field, because="this stage writes no JSON, so give `text`")
    lists = (
        service().pins.lineup(old.pin or service().pins.following(None, None)).compiled_lists
        if generation.lists
        else {}
    )
    try:
        result = amendments.checked(generation, lists)
        if generation.format == "json":
            json.loads(result.text, object_pairs_hook=_refuse_repeated_keys)
    except amendments.Unfit as unfit:
        errors = [
            validation.FieldError(loc=["body", field, *path], msg=why, type="value_error")
            for path, why in unfit.problems
        ]
        raise validation.Invalid(errors, "schema_violation") from None
    if _value_of(result) == _value_of(output):
        validation.refuse(field, because="it changes nothing, so sign the work-up instead")
    return result


def _refuse_repeated_keys(members: list[tuple[str, object]]) -> None:
    """The text is stored with both values, and a reviewer would be shown only the last."""
    if len(dict(members)) < len(members):
        raise amendments.Unfit([((), "has the same key twice in one object")])


def _value_of(result: Result) -> str:
    return result.text if result.json is None else json.dumps(result.json, sort_keys=True)
