"""Puts archived jobs and work-ups back in Redis, where every change of state is made and where workers read."""

from typing import Any

from workup.store import queries, texts
from workup.store.database import Database
from workup.store.filed import Filed, Kind

# Long enough for the caller to make its change. After that, the drain keeps whatever a live job draws on.
_PIN_MS = 60_000


def pin(db: Database, kind: Kind, ids: list[str]) -> None:
    """Those of them that exist are then in Redis."""
    found: dict[str, Filed] = {}
    removals = None
    while db.archive and ids:
        items = [{"kind": kind, "id": each, **_as_stored(each, found.get(each))} for each in ids]
        ids, removals = db.run("pin", items=items, removals=removals, ms=_PIN_MS)
        found = db.archive.find(kind, ids, with_media=True) if ids else {}
        ids = list(found)


def pin_with_sources(db: Database, job_ids: list[str]) -> None:
    """Also every job that their templates drew on, as a later stage's will."""
    seen: set[str] = set()
    while db.archive and (job_ids := [each for each in job_ids if each not in seen]):
        seen.update(job_ids)
        pin(db, "job", job_ids)
        job_ids = [source for record in queries.records(db, job_ids) if record for source in record.sources]


def _as_stored(its_id: str, filed: Filed | None) -> dict[str, Any]:
    if filed is None:
        return {}
    text = texts.to_store(its_id, filed.text)
    return {"fields": filed.fields, "text": text, "expires": filed.expires or 0, "copies": filed.copies}
