"""Runs one row, and builds its result columns.

With the same idempotency key, a second run finds the first one's jobs.
"""

import json
from typing import Any, TypeVar, cast

from workup.client import Client
from workup.datasets.records import OutputRow
from workup.errors import SetupError, WorkupError
from workup.evaluation import unattended
from workup.evaluation.labels import to_label
from workup.evaluation.options import BatchOptions
from workup.evaluation.rows import Row
from workup.types import Failure, Job, JobRequest, ReleasePin, Result, Workup, WorkupRequest

Request = TypeVar("Request", bound=JobRequest | WorkupRequest)

_HASHES = ("input_sha256", "output_sha256", "request_sha256", "engine_sha256")
# These errors fail one row. Any other would affect every row or may be temporary, so it stops the batch.
ROW_ERROR_CODES = {"invalid_request", "body_too_large", "invalid_media", "unsupported_media", "media_too_large"}


def result_column_names(options: BatchOptions) -> list[str]:
    """The first four are those of the batch script that Workup replaced.

    Programs rely on the order, so add at the end.
    """
    names = ["source_file", "prompt", "ground_truth_response", "model_output", "line", "error", "finish_reason"]
    names += ["output_text"] if options.labels and not options.constrain else []
    names += ["label_order", "other_order_output", "other_order_job_id"] if options.shuffle_labels else []
    names += ["outputs", "workup_id", "jobs"] if options.workup else []
    names += ["job_id", *_HASHES, "cut", *(["attached"] if options.attach_column else [])]
    return [*names, "confidence"] if options.confidence else names


def run_row(client: Client, options: BatchOptions, source: str, row: Row, key: str, release: ReleasePin) -> OutputRow:
    def run(request: JobRequest | WorkupRequest, key: str) -> Job | Workup:
        ended = unattended.wait(client, unattended.submit(client, with_release(request, release.name), key))
        first = ended.jobs[0] if isinstance(ended, Workup) else ended
        if first.receipt and first.receipt.release_sha256 not in (None, release.sha256):
            raise SetupError(f"The workers' stage file has changed, so {release.name} now stands for other stages.")
        return ended

    found = {"source_file": source, "prompt": row.prompt, "ground_truth_response": row.answer, "line": row.line}
    found["attached"] = row.files
    try:
        if row.problem or not row.request:
            raise WorkupError("invalid_request", str(row.problem))
        found |= result_of(run(row.request, key), options)
        found["label_order"] = row.order
        if row.control and not found["error"]:
            other = result_of(run(row.control, f"{key}-other"), options)
            found |= {"other_order_output": other.get("model_output"), "other_order_job_id": other["job_id"]}
    except WorkupError as error:
        if error.code not in {*ROW_ERROR_CODES, unattended.NEEDS_INPUT}:
            raise
        found["error"] = f"{'bad_row' if error.code in ROW_ERROR_CODES else error.code}: {error.message}"
    return {name: found.get(name) for name in result_column_names(options)}


def with_release(request: Request, release: str) -> Request:
    return cast(Request, request.model_copy(update={"release": release}))


def result_of(ended: Job | Workup, options: BatchOptions) -> OutputRow:
    return _workup_columns(ended, options) if isinstance(ended, Workup) else _job_columns(ended, options)


def _job_columns(job: Job, options: BatchOptions) -> OutputRow:
    if job.result is None:
        failure = job.error or Failure(code="text_gone", message="Its output has expired or was erased.")
        return {**_receipt_columns(job), "error": f"{failure.code}: {failure.message}"}
    text = job.result.text
    output = to_label(text, options.labels) if options.labels else text
    columns_of_output = {
        "model_output": output,
        "output_text": text,
        "finish_reason": job.result.finish_reason,
        "error": None,
    }
    return {**_receipt_columns(job), **columns_of_output, "cut": job.result.cut, "confidence": _confidence(job.result)}


def _confidence(result: Result) -> dict[str, float] | None:
    """Confidence by JSON Pointer. A label is the whole output, so its pointer is empty."""
    return {"": round(max(result.probabilities.values()), 4)} if result.probabilities else result.confidence


def jobs_by_stage(workup: Workup) -> dict[str, Job | list[Job]]:
    """A stage with `for_each` has a list of jobs. A stage that was skipped or has not run is left out."""
    return {
        job.stage: job if job.index is None else [each for each in workup.jobs if each.stage == job.stage]
        for job in workup.jobs
    }


def output_of(ran: Job | list[Job] | None) -> tuple[str, Any] | None:
    """A stage's output as text and as a value. None unless all of its jobs have one."""
    if isinstance(ran, list):
        values = [output[1] for job in ran if (output := output_of(job))]
        return (json.dumps(values, ensure_ascii=False), values) if len(values) == len(ran) else None
    if not (ran and ran.result):
        return None
    return ran.result.text, ran.result.text if ran.result.json is None else ran.result.json


def _workup_columns(workup: Workup, options: BatchOptions) -> OutputRow:
    """The single-job columns describe the last stage that ran, or the job that failed."""
    stopped = [job for job in workup.jobs if job.result is None]
    last = next((job for job in stopped if job.status == "failed"), stopped[0] if stopped else workup.jobs[-1])
    found, stages = _job_columns(last, options), jobs_by_stage(workup)
    outputs = {stage: output for stage, ran in stages.items() if (output := output_of(ran))}
    if problem := _review_problem(workup, last):
        found = {**_receipt_columns(last), "error": problem}
    elif found["error"]:
        found["error"] += f" (stage {last.stage})"
    else:
        found["model_output"] = outputs[last.stage][0]
    # Each job's result, keyed by its JSON Pointer into `outputs`.
    results = {
        f"/{job.stage}" if job.index is None else f"/{job.stage}/{job.index}": job.result
        for job in workup.jobs
        if job.result and job.stage in outputs
    }
    reasons = [result.finish_reason for result in results.values() if result.finish_reason != "stop"]
    cut = [place + pointer for place, result in results.items() for pointer in result.cut or ()]
    is_checked = any(result.cut is not None for result in results.values())
    receipts = {
        stage: [*map(_receipt_columns, ran)] if isinstance(ran, list) else _receipt_columns(ran)
        for stage, ran in stages.items()
    }
    return found | {
        "finish_reason": next(iter(reasons), found.get("finish_reason")),
        "outputs": {stage: value for stage, (_, value) in outputs.items()},
        "cut": cut if is_checked else None,
        "confidence": {
            place + pointer: confidence
            for place, result in results.items()
            for pointer, confidence in (_confidence(result) or {}).items()
        },
        "workup_id": workup.id,
        "jobs": {stage: receipts.get(stage) for stage in workup.stages if stage in receipts or stage in workup.skipped},
    }


def _review_problem(workup: Workup, last: Job) -> str | None:
    """A resumed batch sees its work-ups as they are now, so a reviewer may have acted on them since they ran."""
    if workup.status == "rejected":
        return "rejected: A reviewer rejected it."
    if amended := next((job for job in workup.jobs if job.amended_by), None):
        return f"amended: A reviewer replaced the model's output. (stage {amended.stage})"
    if last.result and workup.waiting_for:
        return f"held_for_review: It waits for a reviewer. (stage {workup.waiting_for.stage})"
    if last.result and workup.status == "cancelled":
        return f"cancelled: It was withdrawn while it waited for a reviewer or for input. (stage {last.stage})"
    return None


def _receipt_columns(job: Job) -> OutputRow:
    return {"job_id": job.id, **{name: getattr(job.receipt, name, None) for name in _HASHES}}
