"""Builds replay jobs, from stored jobs or from an evidence file."""

from workup.audit import JobEvidence, ledger
from workup.db import texts
from workup.errors import WorkupError
from workup.jobs import JobRecord, NewJob, ReplayOriginal, parts, queries, records
from workup.types import Generation, JobRequest, MediaPart, NotJson, Receipt, ReleasePin, strict_json
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import submit
from workup_api.services.state import service

_GONE = "The text has expired or was erased. Replay from an evidence file."
_JSON_ENCODED_FIELDS = ("json_schema", "tools", "chat_template_kwargs")


def from_store(jobs: list[JobRecord], release: str | None) -> list[NewJob]:
    """A replay of each job that produced an output, valid or not. It uses the job's own release unless one is named."""
    replays: list[NewJob] = []
    if not all(job.ended for job in jobs):
        raise WorkupError("not_ended", "Only what has ended can be replayed. Wait for it.")
    for job in jobs:
        if job.text_state == "erased":
            raise WorkupError("text_gone", _GONE)
        if job.receipt and job.receipt.output_sha256:
            with service().db.read() as tx:
                asked, generation = queries.request(tx, job), queries.generation(tx, job)
                fingerprint = ledger.fingerprint(tx, job.receipt.engine_sha256) or {}
                stored = texts.get(tx, [job.id], ["answer", "item"])[job.id]
            if not (asked and generation):
                raise WorkupError("text_gone", _GONE)
            again = asked.model_copy(update={"webhook": None, "deadline_seconds": None, "metadata": None})
            again.release, pin = release, _release_of(job.receipt, release)
            service().release_resolver.catalog().require_stage(pin, job.stage)
            original = ReplayOriginal(id=job.id, receipt=job.receipt, fingerprint=fingerprint)
            replays.append(NewJob(again, generation=generation, original=original, copied_from=[job.id], release=pin))
            new = replays[-1]
            new.amended_by, new.turn, new.index = job.amended_by, job.turn, job.index
            new.extra_parts = {name: parts.unhashed_part(job.id, stored, name) or "" for name in stored}
    if not replays:
        raise WorkupError("nothing_to_replay", "It ended before the model wrote an output, so none can be compared.")
    return replays


def media_of(evidence: JobEvidence) -> list[MediaPart]:
    return validation.validate(Generation, evidence.request or {}).media


def from_evidence(evidence: JobEvidence, release: str | None) -> NewJob:
    if problem := evidence.problem():
        validation.refuse_field(because=f"this evidence does not verify: {problem}")
    if evidence.request is None or evidence.receipt.output_sha256 is None:
        raise WorkupError("nothing_to_replay", "The evidence holds no request, or no output's hash to compare with.")
    generation = validation.validate(Generation, evidence.request)
    if generation.amendment:
        raise WorkupError("nothing_to_replay", "A person wrote this output, so there is no model output to compare.")
    if generation.sha256 != evidence.receipt.request_sha256:
        validation.refuse_field("request", because="it lacks a field that every request has")
    original = ReplayOriginal(
        id=evidence.entry["job_id"], receipt=evidence.receipt, fingerprint=evidence.fingerprint or {}
    )
    pin = _release_of(evidence.receipt, release)
    job = NewJob(_as_request(generation, pin), generation=generation, original=original, release=pin)
    with service().db.read() as tx:
        stored = records.get(tx, original.id)
    if stored:
        job.copied_by_caller_from = [stored.id]
        job.request.group = stored.group if caller().can_see(stored.owner) else None
    return job


def _release_of(receipt: Receipt, named: str | None) -> ReleasePin | None:
    earlier = (
        ReleasePin(receipt.release, receipt.release_sha256) if receipt.release and receipt.release_sha256 else None
    )
    return service().release_resolver.inherited_pin(earlier, named)


def _as_request(generation: Generation, release: ReleasePin | None) -> JobRequest:
    """Anyone can write an evidence file, so its request is validated like any other.

    Its messages and choices stay only in the generation, because a stage may have more of them than a request may.
    """
    shared = JobRequest.model_fields.keys() - {"messages", "choices", "on_cut"}
    fields = generation.model_dump(include=shared, exclude_none=True)
    for name in fields.keys() & _JSON_ENCODED_FIELDS:
        try:
            fields[name] = strict_json.loads(fields[name])
        except NotJson as error:
            validation.refuse_field("request", name, because=str(error))
    fields["response_format"] = "text" if generation.format != "json" else "json"
    if generation.raw_prompt is not None:
        fields |= {"prompt": generation.raw_prompt, "raw": True}
    asked = validation.validate(JobRequest, fields)
    whole = asked.model_copy(update={"messages": generation.messages, "choices": generation.choices})
    if not whole.has_prompt:
        validation.refuse_field("request", because="it has neither messages nor a raw prompt")
    submit.check(whole, release)
    return asked
