"""An evidence file: what jobs were asked and what they answered, with the proof that the ledger records it."""

from collections.abc import Iterable
from typing import Any, Literal

import rfc8785
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workup.audit import entries, proofs
from workup.audit.entries import LedgerError
from workup.audit.heads import Head
from workup.audit.keyfile import is_valid_signature
from workup.audit.narrative import describe_entries
from workup.audit.verification import NO_PUBLIC_KEY, Verdict, verify
from workup.types import Receipt, hash_structure, hash_text


class JobEvidence(BaseModel):
    """One ledger entry, with the text that it records. Hashes in `entry` cover every field except `proof`."""

    model_config = ConfigDict(extra="forbid")

    entry: dict[str, Any] = Field(description="The ledger entry of a job, an answer, a decision or a person.")
    opening: dict[str, Any] | None = Field(
        default=None, description="The `receipt` and `salt` that hash to the entry's `commitment`. Null once erased."
    )
    request: dict[str, Any] | None = Field(
        description="What the model was asked. Null if no worker started the job, or its text is gone."
    )
    output: str | None = Field(
        description="What the model wrote. Null if the job did not succeed, or its text is gone."
    )
    fingerprint: dict[str, Any] | None = Field(description="The model and engine that ran the job. Null if none did.")
    proof: proofs.Proof = Field(
        default=[], description="The Merkle proof that the evidence's `head` includes this entry."
    )

    @property
    def is_signature(self) -> bool:
        return self.entry.get("kind") == "signature"

    @property
    def is_job(self) -> bool:
        """False for a patient's answer, a reviewer's signature or rejection, and a person's name."""
        return self.entry.get("kind") == "job"

    @property
    def receipt(self) -> Receipt:
        return Receipt.model_validate((self.opening or self.entry).get("receipt", {}))

    def problem(self) -> str | None:
        """Describes the first field that disagrees with the ledger entry, or returns None if all agree."""
        subject = self.entry.get("owner" if self.entry.get("kind") == "person" else "job_id")
        if not (entries.hash_matches(self.entry) and isinstance(subject, str)):
            return "its ledger entry was changed"
        try:
            if self.opening is not None and hash_structure(self.opening) != self.entry.get("commitment"):
                return "its receipt or its salt does not match its ledger entry"
            receipt = self.receipt
            checks = {
                "request": self.request is None or hash_structure(self.request) == receipt.request_sha256,
                "output": self.output is None or hash_text(self.output) == receipt.output_sha256,
                "fingerprint": (self.fingerprint and hash_structure(self.fingerprint)) == receipt.engine_sha256,
            }
        except (ValidationError, ValueError):
            return "it holds something that cannot be hashed"
        return next((f"its {part} does not match its receipt" for part, good in checks.items() if not good), None)

    def missing_text(self) -> str | None:
        """Describes any text that the ledger entry commits to, but that this evidence does not include."""
        job_id = self.entry.get("job_id")
        if self.entry.get("status") == "succeeded" and None in (self.request, self.output):
            return f"The text of job {job_id}, which the evidence does not hold."
        if self.request is None and self.entry.get("kind") == "answer":
            return f"The answer to job {job_id}, which the evidence does not hold."
        if self.request is None and self.entry.get("names_patient"):
            return f"The patient for whom entry {self.entry['seq']} was signed, whom the evidence does not name."
        return None


class Evidence(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["evidence"] = "evidence"
    format: Literal[1, 2] = 1
    jobs: list[JobEvidence] = Field(min_length=1, description="The ledger entries, each with its text and proof.")
    head: Head | None = Field(default=None, description="The ledger's signed head when the evidence was exported.")
    superseded: list[str] = Field(
        default=[], description="The ids of the jobs in this evidence that an amendment had replaced."
    )
    signature: str | None = Field(
        default=None, description="The ledger key's signature over the list of entries, so that none can be left out."
    )

    @property
    def signed_bytes(self) -> bytes:
        contents = [str(job.entry.get("hash")) for job in self.jobs]
        checkpoint = self.head.checkpoint if self.head else None
        return rfc8785.dumps(
            {"kind": self.kind, "entries": contents, "superseded": self.superseded, "checkpoint": checkpoint}
        )


def verify_evidence(
    evidence: Evidence,
    ledger: Iterable[str] | None = None,
    public_key: str | None = None,
    known_head: Head | None = None,
) -> Verdict:
    """Checks that each text matches its entry, and that each entry is in the ledger.

    Given the lines of a ledger export, it looks for the entries there, and also finds later amendments and rejections.
    Otherwise it checks the evidence's own inclusion proofs.
    """
    try:
        for position, job in enumerate(evidence.jobs, 1):
            if problem := job.problem():
                raise LedgerError(f"Job {position} of the evidence: {problem}.")
        if ledger is None:
            verdict = _verify_with_proofs(evidence, public_key)
        else:
            verdict = _verify_with_export(evidence, ledger, public_key, known_head)
    except LedgerError as error:
        return Verdict(ok=False, entries=0, problem=error.message)
    verdict.unproven += [gap for job in evidence.jobs if verdict.ok and (gap := job.missing_text())]
    return verdict


def _verify_with_proofs(evidence: Evidence, public_key: str | None) -> Verdict:
    if not (head := evidence.head):
        raise LedgerError("This evidence has no proofs. Export it again, or check it against a ledger export.")
    root = head.root(public_key)
    for position, job in enumerate(evidence.jobs, 1):
        if not proofs.is_included(job.entry, job.proof, head.count, root):
            raise LedgerError(f"Job {position} of the evidence: its proof does not lead to the signed checkpoint.")
    if not is_valid_signature(evidence.signature, evidence.signed_bytes, str(head.public_key)):
        raise LedgerError("An entry was added to the evidence, or moved or removed, after it was exported.")
    amended = {job.entry.get("amends") for job in evidence.jobs}
    unproven = [NO_PUBLIC_KEY] * (not public_key) + [f"That nothing was amended or rejected after {head.time}."]
    unproven += [_amended_caveat(job_id) for job_id in evidence.superseded if job_id not in amended]
    people = describe_entries([job.entry for job in evidence.jobs])
    return Verdict(ok=True, entries=head.count, head=head, people=people, unproven=unproven)


def _verify_with_export(
    evidence: Evidence, ledger: Iterable[str], public_key: str | None, known_head: Head | None
) -> Verdict:
    missing = {str(job.entry.get("hash")) for job in evidence.jobs}
    ids, amendments = {job.entry["job_id"] for job in evidence.jobs if job.entry.get("job_id")}, []
    rejections = []

    def look_at(entry: dict[str, Any]) -> None:
        if entry.get("kind") == "rejection" and entry["hash"] not in missing:
            rejections.extend([entry] * any(each["job_id"] in ids for each in entry["seen"]))
        missing.discard(entry["hash"])
        if str(entry.get("amends")) in ids and str(entry.get("job_id")) not in ids:
            amendments.append(entry)

    if not (verdict := verify(ledger, public_key, known_head, look_at)).ok:
        return verdict
    for position, job in enumerate(evidence.jobs, 1):
        if job.entry["hash"] in missing:
            raise LedgerError(f"Job {position} of the evidence: its entry is not in this ledger.")
    verdict.people = describe_entries([*(job.entry for job in evidence.jobs), *amendments, *rejections])
    verdict.unproven += [_amended_caveat(each["amends"]) for each in amendments]
    verdict.unproven += [
        f"That work-up {each['workup_id']} still stands: the ledger has a rejection of it." for each in rejections
    ]
    return verdict


def _amended_caveat(job_id: str) -> str:
    return f"That job {job_id} still stands: the ledger has an amendment of it."
