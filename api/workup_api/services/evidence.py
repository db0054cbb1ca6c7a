"""Builds evidence files: what jobs did, with proof that the ledger records it."""

from typing import Any

from workup.accounts import people
from workup.audit import Evidence, JobEvidence, ledger
from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import JobRecord, queries, records
from workup.workflows import history, outputs, review
from workup_api.services import lookup
from workup_api.services.state import service


def evidence_of(job_ids: list[str]) -> Evidence:
    """Includes the jobs that amendments replaced, the patient's answers, and the reviewers' decisions and names."""
    while True:
        head = service().signer.head()
        with service().db.read() as tx:
            jobs = _with_revisions(tx, job_ids)
            found = [*(_of_job(tx, job) for job in jobs), *_answers(tx, jobs), *_decisions(tx, jobs)]
            found += _people(tx, found)
        # The head is read first, so that the evidence includes every decision that the head covers.
        if all(each.entry["seq"] <= head.count for each in found):
            break
    lookup.log_read(jobs, download=True)
    superseded = [job.id for job in jobs if job.superseded_by]
    return service().signer.add_proofs(Evidence(format=2, jobs=found, head=head, superseded=superseded))


def _with_revisions(tx: Transaction, job_ids: list[str]) -> list[JobRecord]:
    jobs, known = records.get_many(tx, job_ids), set(job_ids)
    for job in jobs:
        related = [each for each in (job.amends, job.correction) if each and each not in known]
        known.update(related)
        jobs += records.get_many(tx, related)
    return jobs


def _of_job(tx: Transaction, job: JobRecord) -> JobEvidence:
    if not (job.ledger_seq and job.receipt):
        raise WorkupError("not_ended", f"Job {job.id} has not ended. Wait for it, or cancel it.")
    generation, result = queries.generation(tx, job), queries.result(tx, job)
    if job.original and job.receipt.request_sha256 != job.original.receipt.request_sha256:
        # A replay has its generation from the start, but its receipt covers that only if a worker claimed the job.
        generation = None
    return JobEvidence(
        entry=_entry(tx, job.ledger_seq),
        opening=job.receipt.opening(job.salt) if job.salt else None,
        request=generation.hashed_form if generation else None,
        output=result.text if result else None,
        fingerprint=ledger.fingerprint(tx, job.receipt.engine_sha256),
    )


def _answers(tx: Transaction, jobs: list[JobRecord]) -> list[JobEvidence]:
    given = {job_id: answer.model_dump() for job_id, answer in outputs.answers(tx, jobs).items()}
    return [_item(_entry(tx, job.answer_seq), given.get(job.id)) for job in jobs if job.answer_seq]


def _decisions(tx: Transaction, jobs: list[JobRecord]) -> list[JobEvidence]:
    numbers = {signature.ledger_seq for job in jobs for signature in job.signatures}
    numbers.update(history.rejections_of(tx, [job.id for job in jobs if job.rejected]))
    entries = [_entry(tx, seq) for seq in sorted(numbers)]
    return [
        _item(each, review.salted_patient(tx, each["workup_id"]) if each.get("names_patient") else None)
        for each in entries
    ]


def _people(tx: Transaction, found: list[JobEvidence]) -> list[JobEvidence]:
    identities = {each.entry[role] for each in found for role in ("owner", "by", "amended_by") if role in each.entry}
    return [_item(_entry(tx, seq), None) for seq in people.entries_naming(tx, identities)]


def _item(entry: dict[str, Any], request: dict[str, Any] | None) -> JobEvidence:
    return JobEvidence(entry=entry, request=request, output=None, fingerprint=None)


def _entry(tx: Transaction, seq: int) -> dict[str, Any]:
    if (found := ledger.entry(tx, seq) or {}).get("seq") != seq:
        raise WorkupError("ledger_broken", f"Entry {seq} of the ledger was changed or removed.")
    return found
