"""Correction and rejection rates by week, release, stage and field, and the size of the reviewers' queue."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import Any

from workup.db import Transaction, to_datetime
from workup.jobs import JobRecord, queries
from workup.schemas.traversal import children, json_pointer
from workup.types import Generation, Result
from workup.types.drift import Drift, DriftRow, FieldCorrections
from workup.workflows.dataset import model_written_job

_DAY_MS = 86_400_000
# Weeks are numbered from the Monday before 1970-01-01, which was a Thursday.
_GROUP_COLUMNS = "(j.finished / 86400000 + 3) / 7 AS week, r.name AS release, j.stage"
_REVIEWED = """
    LEFT JOIN wu_releases r ON r.id = j.release_id
    WHERE (j.reviewed OR j.rejected) AND j.finished >= :since
    AND j.status = 'succeeded' AND j.amends IS NULL AND (j.reviewed OR j.superseded_by IS NULL)"""
_TOTALS = f"""
    SELECT {_GROUP_COLUMNS}, count(*) AS reviewed, count(CASE WHEN j.rejected THEN 1 END) AS rejected,
        count(coalesce(j.correction, a.id)) AS corrected
    FROM wu_jobs j LEFT JOIN wu_jobs a ON a.id = j.superseded_by AND a.amends = j.id {_REVIEWED} GROUP BY 1, 2, 3"""
_FIELDS = f"""
    SELECT {_GROUP_COLUMNS}, c.field, count(*) AS corrected
    FROM wu_jobs j JOIN wu_corrected_fields c ON c.job_id = j.id {_REVIEWED} GROUP BY 1, 2, 3, 4"""


def record_amendment(tx: Transaction, amended: JobRecord, generation: Generation, result: Result) -> None:
    """Records the fields in which an amendment differs from the model's own output."""
    job = model_written_job(tx, amended)
    tx.run("DELETE FROM wu_corrected_fields WHERE job_id = :id", id=job.id)
    if generation.json_schema and (written := queries.result(tx, job)):
        changed = _changed_fields(
            written.json, result.json, set(_property_names(json.loads(generation.json_schema))), ""
        )
        rows = ({"id": job.id, "field": field} for field in set(changed) if field)
        tx.run_many("INSERT INTO wu_corrected_fields VALUES (:id, :field)", rows)


def report(tx: Transaction, weeks: int) -> Drift:
    last = (tx.now // _DAY_MS + 3) // 7
    since, fields = _week_start_ms(last - weeks + 1), defaultdict[tuple[Any, ...], dict[str, int]](dict)
    for row in tx.rows(_FIELDS, since=since):
        fields[row["week"], row["release"], row["stage"]][row["field"]] = row["corrected"]
    items = []
    for row in sorted(tx.rows(_TOTALS, since=since), key=lambda row: (row["week"], row["release"] or "", row["stage"])):
        counts, reviewed = sorted(fields[row["week"], row["release"], row["stage"]].items()), row["reviewed"]
        rates = {"correction_rate": row["corrected"] / reviewed, "rejection_rate": row["rejected"] / reviewed}
        own = {field: FieldCorrections(corrected=count, correction_rate=count / reviewed) for field, count in counts}
        items.append(DriftRow(**row | rates | {"week": _monday(row["week"]), "fields": own}))
    return Drift(weeks=[_monday(week) for week in range(last - weeks + 1, last + 1)], items=items)


def review_queue(tx: Transaction) -> tuple[int, float]:
    """Returns how many work-ups wait for a reviewer, and how many seconds the oldest has waited."""
    sql = """
        SELECT count(*) AS size, min(coalesce(waiting_since, created)) AS since
        FROM wu_workups WHERE status = 'needs_review'"""
    (row,) = tx.rows(sql)
    return row["size"], max(0, tx.now - (row["since"] or tx.now)) / 1000


def _week_start_ms(week: int) -> int:
    return (7 * week - 3) * _DAY_MS


def _monday(week: int) -> date:
    return to_datetime(_week_start_ms(week)).date()


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        for _, child in children(schema):
            yield from _property_names(child)


def _changed_fields(before: Any, after: Any, names: set[str], path: str) -> Iterator[str]:
    """Yields the JSON Pointers of the fields that differ.

    A key that the schema does not name may be patient text, so a change under it is reported for the enclosing object.
    """
    if not (isinstance(before, dict) and isinstance(after, dict)):
        yield from [path] * (before != after)
        return
    for key in before.keys() | after.keys():
        if key in names and key in before and key in after:
            yield from _changed_fields(before[key], after[key], names, path + json_pointer(key))
        elif (key in before, before.get(key)) != (key in after, after.get(key)):
            yield path + json_pointer(key) if key in names else path
