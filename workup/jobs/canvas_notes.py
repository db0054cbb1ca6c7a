"""Canvas notes: text that a user's own Celery task passes to the next stage with `canvas.put`."""

import json
from typing import NamedTuple

from workup.db import Transaction, new_id, texts
from workup.errors import JobError
from workup.jobs.creation import UNSENT_CANVAS_TTL_MS

_FIND = """
    SELECT id, owner, "group", text_state = 'erased' AS is_erased, 1 AS is_job FROM wu_jobs WHERE id IN :ids
    UNION ALL
    SELECT id, owner, "group", NOT EXISTS (SELECT 1 FROM wu_texts t WHERE t.id = n.id), 0
    FROM wu_notes n WHERE id IN :ids"""


class ReferenceTarget(NamedTuple):
    """The job or canvas note that a reference points to."""

    id: str
    owner: str
    group: str | None
    is_erased: bool
    is_job: bool


def resolve_references(tx: Transaction, owner: str, ids: list[str]) -> list[ReferenceTarget] | None:
    """Looks up the referenced jobs and notes. Returns None unless all of them exist and belong to this owner."""
    found = {row["id"]: ReferenceTarget(**row) for row in tx.rows(_FIND, ids=ids) if row["owner"] == owner}
    return [found[each] for each in ids] if found.keys() == set(ids) else None


def put(tx: Transaction, owner: str, text: str, source_ids: list[str]) -> str:
    """Stores a canvas note, and returns its id. The note joins its sources' group, and is erased with them."""
    if (found := resolve_references(tx, owner, source_ids)) is None:
        raise JobError("invalid_reference", "`after` must refer to this key's own jobs or `canvas.put` texts.")
    if any(each.is_erased for each in found):
        raise JobError("text_gone", "The text that this needs has been erased.")
    note, group = new_id(), next((each.group for each in found if each.group), None)
    tx.insert("wu_notes", id=note, owner=owner, group=group, sources=source_ids)
    texts.put(tx, note, {"note": text})
    texts.link_copy(tx, source_ids, note)
    retention = tx.settings.retention_ms
    texts.expire_in(tx, "note", note, retention and max(UNSENT_CANVAS_TTL_MS, retention))
    return note


def sources(tx: Transaction, note: str) -> list[str]:
    return list(json.loads(tx.value("SELECT sources FROM wu_notes WHERE id = :id", id=note) or "[]"))
