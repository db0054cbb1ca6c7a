"""Decides which of a work-up's outputs are held for review, by applying its review rules."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from workup.db import Transaction
from workup.errors import JobError
from workup.jobs import JobRecord
from workup.jobs import records as job_records
from workup.stages import Stage
from workup.stages.control_flow import ITEM_VARIABLE
from workup.types import HoldReason, Result, ReviewRules
from workup.workflows import outputs, records, rules
from workup.workflows.records import WorkupRecord


def stages_of(tx: Transaction, workup: WorkupRecord) -> Mapping[str, Stage]:
    """Returns the stages of the work-up's release. There are none until the first worker has loaded its model."""
    sql = "SELECT sha256 FROM wu_releases JOIN wu_definitions USING (sha256) WHERE id = :id"
    return {
        name: stage
        for outline in rules.outlines_of(tx, tx.column(sql, id=workup.release_id or 0))
        for name, stage in outline.stages.items()
    }


def add_rules(tx: Transaction, workup: WorkupRecord) -> None:
    """Adds the current rules of the work-up's release and of the default release. Rules are never removed."""
    hashes = {*(workup.ruled_by or ()), *rules.release_hashes_in_force(tx, workup.release_id)}
    records.update(tx, workup, ruled_by=sorted(hashes))


def rules_of(tx: Transaction, workup: WorkupRecord, optional: Sequence[str] = ()) -> ReviewRules:
    outlines = rules.outlines_of(tx, workup.ruled_by or [])
    own = stages_of(tx, workup) if workup.skipped else {}
    skipped = {name: own.get(name) or Stage() for name in workup.skipped}
    return rules.for_stages(outlines, workup.chain, workup.stages, optional, skipped)


def variables_of(tx: Transaction, workup: WorkupRecord, job: JobRecord, result: Result) -> Callable[[], dict[str, Any]]:
    """Returns a lazy reader of the variables for an expression about this job's output."""

    @cache
    def read() -> dict[str, Any]:
        earlier = outputs.expression_values(tx, workup, outputs.steps_before(workup, job), stages_of(tx, workup))
        item = outputs.item_of(tx, job)
        return earlier | {job.stage: outputs.value_of(result)} | ({ITEM_VARIABLE: json.loads(item)} if item else {})

    return read


def for_new_output(tx: Transaction, workup: WorkupRecord, job: JobRecord, result: Result) -> list[HoldReason]:
    """Returns why an output must be held. Raises `JobError` if a rule of the job's own release cannot be evaluated."""
    if workup.skips_review or workup.replay_of:
        return []
    if not workup.ruled_by:
        add_rules(tx, workup)
    if not (found := rules_of(tx, workup)).get(job.stage):
        return []
    own = stages_of(tx, workup).get(job.stage)
    return rules.evaluate(found, job.stage, result, variables_of(tx, workup, job, result), own.review if own else None)


def for_existing_output(tx: Transaction, workup: WorkupRecord, job: JobRecord, result: Result) -> list[HoldReason]:
    """Like `for_new_output`, for a job that can no longer fail. A rule that cannot be evaluated holds its output."""
    try:
        return for_new_output(tx, workup, job, result)
    except JobError:
        return ["condition"]


def reapply_rules(tx: Transaction, workup: WorkupRecord) -> None:
    """Applies the work-up's rules to the outputs that it already has, after the rules have changed."""
    jobs = [job for job in workup.outputs if not job.held]
    for job, result in zip(jobs, outputs.results(tx, jobs), strict=True):
        if held := for_existing_output(tx, workup, job, result):
            job_records.update(tx, job, held=held)
