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


def amend(workup_id: str, body: AmendRequest) -> str:
    """The output is checked outside any transaction, since that may be slow."""
    workup, author = lookup.workup_record(workup_id), caller().name
    review.require_reviewable(workup)
    old = workup.steps[place := _step_index(workup, body)]
    with service().db.read() as tx:
        # An interview question is compared with its latest amendment.
        (latest,) = job_records.get_many(tx, [old.correction or old.id])
        request, before, output = queries.request(tx, old), queries.generation(tx, latest), queries.result(tx, latest)
        item = outputs.item_of(tx, old)
    if not (request and before and output):
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    text = json.dumps(body.parsed, ensure_ascii=False) if body.text is None else body.text
    amendment = Amendment(text=text, reason=body.reason)
    if (latest.amended_by, before.amendment) == (author, amendment):
        # This is a retry of the same amendment, for example after a lost response.
        return workup.id
    if not old.turn:
        review.require_seen(workup, place, body.seen)
    generation = before.model_copy(update={"amendment": amendment})
    result = _validate_output(old, generation, output, body)
    job = NewJob(request, generation=generation, amends=old.id, amended_by=author, turn=old.turn, index=old.index)
    job.extra_parts = {"item": item} if item else {}

    def change(tx: Transaction) -> str:
        (now,) = records.get_many(tx, [workup.id])
        review.require_reviewable(now)
        drift.record_amendment(tx, old, generation, result)
        if old.turn and [(each.id, each.correction) for each in now.steps[place : place + 1]] == [
            (old.id, old.correction)
        ]:
            review.correct_question(tx, now, place, job, result)
            return workup.id
        review.require_seen(now, place, body.seen)
        if old.turn or [each.id for each in now.steps] != [each.id for each in workup.steps]:
            raise WorkupError("stale", "Someone changed the work-up just before you. Read it again.")
        review.amend(tx, now, place, job, result, body.release)
        return workup.id

    return submit.store([job], change)


def _step_index(workup: WorkupRecord, body: AmendRequest) -> int:
    own = {(job.turn, job.index): place for place, job in enumerate(workup.outputs) if job.stage == body.stage}
    if not own:
        if body.seen or not workup.steps[-1].ended:
            review.require_seen(workup, len(workup.steps), body.seen)
        choice = ", ".join(dict.fromkeys(job.stage for job in workup.outputs)) or "none"
        validation.refuse_field("stage", because=f"it has no output of that stage: choose from {choice}")
    if (body.turn, body.index) not in own:
        for name, numbers in zip(("turn", "index"), zip(*own, strict=True), strict=True):
            if numbers[0] is None and getattr(body, name) is not None:
                validation.refuse_field(name, because=f"the jobs of {body.stage} have none, so leave it out")
            if getattr(body, name) not in numbers:
                validation.refuse_field(name, because=f"say which job of {body.stage}: {numbers[0]} to {numbers[-1]}")
    return own[body.turn, body.index]


def sign(workup_id: str, body: SignRequest) -> None:
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        (workup,) = records.get_many(tx, [workup_id])
        for job in workup.steps:
            # This raises if the stored text was altered, so that such text is never signed.
            queries.result(tx, job)
        review.sign(tx, workup, body.seen, caller().name, body.release)
    service().dispatcher.dispatch()


def reject(workup_id: str, body: RejectRequest) -> None:
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        review.reject(tx, records.get_many(tx, [workup_id])[0], body.reason, caller().name)
    service().dispatcher.dispatch()


def _validate_output(old: JobRecord, generation: Generation, output: Result, body: AmendRequest) -> Result:
    field = "json" if body.text is None else "text"
    if field == "json" and generation.format != "json":
        validation.refuse_field(field, because="this stage writes no JSON, so give `text`")
    lists = (
        service()
        .release_resolver.stage_config(old.pin or service().release_resolver.inherited_pin(None, None))
        .compiled_lists
        if generation.lists
        else {}
    )
    try:
        result = amendments.validate_amendment(generation, lists)
        if generation.format == "json":
            json.loads(result.text, object_pairs_hook=_refuse_repeated_keys)
    except amendments.InvalidAmendment as unfit:
        errors = [
            validation.FieldError(loc=["body", field, *path], msg=why, type="value_error")
            for path, why in unfit.problems
        ]
        raise validation.InvalidRequest(errors, "schema_violation") from None
    if _value_of(result) == _value_of(output):
        validation.refuse_field(field, because="it changes nothing, so sign the work-up instead")
    return result


def _refuse_repeated_keys(members: list[tuple[str, object]]) -> None:
    """The text is stored with both values, and a reviewer would be shown only the last."""
    if len(dict(members)) < len(members):
        raise amendments.InvalidAmendment([((), "has the same key twice in one object")])


def _value_of(result: Result) -> str:
    return result.text if result.json is None else json.dumps(result.json, sort_keys=True)
