"""An evidence file: what jobs were asked and what they answered, in a form that the ledger can vouch for."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workup.audit import entries
from workup.audit.heads import Head
from workup.audit.people import story
from workup.audit.verification import Verdict, verify
from workup.types import Receipt, hash_structure, hash_text


class JobEvidence(BaseModel):
    """A hash in `entry` covers every field. A signature or a rejection has only that; an answer is in `request`."""

    model_config = ConfigDict(extra="forbid")

    entry: dict[str, Any] = Field(description="The job's ledger entry, with its receipt.")
    request: dict[str, Any] | None = Field(description="Null if no worker came to resolve it, or its text has gone.")
    output: str | None = Field(description="Null if the job did not succeed, or its text has gone.")
    fingerprint: dict[str, Any] | None

    @property
    def is_signature(self) -> bool:
        return self.entry.get("kind") == "signature"

    @property
    def is_job(self) -> bool:
        """False for a patient's answer, and for a reviewer's signature or rejection."""
        return self.entry.get("kind") == "job"

    @property
    def receipt(self) -> Receipt:
        return Receipt.model_validate(self.entry.get("receipt"))

    def problem(self) -> str | None:
        """What in here disagrees with the receipt, if anything."""
        if not entries.is_whole(self.entry) or not isinstance(self.entry.get("job_id"), str):
            return "its ledger entry was changed"
        try:
            receipt = self.receipt
            checks = {
                "request": self.request is None or hash_structure(self.request) == receipt.request_sha256,
                "output": self.output is None or hash_text(self.output) == receipt.output_sha256,
                "fingerprint": (self.fingerprint and hash_structure(self.fingerprint)) == receipt.engine_sha256,
            }
        except (ValidationError, ValueError):
            return "it holds something that cannot be hashed"
        return next((f"its {part} does not match its receipt" for part, good in checks.items() if not good), None)


class Evidence(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["evidence"] = "evidence"
    format: Literal[1] = 1
    jobs: list[JobEvidence] = Field(min_length=1)


def verify_evidence(
    evidence: Evidence, ledger: Iterable[str], public_key: str | None = None, known_head: Head | None = None
) -> Verdict:
    """Checks the ledger, that each job's entry stands in it, and that each job's text matches its entry."""
    missing = {str(job.entry.get("hash")) for job in evidence.jobs}
    ids, amendments = {str(job.entry.get("job_id")) for job in evidence.jobs}, []
    rejections = []

    def look_at(entry: dict[str, Any]) -> None:
        if entry.get("kind") == "rejection" and entry["hash"] not in missing:
            rejections.extend([entry] * any(each["job_id"] in ids for each in entry["seen"]))
        missing.discard(entry["hash"])
        if str(entry.get("amends")) in ids and str(entry.get("job_id")) not in ids:
            amendments.append(entry)

    verdict = verify(ledger, public_key, known_head, look_at)
    for place, job in enumerate(evidence.jobs, 1) if verdict.ok else ():
        problem = job.problem() or ("its entry is not in this ledger" if job.entry["hash"] in missing else None)
        if problem:
            return Verdict(ok=False, entries=verdict.entries, problem=f"Job {place} of the evidence: {problem}.")
        if job.entry.get("status") == "succeeded" and None in (job.request, job.output):
            verdict.unproven.append(f"The text of job {job.entry['job_id']}, which the evidence does not hold.")
        if job.entry.get("kind") == "answer" and job.request is None:
            verdict.unproven.append(f"The answer to job {job.entry['job_id']}, which the evidence does not hold.")
    if verdict.ok:
        verdict.people = story([*(job.entry for job in evidence.jobs), *amendments, *rejections])
        verdict.unproven += [
            f"That job {each['amends']} still stands: the ledger has an amendment of it." for each in amendments
        ]
        verdict.unproven += [
            f"That work-up {each['workup_id']} still stands: the ledger has a rejection of it." for each in rejections
        ]
    return verdict
