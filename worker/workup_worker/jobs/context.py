"""Gathers what a stage's template may draw on, from the jobs and notes that came before it."""

from collections import defaultdict

from workup.db import Transaction
from workup.errors import JobError
from workup.jobs import JobRecord, queries
from workup.stages import Context
from workup.types import JobRequest, Parent
from workup.workflows import rules


def gather(tx: Transaction, job: JobRecord, request: JobRequest, needs_text: bool) -> tuple[Context, Parent | None]:
    """Goes back a generation at a time. The nearest case or output wins; a group's outputs of one stage are joined."""
    context = Context(case=request.case, inputs={job.stage: request.input} if request.input else {})
    context.is_step, context.is_reviewed = bool(job.workup or job.on_canvas), job.may_be_held
    parent = None
    # Each source, with the stage that took it.
    level, seen = dict.fromkeys(job.sources, job.stage), {job.id}
    while level and (needs_text or not parent):
        seen |= level.keys()
        outputs: defaultdict[str, list[str]] = defaultdict(list)
        earlier: dict[str, str] = {}
        for source, taker in zip(queries.upstream(tx, list(level)), level.values(), strict=True):
            if needs_text:
                _check(tx, job, source)
            if record := source.record:
                parent = parent or Parent(
                    job_id=record.id, output_sha256=record.receipt and record.receipt.output_sha256
                )
                outputs[record.stage].append(source.text or "")
                if source.result and not record.signatures:
                    context.unsigned.append(source.result)
                if needs_text and not context.case and source.request and source.request.case:
                    context.case, context.case_job = source.request.case, record.id
                taker, extra = record.stage, source.request.input if source.request else None
            else:
                extra = source.text
            if extra:
                context.inputs[taker] = f"{context.inputs[taker]}\n\n{extra}" if taker in context.inputs else extra
            earlier |= {each: taker for each in source.sources if each not in seen}
        context.outputs = {stage: "\n\n".join(texts) for stage, texts in outputs.items()} | context.outputs
        level = earlier
    return context, parent


def _check(tx: Transaction, job: JobRecord, source: queries.Upstream) -> None:
    if source.record and source.record.status != "succeeded":
        raise JobError("upstream_failed", f"This stage draws on job {source.id}, which has not succeeded.")
    if source.text is None:
        raise JobError("text_gone", f"This stage draws on {source.id}, whose text has expired or was erased.")
    if job.on_canvas and source.record and source.result:
        rules.require_cleared(tx, job, source.record, source.result)
