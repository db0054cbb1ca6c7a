"""The ledger, evidence files, and erasure by group."""

import json
from collections.abc import Iterator
from typing import Any

from flask import Response

from workup.audit import Evidence, Head, JobEvidence, LedgerError, Verdict, verify
from workup.store import Database, erasure, ledger
from workup.types import Erased, Job, Page, limits
from workup_api.auth import caller
from workup_api.http import Paging, Router
from workup_api.services import lookup, replay, service, submit

router = Router("Audit")


class Entries(Page[dict[str, Any]]):
    """Ledger entries, as docs/reference/formats.md describes them."""


def _export(db: Database, head: Head) -> Iterator[str]:
    yield from ledger.lines(db, 1, head.count)
    yield head.model_dump_json()


@router.route("GET", "/v1/ledger", access="admin")
def list_entries(query: Paging) -> Entries:
    """Page through the ledger, oldest first. The cursor is the number of the last entry seen."""
    db, seen = service().db, query.cursor or 0
    last = seen + query.limit
    items = [json.loads(line) for line in ledger.lines(db, seen + 1, last)]
    return Entries(items=items, next_cursor=last if last < ledger.count(db) else None)


@router.route("GET", "/v1/ledger/head")
def get_head() -> Head:
    """The ledger's length and last hash, signed. A head that does not extend the last signed one is refused."""
    return service().signer.head()


@router.route("GET", "/v1/ledger/export", access="admin", media="application/x-ndjson")
def export_ledger() -> Response:
    """The whole ledger as JSON Lines, with the signed head as its last line."""
    lines = _export(service().db, service().signer.head())
    return Response((f"{line}\n" for line in lines), mimetype="application/x-ndjson")


@router.route("GET", "/v1/ledger/verify", access="admin")
def verify_ledger() -> Verdict:
    """Check every entry here on the server. An auditor checks an export instead."""
    db, signer = service().db, service().signer
    known = signer.last_signed()
    try:
        return verify(_export(db, signer.head()), signer.public_key, known)
    except LedgerError as error:
        return Verdict(ok=False, entries=ledger.count(db), problem=error.message, first_bad_entry=error.seq)


@router.route("GET", "/v1/jobs/<job_id>/evidence")
def job_evidence(job_id: str) -> Evidence:
    """A job's request, output, receipt and fingerprint, in a file that verifies and replays without Redis's text."""
    return replay.evidence_of([lookup.job(job_id)])


@router.route("GET", "/v1/workups/<workup_id>/evidence")
def workup_evidence(workup_id: str) -> Evidence:
    """The evidence of each stage of a work-up."""
    return replay.evidence_of(lookup.workup(workup_id).jobs)


@router.route("GET", "/v1/groups/<group>/evidence")
def group_evidence(group: str) -> Evidence:
    """The evidence of every job in a group."""
    return replay.evidence_of([lookup.job(each) for each in lookup.group(group)])


@router.route("POST", "/v1/replays", creates="/v1/jobs", bodies=limits.EVIDENCE_BODIES)
def replay_evidence(body: JobEvidence) -> Job:
    """Run one job of an evidence file again. When the new job ends, its `replay` says identical, or what differs."""
    return submit.submit_job(replay.from_evidence(body))


@router.route("DELETE", "/v1/groups/<group>")
def erase_group(group: str) -> Erased:
    """Erase the text of a group's jobs, and of those made from them. Only an admin reaches every owner's."""
    erased = erasure.erase(service().db, lookup.group(group), caller().name)
    if (owner := caller().scope) is None:
        return Erased(jobs=erased)
    notice = f"This covered only the jobs of the owner {owner}. Other owners' jobs in the group need an admin key."
    return Erased(jobs=erased, owner=owner, notice=notice)
