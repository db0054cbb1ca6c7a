"""The ledger, the access log, evidence files, and erasure by group."""

import json
from itertools import takewhile
from typing import Any

from flask import Response
from pydantic import BaseModel, Field, model_validator

from workup.accounts import display_names
from workup.audit import Consistency, Evidence, Head, JobEvidence, Verdict, access, ledger
from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import records
from workup.types import AccessSummary, DisplayNames, ErasureReport, Group, Job, Page, ReplayRequest, limits
from workup_api.auth import caller
from workup_api.http import PageQuery, Router
from workup_api.services import lookup, readers, replay, service, submit
from workup_api.services.erase import erase
from workup_api.services.evidence import evidence_of
from workup_api.services.signer import Signer

router = Router("Audit")

_JSON_LINES = "application/x-ndjson"


class Entries(Page[dict[str, Any]]):
    """A page of ledger entries."""

    names: DisplayNames = Field(default={})


class AccessEntries(Page[dict[str, Any] | AccessSummary]):
    """A page of the access log's entries. With `workup` or `group`, the items are grouped reads instead."""

    names: DisplayNames = Field(default={})
    refused_this_minute: int = Field(description="Requests with no valid key in this minute, which have no entry yet.")


class AccessQuery(PageQuery):
    job: str | None = Field(None, max_length=64, description="Only the entries about this job's text.")
    workup: str | None = Field(
        None, max_length=64, description="Who read this work-up's text, including its reruns and replays."
    )
    group: Group | None = Field(None, description="Who read the text of any job in this group.")

    @model_validator(mode="after")
    def _has_one_subject(self) -> "AccessQuery":
        if sum(each is not None for each in (self.job, self.workup, self.group)) > 1:
            raise ValueError("give only one of `job`, `workup` and `group`")
        return self


class ConsistencyQuery(BaseModel):
    count: int = Field(ge=0, le=limits.EXACT_INTEGER, description="The `count` of the earlier head.")


def _entries(table: str, query: PageQuery) -> dict[str, Any]:
    last = (seen := query.cursor or 0) + query.limit
    with service().db.read() as tx:
        items = [json.loads(line) for line in ledger.page(tx, seen + 1, last, table)]
        cursor = last if last < ledger.count(tx, table) else None
        return {"items": items, "next_cursor": cursor, "names": _names(tx, items)}


def _names(tx: Transaction, entries: list[Any]) -> dict[str, str]:
    """An entry that was tampered with may be any JSON."""
    fields = ("owner", "by", "amended_by", "reader", "person")
    return display_names(tx, (entry.get(name) for entry in entries if isinstance(entry, dict) for name in fields))


def _export(signer: Signer) -> Response:
    """If the caller's key is revoked during the export, it stops before the signed head."""
    is_valid, lines = caller().is_valid, enumerate(signer.export(signer.head()), 1)
    allowed = takewhile(lambda each: each[0] % 1_000 or is_valid(), lines)
    return Response((f"{line}\n" for _, line in allowed), mimetype=_JSON_LINES)


@router.route("GET", "/v1/ledger", access="auditor")
def list_entries(query: PageQuery) -> Entries:
    """List the ledger's entries, oldest first.

    The ledger is a hash chain with an entry for each job's ending, signature and erasure. It holds no patient text.
    `cursor` is the number of the last entry that you have seen.
    """
    return Entries(**_entries(ledger.LEDGER, query))


@router.route("GET", "/v1/ledger/head", access="any_role")
def get_head() -> Head:
    """Get the ledger's signed head, which is its length and last hash.

    Keep it to prove later that the ledger has only grown. If the ledger no longer extends the last signed head, the
    error is `ledger_broken`.
    """
    return service().signer.head()


@router.route("GET", "/v1/ledger/consistency", access="any_role")
def get_consistency(query: ConsistencyQuery) -> Consistency:
    """Prove that the ledger extends an earlier head.

    The response has the current signed head and a Merkle consistency proof. It contains no entries.
    """
    return service().signer.consistency(query.count)


@router.route("GET", "/v1/ledger/export", access="auditor", media_type=_JSON_LINES)
def export_ledger() -> Response:
    """Export the whole ledger as JSON Lines.

    The last line is the signed head. An export without that line is incomplete.
    """
    return _export(service().signer)


@router.route("GET", "/v1/ledger/verify", access="auditor")
def verify_ledger() -> Verdict:
    """Verify every entry of the ledger on the server.

    A broken ledger still gives status 200, with `ok` false and the first bad entry. An auditor who does not trust the
    server should verify an export instead.
    """
    return service().signer.verify()


@router.route("GET", "/v1/access", access="auditor")
def list_access(query: AccessQuery) -> AccessEntries:
    """List who read which job's text and when, oldest first.

    The access log also counts requests with no valid key. Give at most one of `job`, `workup` and `group`. With
    `workup` or `group`, each item is one download, or one person's views with less than 30 minutes between them.
    Calling this route is not logged as a read.
    """
    refused = service().access_log.store_refusals()
    if query.job is not None:
        page = _entries_about(query.job, query)
    elif query.workup is not None or query.group is not None:
        page = _occasions(query)
    else:
        page = _entries(ledger.ACCESS, query)
    return AccessEntries(**page, refused_this_minute=refused)


def _entries_about(job_id: str, query: PageQuery) -> dict[str, Any]:
    with service().db.read() as tx:
        if not records.get(tx, job_id):
            raise WorkupError("not_found", "There is no job with this id.")
        found = access.entries_about(tx, [job_id], query.cursor or 0, query.limit + 1)
        cursor = found[query.limit - 1]["seq"] if len(found) > query.limit else None
        return {"items": found[: query.limit], "next_cursor": cursor, "names": _names(tx, found)}


def _occasions(query: AccessQuery) -> dict[str, Any]:
    with service().db.read() as tx:
        every = readers.of_group(tx, query.group) if query.group else readers.of_workup(tx, str(query.workup))
    found = [each for each in every if each.entries[0] > (query.cursor or 0)]
    cursor = found[query.limit - 1].entries[0] if len(found) > query.limit else None
    return {"items": found[: query.limit], "next_cursor": cursor}


@router.route("GET", "/v1/access/head", access="auditor")
def get_access_head() -> Head:
    """Get the access log's signed head, which is its length and last hash."""
    return service().access_signer.head()


@router.route("GET", "/v1/access/export", access="auditor", media_type=_JSON_LINES)
def export_access() -> Response:
    """Export the whole access log as JSON Lines.

    The last line is the signed head. An export without that line is incomplete.
    """
    return _export(service().access_signer)


@router.route("GET", "/v1/access/verify", access="auditor")
def verify_access() -> Verdict:
    """Verify every entry of the access log on the server.

    A broken log still gives status 200, with `ok` false.
    """
    return service().access_signer.verify()


@router.route("GET", "/v1/jobs/<job_id>/evidence")
def job_evidence(job_id: str) -> Evidence:
    """Download a job's evidence file.

    It holds the request, the output, the receipt and the engine's fingerprint, with proof that the ledger records them.
    It can be verified and replayed after the server's copy of the text is gone. The job must have ended. The file
    contains patient text, and the download is logged.
    """
    return evidence_of([lookup.job_record(job_id).id])


@router.route("GET", "/v1/workups/<workup_id>/evidence")
def workup_evidence(workup_id: str) -> Evidence:
    """Download a work-up's evidence file.

    It holds the evidence of each job, with the amendments, signatures and interview answers. Every job must have ended.
    The file contains patient text, and the download is logged.
    """
    return evidence_of([job.id for job in lookup.workup_record(workup_id).steps])


@router.route("GET", "/v1/groups/<group>/evidence")
def group_evidence(group: str) -> Evidence:
    """Download one evidence file for every job in a group.

    Every job must have ended. Unless you are an admin, it covers only your own jobs.
    """
    return evidence_of(lookup.group_job_ids(group))


@router.route(
    "POST", "/v1/replays", creates="/v1/jobs", body_limit_factor=limits.EVIDENCE_BODIES, media_in=replay.media_of
)
def replay_evidence(body: JobEvidence, query: ReplayRequest) -> Job:
    """Replay a job from an evidence file.

    The body is one job from the file's `jobs`. When the new job ends, its `replay` field says whether the output is
    identical, and what differs.
    """
    return submit.submit_job(lambda: replay.from_evidence(body, query.release))


@router.route("DELETE", "/v1/groups/<group>")
def erase_group(group: str) -> ErasureReport:
    """Permanently erase the text of a group's jobs, and of the jobs made from them.

    Jobs that have not ended are cancelled. Unless you are an admin, it covers only your own jobs. `remains` lists any
    copies that Workup could not erase.
    """
    erased = erase(lookup.group_job_ids(group))
    if (owner := caller().owner_filter) is None:
        return erased
    notice = f"This covered only the jobs of the owner {owner}. Other owners' jobs in the group need an admin key."
    return erased.model_copy(update={"owner": owner, "notice": notice})
