"""Gathers the variables for a stage's template from the jobs and canvas notes that came before it."""

import json
from collections import defaultdict

from workup.db import Transaction
from workup.errors import JobError
from workup.jobs import JobRecord, queries
from workup.stages import StageContext
from workup.types import JobRequest, ParentJob
from workup.workflows import holds, outputs, records, rules


def gather_context(
    tx: Transaction, job: JobRecord, request: JobRequest, needs_text: bool
) -> tuple[StageContext, ParentJob | None]:
    """Returns the template's context, and the job's parent for its receipt."""
    context = StageContext(case=request.case, inputs={job.stage: request.input} if request.input else {})
    context.is_step, context.is_reviewed = bool(job.workup or job.on_canvas), job.may_be_held
    if job.workup:
        return context, _from_workup(tx, job, context)
    return context, _from_sources(tx, job, context, needs_text)


def _from_workup(tx: Transaction, job: JobRecord, context: StageContext) -> ParentJob | None:
    (workup,) = records.get_many(tx, [str(job.workup)])
    earlier, context.item = outputs.steps_before(workup, job), outputs.item_of(tx, job)
    results = outputs.results(tx, earlier)
    # Every job of a stage has the same input, and the very first has the case.
    for each in {each.stage: each for each in reversed(earlier)}.values():
        if (request := queries.request(tx, each)) and request.input and each.stage != job.stage:
            context.inputs[each.stage] = request.input
        if request and request.case:
            context.case, context.case_job = request.case, each.id
    if context.case:
        context.case = outputs.transcript(context.case, earlier, results, outputs.answers(tx, earlier))
    for stage, found in outputs.by_stage(earlier, results, workup.skipped, holds.stages_of(tx, workup)).items():
        context.outputs[stage] = (
            json.dumps(list(map(outputs.value_of, found)), ensure_ascii=False)
            if isinstance(found, list)
            else found.text
        )
    context.unsigned = [result for each, result in zip(earlier, results, strict=True) if not each.signatures][::-1]
    return _as_parent(earlier[-1]) if earlier else None


def _as_parent(record: JobRecord) -> ParentJob:
    return ParentJob(job_id=record.id, output_sha256=record.receipt and record.receipt.output_sha256)


def _from_sources(tx: Transaction, job: JobRecord, context: StageContext, needs_text: bool) -> ParentJob | None:
    """Walks the job's sources breadth first, and returns its parent.

    The nearest case or output wins. If a group has several outputs of one stage, they are joined.
    """
    parent = None
    # Each source's id, with the stage that read it.
    level, seen = dict.fromkeys(job.sources, job.stage), {job.id}
    while level and (needs_text or not parent):
        seen |= level.keys()
        written: defaultdict[str, list[str]] = defaultdict(list)
        earlier: dict[str, str] = {}
        for source, reading_stage in zip(queries.upstream(tx, list(level)), level.values(), strict=True):
            if needs_text:
                _require_usable_source(tx, job, source)
            if record := source.record:
                parent = parent or _as_parent(record)
                written[record.stage].append(source.text or "")
                if source.result and not record.signatures:
                    context.unsigned.append(source.result)
                if needs_text and not context.case and source.request and source.request.case:
                    context.case, context.case_job = source.request.case, record.id
                reading_stage, extra = record.stage, source.request.input if source.request else None
            else:
                extra = source.text
            if extra:
                context.inputs[reading_stage] = (
                    f"{context.inputs[reading_stage]}\n\n{extra}" if reading_stage in context.inputs else extra
                )
            earlier |= {each: reading_stage for each in source.sources if each not in seen}
        context.outputs = {stage: "\n\n".join(texts) for stage, texts in written.items()} | context.outputs
        level = earlier
    return parent


def _require_usable_source(tx: Transaction, job: JobRecord, source: queries.Upstream) -> None:
    if source.record and source.record.status != "succeeded":
        raise JobError("upstream_failed", f"This stage draws on job {source.id}, which has not succeeded.")
    if source.text is None:
        raise JobError("text_gone", f"This stage draws on {source.id}, whose text has expired or was erased.")
    if source.record and source.result:
        rules.require_reviewed_source(tx, job, source.record, source.result)
