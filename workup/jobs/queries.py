"""Reads jobs with their text. The cost of a read does not grow with the number of stored jobs."""

import json
from dataclasses import dataclass

from workup.db import Transaction, texts
from workup.jobs import canvas_notes, parts, records, views
from workup.jobs.records import JobRecord
from workup.types import Generation, Job, JobRequest, Result


@dataclass(frozen=True, repr=False)
class Upstream:
    """One source of a stage's input: a job with its output, or a canvas note, whose `record` is None."""

    id: str
    record: JobRecord | None
    request: JobRequest | None
    text: str | None
    sources: list[str]
    result: Result | None = None


def job(tx: Transaction, job_id: str) -> Job | None:
    return next(iter(jobs(tx, [job_id])), None)


def jobs(tx: Transaction, ids: list[str]) -> list[Job]:
    return views.show(tx, records.get_many(tx, ids))


def request(tx: Transaction, record: JobRecord) -> JobRequest | None:
    text = texts.get(tx, [record.id], ["request", "metadata"])[record.id]
    if not (job_request := parts.verified_request(tx, record, text)):
        return None
    metadata = json.loads(parts.unhashed_part(record.id, text, "metadata") or "null")
    return job_request.model_copy(update={"group": record.group, "metadata": metadata})


def generation(tx: Transaction, record: JobRecord) -> Generation | None:
    return parts.verified_generation(tx, record, texts.get(tx, [record.id], parts.GENERATION_PARTS)[record.id])


def result(tx: Transaction, record: JobRecord) -> Result | None:
    return parts.verified_result(record, texts.get(tx, [record.id], ["result"])[record.id])


def upstream(tx: Transaction, ids: list[str]) -> list[Upstream]:
    stored = {record.id: record for record in records.get_many(tx, ids)}
    text, found = texts.get(tx, ids, ["request", "result", "note"]), []
    for each in ids:
        if record := stored.get(each):
            job_request, output = (
                parts.verified_request(tx, record, text[each]),
                parts.verified_result(record, text[each]),
            )
            found.append(Upstream(each, record, job_request, output.text if output else None, record.sources, output))
        else:
            found.append(
                Upstream(
                    each, None, None, parts.unhashed_part(each, text[each], "note"), canvas_notes.sources(tx, each)
                )
            )
    return found
