"""The ledger, the access log, evidence files, and erasure by group."""

import json
from itertools import takewhile
from typing import Any

from flask import Response
from pydantic import BaseModel, Field, model_validator

from workup.accounts import shown_names
from workup.audit import Consistency, Evidence, Head, JobEvidence, Verdict, access, ledger
from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import records
from workup.types import Erased, Group, Job, Names, Occasion, Page, ReplayRequest, limits
from workup_api.auth import caller
from workup_api.http import Paging, Router
from workup_api.services import lookup, readers, replay, service, submit
from workup_api.services.erase import erase
from workup_api.services.evidence import evidence_of
from workup_api.services.signer import Signer

router = Router("Audit")

_LINES = "application/x-ndjson"


class Entries(Page[dict[str, Any]]):
    """Ledger entries, as docs/reference/formats.md describes them."""

    names: Names = Field(default={})


class AccessEntries(Page[dict[str, Any] | Occasion]):
    """Entries of the access log, as docs/reference/formats.md describes them. For a work-up or a group, occasions."""

    names: Names = Field(default={})
    refused_this_minute: int = Field(description="Refused keys that have no entry yet, since their minute is not over.")


class AccessPaging(Paging):
    job: str | None = Field(None, max_length=64, description="Only the entries about this job's text.")
    workup: str | None = Field(None, max_length=64, description="Who read its text, or that of its reruns and replays.")
    group: Group | None = Field(None, description="The same for every job in this group.")

    @model_validator(mode="after")
    def _has_one_subject(self) -> "AccessPaging":
        if sum(each is not None for each in (self.job, self.workup, self.group)) > 1:
            raise ValueError("give only one of `job`, `workup` and `group`")
        return self


class Earlier(BaseModel):
    count: int = Field(ge=0, le=limits.EXACT_INTEGER, description="That of an earlier head.")


def _entries(table: str, query: Paging) -> dict[str, Any]:
    last = (seen := query.cursor or 0) + query.limit
    with service().db.read() as tx:
        items = [json.loads(line) for line in ledger.page(tx, seen + 1, last, table)]
        cursor = last if last < ledger.count(tx, table) else None
        return {"items": items, "next_cursor": cursor, "names": _names(tx, items)}


def _names(tx: Transaction, entries: list[Any]) -> dict[str, str]:
    """An entry that was tampered with may be any JSON."""
    fields = ("owner", "by", "amended_by", "reader", "person")
    return shown_names(tx, (entry.get(name) for entry in entries if isinstance(entry, dict) for name in fields))


def _export(signer: Signer) -> Response:
    """It breaks off before its head if the caller's key is revoked meanwhile."""
    is_valid, lines = caller().is_valid, enumerate(signer.export(signer.head()), 1)
    allowed = takewhile(lambda each: each[0] % 1_000 or is_valid(), lines)
    return Response((f"{line}\n" for _, line in allowed), mimetype=_LINES)


@router.route("GET", "/v1/ledger", access="auditor")
def list_entries(query: Paging) -> Entries:
    """Page through the ledger, oldest first. The cursor is the number of the last entry seen."""
    return Entries(**_entries(ledger.LEDGER, query))


@router.route("GET", "/v1/ledger/head", access="any_role")
def get_head() -> Head:
    """The ledger's length and last hash, signed. A head that does not extend the last signed one is refused."""
    return service().signer.head()


@router.route("GET", "/v1/ledger/consistency", access="any_role")
def get_consistency(query: Earlier) -> Consistency:
    """The signed head, with the proof that it extends an earlier one. It holds no entry."""
    return service().signer.consistency(query.count)


@router.route("GET", "/v1/ledger/export", access="auditor", media=_LINES)
def export_ledger() -> Response:
    """The whole ledger as JSON Lines, with the signed head as its last line."""
    return _export(service().signer)


@router.route("GET", "/v1/ledger/verify", access="auditor")
def verify_ledger() -> Verdict:
    """Check every entry here on the server. An auditor checks an export instead."""
    return service().signer.verify()


@router.route("GET", "/v1/access", access="auditor")
def list_access(query: AccessPaging) -> AccessEntries:
    """Who read which job's text and when, and how many keys were refused. Oldest first, paged as the ledger is.

    With `workup` or `group`, each item is one person's occasion of reading, and not an entry. Asking is not a read.
    """
    refused = service().access_log.store_refusals()
    if query.job is not None:
        page = _entries_about(query.job, query)
    elif query.workup is not None or query.group is not None:
        page = _occasions(query)
    else:
        page = _entries(ledger.ACCESS, query)
    return AccessEntries(**page, refused_this_minute=refused)


def _entries_about(job_id: str, query: Paging) -> dict[str, Any]:
    with service().db.read() as tx:
        if not records.get(tx, job_id):
            raise WorkupError("not_found", "There is no job with this id.")
        found = access.about(tx, [job_id], query.cursor or 0, query.limit + 1)
        cursor = found[query.limit - 1]["seq"] if len(found) > query.limit else None
        return {"items": found[: query.limit], "next_cursor": cursor, "names": _names(tx, found)}


def _occasions(query: AccessPaging) -> dict[str, Any]:
    with service().db.read() as tx:
        every = readers.of_group(tx, query.group) if query.group else readers.of_workup(tx, str(query.workup))
    found = [each for each in every if each.entries[0] > (query.cursor or 0)]
    cursor = found[query.limit - 1].entries[0] if len(found) > query.limit else None
    return {"items": found[: query.limit], "next_cursor": cursor}


@router.route("GET", "/v1/access/head", access="auditor")
def get_access_head() -> Head:
    """The access log's length and last hash, signed as the ledger's head is."""
    return service().access_signer.head()


@router.route("GET", "/v1/access/export", access="auditor", media=_LINES)
def export_access() -> Response:
    """The whole access log as JSON Lines, with its signed head as the last line."""
    return _export(service().access_signer)


@router.route("GET", "/v1/access/verify", access="auditor")
def verify_access() -> Verdict:
    """Check every entry of the access log here on the server."""
    return service().access_signer.verify()


@router.route("GET", "/v1/jobs/<job_id>/evidence")
def job_evidence(job_id: str) -> Evidence:
    """A job's request, output, receipt and fingerprint, in a file that verifies and replays without the stored text."""
    return evidence_of([lookup.job_record(job_id).id])


@router.route("GET", "/v1/workups/<workup_id>/evidence")
def workup_evidence(workup_id: str) -> Evidence:
    """The evidence of each stage of a work-up."""
    return evidence_of([job.id for job in lookup.workup_record(workup_id).steps])


@router.route("GET", "/v1/groups/<group>/evidence")
def group_evidence(group: str) -> Evidence:
    """The evidence of every job in a group."""
    return evidence_of(lookup.group(group))


@router.route("POST", "/v1/replays", creates="/v1/jobs", bodies=limits.EVIDENCE_BODIES, media_in=replay.media_of)
def replay_evidence(body: JobEvidence, query: ReplayRequest) -> Job:
    """Run one job of an evidence file again. When the new job ends, its `replay` says identical, or what differs."""
    return submit.submit_job(lambda: replay.from_evidence(body, query.release))


@router.route("DELETE", "/v1/groups/<group>")
def erase_group(group: str) -> Erased:
    """Erase the text of a group's jobs, and of those made from them. Only an admin reaches every owner's."""
    erased = erase(lookup.group(group))
    if (owner := caller().scope) is None:
        return erased
    notice = f"This covered only the jobs of the owner {owner}. Other owners' jobs in the group need an admin key."
    return erased.model_copy(update={"owner": owner, "notice": notice})
