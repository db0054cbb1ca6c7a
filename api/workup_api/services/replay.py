"""Evidence of what a job did, and the jobs that do it again."""

from workup.audit import Evidence, JobEvidence, ledger
from workup.db import Transaction, texts
from workup.errors import WorkupError
from workup.jobs import JobRecord, NewJob, Original, parts, queries, records
from workup.types import Generation, JobRequest, Medium, NotJson, Pin, Receipt, strict_json
from workup.workflows import history, outputs
from workup_api.auth import caller
from workup_api.http import validation
from workup_api.services import lookup, submit
from workup_api.services.state import service

_AS_TEXT = ("json_schema", "tools", "chat_template_kwargs")


def evidence_of(job_ids: list[str]) -> Evidence:
    """The jobs, those that their amendments replaced, the patient's answers, and last the reviewers' decisions."""
    with service().db.read() as tx:
        jobs, known = records.get_many(tx, job_ids), set(job_ids)
        for job in jobs:
            related = [each for each in (job.amends, job.correction) if each and each not in known]
            known.update(related)
            jobs += records.get_many(tx, related)
        found = [_evidence_of(tx, job) for job in jobs]
        answers = outputs.answers(tx, jobs)
        for job in filter(lambda job: job.answer_seq, jobs):
            entry, answer = ledger.entry(tx, job.answer_seq or 0) or {}, answers.get(job.id)
            found.append(
                JobEvidence(entry=entry, request=answer and answer.model_dump(), output=None, fingerprint=None)
            )
        decisions = {signature.ledger_seq for job in jobs for signature in job.signatures}
        decisions.update(history.rejections_of(tx, [job.id for job in jobs if job.rejected]))
        for seq in sorted(decisions):
            found.append(JobEvidence(entry=ledger.entry(tx, seq) or {}, request=None, output=None, fingerprint=None))
    lookup.note_read(jobs, download=True)
    return Evidence(jobs=found)


def _evidence_of(tx: Transaction, job: JobRecord) -> JobEvidence:
    if not (job.ledger_seq and job.receipt):
        raise WorkupError("not_ended", f"Job {job.id} has not ended. Wait for it, or cancel it.")
    generation, result = queries.generation(tx, job), queries.result(tx, job)
    if job.original and job.receipt.request_sha256 != job.original.receipt.request_sha256:
        # A replay has its generation from the start, but its receipt covers that only if a worker took it up.
        generation = None
    return JobEvidence(
        entry=ledger.entry(tx, job.ledger_seq) or {},
        request=generation.hashed_form if generation else None,
        output=result.text if result else None,
        fingerprint=ledger.fingerprint(tx, job.receipt.engine_sha256),
    )


def from_store(jobs: list[JobRecord], release: str | None) -> list[NewJob]:
    """A replay of each job that produced an output, valid or not: on its own release, unless one is named."""
    replays: list[NewJob] = []
    if not all(job.ended for job in jobs):
        raise WorkupError("not_ended", "Only what has ended can be replayed. Wait for it.")
    for job in jobs:
        if job.receipt and job.receipt.output_sha256:
            with service().db.read() as tx:
                asked, generation = queries.request(tx, job), queries.generation(tx, job)
                fingerprint = ledger.fingerprint(tx, job.receipt.engine_sha256) or {}
                stored = texts.get(tx, [job.id], ["answer", "item"])[job.id]
            if not (asked and generation):
                raise WorkupError("text_gone", "The text has expired or was erased. Replay from an evidence file.")
            again = asked.model_copy(update={"webhook": None, "deadline_seconds": None, "metadata": None})
            again.release, pin = release, _release_of(job.receipt, release)
            service().pins.catalog().require_stage(pin, job.stage)
            original = Original(id=job.id, receipt=job.receipt, fingerprint=fingerprint)
            replays.append(NewJob(again, generation=generation, original=original, copied_from=[job.id], release=pin))
            new = replays[-1]
            new.amended_by, new.turn, new.index = job.amended_by, job.turn, job.index
            new.more_parts = {name: parts.unhashed(job.id, stored, name) or "" for name in stored}
    if not replays:
        raise WorkupError("nothing_to_replay", "It ended before the model wrote an output, so none can be compared.")
    return replays


def media_of(evidence: JobEvidence) -> list[Medium]:
    return validation.validate(Generation, evidence.request or {}).media


def from_evidence(evidence: JobEvidence, release: str | None) -> NewJob:
    if problem := evidence.problem():
        validation.refuse(because=f"this evidence is not whole: {problem}")
    if evidence.request is None or evidence.receipt.output_sha256 is None:
        raise WorkupError("nothing_to_replay", "The evidence holds no request, or no output's hash to compare with.")
    generation = validation.validate(Generation, evidence.request)
    if generation.amendment:
        raise WorkupError("nothing_to_replay", "A person wrote this output, so there is no model's to compare.")
    if generation.sha256 != evidence.receipt.request_sha256:
        validation.refuse("request", because="it lacks a field that every request has")
    original = Original(id=evidence.entry["job_id"], receipt=evidence.receipt, fingerprint=evidence.fingerprint or {})
    pin = _release_of(evidence.receipt, release)
    job = NewJob(_as_request(generation, pin), generation=generation, original=original, release=pin)
    with service().db.read() as tx:
        stored = records.get(tx, original.id)
    if stored:
        job.brought_from = [stored.id]
        job.request.group = stored.group if caller().sees(stored.owner) else None
    return job


def _release_of(receipt: Receipt, named: str | None) -> Pin | None:
    earlier = Pin(receipt.release, receipt.release_sha256) if receipt.release and receipt.release_sha256 else None
    return service().pins.following(earlier, named)


def _as_request(generation: Generation, release: Pin | None) -> JobRequest:
    """Anyone can write an evidence file, so what it asks for is checked as any request is.

    Its messages and choices stay in the generation alone, since a stage may have more of them than a request.
    """
    shared = JobRequest.model_fields.keys() - {"messages", "choices", "on_cut"}
    fields = generation.model_dump(include=shared, exclude_none=True)
    for name in fields.keys() & _AS_TEXT:
        try:
            fields[name] = strict_json.loads(fields[name])
        except NotJson as error:
            validation.refuse("request", name, because=str(error))
    fields["response_format"] = "text" if generation.format != "json" else "json"
    if generation.raw_prompt is not None:
        fields |= {"prompt": generation.raw_prompt, "raw": True}
    asked = validation.validate(JobRequest, fields)
    whole = asked.model_copy(update={"messages": generation.messages, "choices": generation.choices})
    if not whole.has_prompt:
        validation.refuse("request", because="it has neither messages nor a raw prompt")
    submit.check(whole, release)
    return asked
