"""Turns the outputs that reviewers accepted into training examples."""

import json
from collections.abc import Iterator

from workup.db import Transaction, texts
from workup.jobs import JobRecord, parts, queries, records
from workup.types import Generation, TemplateInput, TrainingExample


def examples(tx: Transaction, jobs: list[JobRecord], include_unsigned: bool) -> Iterator[TrainingExample]:
    """Yields an example for each accepted job that still has its text. Media stay in the prompt as content parts."""
    for job in jobs:
        original = model_written_job(tx, job)
        if job.turn and original.superseded_by:
            continue
        # A corrected question is not a step, so no signature names it. A later signature of the original covers it.
        signatures = (original if job.turn else job).signatures
        signers = [each.by for each in signatures if each.ledger_seq > (job.ledger_seq or 0)]
        if not (signers or include_unsigned):
            continue
        if not ((result := queries.result(tx, job)) and (generation := queries.generation(tx, job))):
            continue
        given, written = _template_input(tx, original, generation), queries.result(tx, original)
        yield TrainingExample(
            prompt=given.messages,
            completion=[{"role": "assistant", "content": result.text}],
            chat_template_kwargs=given.arguments,
            tools=generation.tools,
            stage=job.stage,
            group=job.group,
            workup_id=job.workup,
            job_id=job.id,
            release=job.release,
            reviewer=signers[0] if signers else job.amended_by,
            signed=bool(signers),
            amended=bool(job.amends),
            model_output=written and written.text,
            prompt_tokens_sha256=original.receipt and original.receipt.input_tokens_sha256,
            today=generation.today,
        )


def model_written_job(tx: Transaction, job: JobRecord) -> JobRecord:
    """Follows amendments back to the job whose output the model wrote."""
    while job.amends and (earlier := records.get(tx, job.amends)):
        job = earlier
    return job


def _template_input(tx: Transaction, job: JobRecord, generation: Generation) -> TemplateInput:
    """A worker stores the template's input only if it differs from the generation's own messages and arguments."""
    stored = parts.unhashed_part(job.id, texts.get(tx, [job.id], ["template_input"])[job.id], "template_input")
    if stored:
        return TemplateInput.model_validate_json(stored)
    messages = [message.model_dump(exclude_none=True) for message in generation.messages or ()]
    return TemplateInput(messages=messages, arguments=json.loads(generation.chat_template_kwargs or "{}"))
