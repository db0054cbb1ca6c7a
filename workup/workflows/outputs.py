"""A work-up's text, as its expressions and its later stages read it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from workup.db import Transaction, texts
from workup.errors import JobError
from workup.jobs import JobRecord, parts
from workup.stages import Stage
from workup.types import Message, Patient, Result, ResumeRequest
from workup.types.interviews import MODEL_SPEAKER_NAME, Answer, question_in
from workup.workflows.records import WorkupRecord


def options(tx: Transaction, workup: WorkupRecord) -> ResumeRequest:
    """Returns the options for the work-up's new jobs, with every stage's input."""
    stored = parts.unhashed_part(workup.id, texts.get(tx, [workup.id], ["request"])[workup.id], "request")
    if stored is None:
        raise _text_gone_error()
    return ResumeRequest.model_validate_json(stored)


def patient(tx: Transaction, workup: WorkupRecord) -> Patient | None:
    stored = parts.unhashed_part(workup.id, texts.get(tx, [workup.id], ["patient"])[workup.id], "patient")
    return Patient.model_validate_json(stored) if stored else None


def results(tx: Transaction, jobs: Sequence[JobRecord]) -> list[Result]:
    """Returns the results of jobs that have succeeded. Raises `text_gone` if one has expired or was erased."""
    stored = texts.get(tx, [job.id for job in jobs], ["result"])
    found = [result for job in jobs if (result := parts.verified_result(job, stored[job.id]))]
    if len(found) < len(jobs):
        raise _text_gone_error()
    return found


def value_of(result: Result) -> Any:
    return result.text if result.json is None else result.json


def by_stage(
    jobs: Sequence[JobRecord], found: Sequence[Result], skipped: Sequence[str], stages: Mapping[str, Stage]
) -> dict[str, Result | list[Result]]:
    """Groups results by stage. A fan-out has a list, which is empty if it was skipped. An interview has its latest."""
    lists: dict[str, list[Result]] = {name: [] for name in skipped if name in stages and stages[name].for_each}
    single = {job.stage: result for job, result in zip(jobs, found, strict=True) if job.index is None}
    for job, result in zip(jobs, found, strict=True):
        if job.index is not None:
            lists.setdefault(job.stage, []).append(result)
    return {**single, **lists}


def expression_values(
    tx: Transaction, workup: WorkupRecord, jobs: Sequence[JobRecord], stages: Mapping[str, Stage]
) -> dict[str, Any]:
    found = by_stage(jobs, results(tx, jobs), workup.skipped, stages)
    return {
        name: list(map(value_of, each)) if isinstance(each, list) else value_of(each) for name, each in found.items()
    }


def steps_before(workup: WorkupRecord, job: JobRecord) -> list[JobRecord]:
    """Returns the steps whose outputs this job may read. Other items of its own fan-out are left out."""
    ids = [each.id for each in workup.steps]
    earlier = workup.steps[: ids.index(job.id) if job.id in ids else None]
    return [each for each in earlier if job.index is None or each.stage != job.stage]


def item_of(tx: Transaction, job: JobRecord) -> str | None:
    """Returns the JSON of a fan-out job's item, or None for any other job."""
    return None if job.index is None else parts.unhashed_part(job.id, texts.get(tx, [job.id], ["item"])[job.id], "item")


def answers(tx: Transaction, jobs: Sequence[JobRecord]) -> dict[str, Answer]:
    """Returns the patient's answers, by the id of the job that asked each question."""
    stored = texts.get(tx, [job.id for job in jobs if job.turn], ["answer"])
    found = {job.id: parts.unhashed_part(job.id, stored[job.id], "answer") for job in jobs}
    if any(job.answer_seq and job.text_state == "kept" and not found[job.id] for job in jobs):
        raise parts.altered_error(jobs[0].workup or "", "answers")
    return {job_id: Answer(**json.loads(text)) for job_id, text in found.items() if text}


def transcript(
    case: str | list[Message], jobs: Sequence[JobRecord], found: Sequence[Result], given: Mapping[str, Answer]
) -> str | list[Message]:
    """Returns the case, followed by each question and its answer. Unanswered questions are left out."""
    turns = []
    for job, result in zip(jobs, found, strict=True):
        if job.id in given:
            turns.append(Message(role="assistant", name=MODEL_SPEAKER_NAME, content=question_in(result)))
            turns.append(Message(role="user", content=given[job.id].text))
    return [*([Message(role="user", content=case)] if isinstance(case, str) else case), *turns] if turns else case


def _text_gone_error() -> JobError:
    return JobError("text_gone", "The work-up's text has expired or was erased.")
