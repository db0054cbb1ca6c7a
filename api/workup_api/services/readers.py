"""Who read a work-up's or a group's text. It reads ids and the access log, and never the text."""

from datetime import datetime, timedelta
from typing import Any

from workup.accounts import display_names
from workup.audit import access
from workup.db import Transaction
from workup.errors import WorkupError
from workup.jobs import lists
from workup.types import AccessSummary
from workup.workflows import records

_MAX_GAP_BETWEEN_VIEWS = timedelta(minutes=30)
# The jobs, and everything that erasing them would reach: later stages, amendments, reruns and replays.
_WITH_COPIES = """
    WITH RECURSIVE found (id) AS (
        SELECT id FROM wu_jobs WHERE id IN :ids UNION SELECT copy FROM wu_copies JOIN found ON origin = found.id)
    SELECT j.id, j.workup FROM found JOIN wu_jobs j ON j.id = found.id"""
_LEGACY_DOWNLOAD_ROUTES = ("GET /v1/workups/<workup_id>/evidence", "GET /v1/groups/<group>/evidence", "GET /v1/dataset")


def of_workup(tx: Transaction, workup_id: str) -> list[AccessSummary]:
    if not (workup := records.get(tx, workup_id)):
        raise WorkupError("not_found", "There is no work-up with this id.")
    own = records.all_jobs(tx, workup.id)
    return _occasions(tx, _with_copies(tx, own) | dict.fromkeys(own, workup.id))


def of_group(tx: Transaction, group: str) -> list[AccessSummary]:
    if not (own := lists.group_job_ids(tx, None, group)):
        raise WorkupError("not_found", "No job is in this group.")
    return _occasions(tx, _with_copies(tx, own))


def _with_copies(tx: Transaction, job_ids: list[str]) -> dict[str, str | None]:
    """Each job's work-up, by the job's id."""
    return {row["id"]: row["workup"] for row in tx.rows(_WITH_COPIES, ids=job_ids)}


def _occasions(tx: Transaction, workup_of: dict[str, str | None]) -> list[AccessSummary]:
    """Groups the access log's entries by reader and action, oldest first."""
    entries = access.entries_about(tx, list(workup_of))
    names = display_names(tx, (entry["reader"] for entry in entries))
    occasions: list[AccessSummary] = []
    latest: dict[tuple[str, str], AccessSummary] = {}
    for entry in entries:
        reader, action, at = entry["reader"], _action(entry), datetime.fromisoformat(entry["time"])
        occasion = latest.get((reader, action))
        if not occasion or action == "download" or at - occasion.last_at >= _MAX_GAP_BETWEEN_VIEWS:
            facts = {"reader": reader, "name": names.get(reader, reader), "action": action}
            occasion = AccessSummary(**facts, first_at=at, last_at=at, workups=[], jobs=[], via=[], entries=[])
            occasions.append(occasion)
            latest[reader, action] = occasion
        occasion.last_at = at
        occasion.jobs += [job for job in entry["jobs"] if job in workup_of]
        occasion.via.append(entry["via"])
        occasion.entries.append(entry["seq"])
    for occasion in occasions:
        occasion.jobs, occasion.via = list(dict.fromkeys(occasion.jobs)), list(dict.fromkeys(occasion.via))
        occasion.workups = list(dict.fromkeys(filter(None, map(workup_of.get, occasion.jobs))))
    return occasions


def _action(entry: dict[str, Any]) -> str:
    """Earlier versions did not record the action, and their console fetched a job's evidence just to show a page."""
    if entry["via"] == "GET /v1/jobs/<job_id>/evidence":
        return str(entry.get("action", "unknown"))
    return str(entry.get("action", "download" if entry["via"] in _LEGACY_DOWNLOAD_ROUTES else "view"))
