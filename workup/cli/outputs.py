"""Formats jobs and their outputs for a terminal: sections, lists and a numbered differential, for any schema."""

import re
import shutil
import textwrap
from datetime import UTC, datetime
from typing import Any

from workup.cli.terminal import format_table
from workup.errors import pluralize
from workup.evaluation.answers import as_text
from workup.types import HistoryEvent, Job, NoteDelivery, Quote, Result, Stages, WaitingFor, Workup

_RANKED = re.compile("differential|rank|diagnoses", re.IGNORECASE)
_MAX_WIDTH = 110
_CUT = " [CUT]"
_DOUBTFUL_BELOW = 0.5
_REVIEW_REMARKS = {
    "amended": "It has an amendment that nobody has signed.",
    "lapsed": "Its text expired or was erased while it waited for review.",
    "skipped": "It is a trial run, so it was not reviewed and cannot be signed.",
}


def stage_heading(stage: str, stages: Stages) -> str:
    title = next((each.title for each in stages.stages if each.name == stage), stage)
    return stage if title == stage else f"{title} ({stage})"


def step_name(job: Job) -> str:
    """The job's stage, with its question or item number if it has one."""
    return job.stage + _position(job)


def step_title(job: Job, stages: Stages) -> str:
    return stage_heading(job.stage, stages) + _position(job)


def _position(job: Job) -> str:
    return f", question {job.turn}" if job.turn else "" if job.index is None else f", item {job.index + 1}"


def describe_turn(job: Job) -> str:
    """The question and the answer, each on one line so that neither speaker's words can pose as the other's."""
    said = {"Model": job.question, "Patient": job.answer}
    return "\n".join(f"{speaker}: {_one_line(words)}" for speaker, words in said.items() if words)


def effective_status(item: Job | Workup) -> str:
    """Reports `failed` if a stored output was altered. Such a job keeps its `succeeded` status, but is unusable."""
    jobs = [item] if isinstance(item, Job) else item.jobs
    if item.status == "succeeded" and any(job.error for job in jobs):
        return "failed"
    return item.status


def describe_job(job: Job, stages: Stages) -> str:
    lines = [title := step_title(job, stages), "=" * len(title)]
    if job.index is not None and job.text_state == "kept":
        lines.append(f"For: {_one_line(job.item) if isinstance(job.item, str) else as_text(job.item)}")
    if job.question:
        lines.append(describe_turn(job))
    elif job.result:
        lines += format_value(job.result.text if job.result.parsed is None else job.result.parsed, job.result)
        lines += ["", "The patient was not asked this."] if job.turn else []
    if job.correction:
        lines += ["", f"A reviewer amended the question for the dataset, in job {job.correction}."]
    if cut := _cut_pointers(job):
        lines += ["", f"CUT: a length limit ended {cut} before the model had finished."]
    if job.amended_by:
        lines += ["", f"AMENDED by {_display_name(job, job.amended_by)}. {job.reason or ''}".strip()]
    if job.held and job.result and not job.signatures:
        lines += ["", f"UNSIGNED: this output needs review ({', '.join(job.held)})."]
    if job.superseded_by:
        lines += ["", f"SUPERSEDED by the amendment {job.superseded_by}."]
    if remark := _status_remark(job):
        lines += ["", remark] if job.result else [remark]
    hashes = job.receipt.model_dump(exclude={"parent", "input_tokens_sha256"}, exclude_none=True) if job.receipt else {}
    facts = {"job": f"{job.id}{_describe_usage(job)}", **(hashes if job.started_at or job.amends else {})}
    return "\n".join([*lines, "", *(f"  {name:15}{value}" for name, value in facts.items()), ""])


def describe_outcome(workup: Workup) -> str:
    status = effective_status(workup)
    stopped = next((job for job in workup.jobs if effective_status(job) == status), None)
    where = f" at {step_name(stopped)}" if stopped and status in ("failed", "cancelled") else ""
    lines = [f"Work-up {workup.id}: {status}{where}."]
    if patient := workup.patient:
        lines.append(f"Patient: {', '.join(filter(None, [patient.name, patient.id]))}")
    if rejection := workup.rejection:
        reason = rejection.reason or "(The reason has expired or was erased.)"
        lines.append(
            f"{_display_name(workup, rejection.by)} rejected it at {format_utc(rejection.at)} UTC: {_one_line(reason)}"
        )
    if waiting := workup.waiting_for:
        lines.append(f"{_describe_wait(workup.status, waiting)}, since {format_utc(waiting.since)} UTC.")
    if workup.skipped:
        lines.append(f"Skipped: {', '.join(workup.skipped)}.")
    reached = {*workup.skipped, *(job.stage for job in workup.jobs)}
    if later := [stage for stage in workup.stages if stage not in reached]:
        lines.append(f"{'Not run' if workup.ended and not waiting else 'Still to run'}: {', '.join(later)}.")
    lines += [f"In {step_name(job)}, a length limit cut {cut}." for job in workup.jobs if (cut := _cut_pointers(job))]
    if review := workup.review:
        for each in review.signatures:
            lines.append(
                f"{_display_name(workup, each.by)} signed its first "
                f"{pluralize(len(each.seen), _signature_unit(workup))}."
            )
        lines += filter(None, [_REVIEW_REMARKS.get(review.state)])
    if workup.delivery:
        lines.append(describe_delivery(workup.delivery))
    if workup.engines_differ:
        lines.append("Its stages ran on workers whose engines differ.")
    return "\n".join(lines)


def describe_delivery(delivery: NoteDelivery) -> str:
    said = [f"Delivery: {delivery.state.replace('_', ' ')}.", delivery.message]
    if delivery.http_status:
        said.append(f"It answered {delivery.http_status}" + (f": {delivery.detail}" if delivery.detail else "."))
    if delivery.code and delivery.next_try_at:
        said.append(f"The next try is at {format_utc(delivery.next_try_at)} UTC.")
    if delivery.outdated:
        said.append("The later changes are sent once they are signed.")
    return " ".join(said)


def describe_history(workup: Workup) -> str:
    rows = [
        [
            format_utc(event.at),
            event.kind,
            _display_name(workup, event.by or "-"),
            _event_details(event, _signature_unit(workup)),
        ]
        for event in workup.history
    ]
    return format_table([["TIME (UTC)", "EVENT", "BY", "DETAILS"], *rows]) + "\n"


def format_utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _describe_wait(status: str, waiting: WaitingFor) -> str:
    if status == "needs_review":
        return f"After {waiting.stage} it waits for a reviewer ({', '.join(waiting.reasons)})"
    awaited = f"the answer to the model's question {waiting.turn}" if waiting.turn else "findings"
    return f"At {waiting.stage} it waits for {awaited}"


def _signature_unit(workup: Workup) -> str:
    """The noun for what a signature covers. A stage with questions or items has several outputs."""
    return "output" if any(map(_position, workup.jobs)) else "stage"


def _event_details(event: HistoryEvent, unit: str) -> str:
    """The result is one line, so that a reviewer's reason cannot pose as another event."""
    facts = [
        event.stage,
        f"question {event.turn}" if event.turn else None,
        *event.reasons,
        event.release and f"release {event.release}",
    ]
    if event.kind in ("amendment", "resume") and event.jobs:
        facts.append(f"replaced {' '.join(event.jobs)}")
    elif event.kind == "signature":
        facts.append(pluralize(len(event.jobs), unit))
    facts.append(event.reason and f'"{_one_line(event.reason)}"')
    return ", ".join(filter(None, facts))


def _display_name(item: Job | Workup, identity: str) -> str:
    return item.names.get(identity, identity)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def format_value(value: Any, result: Result, pointer: str = "", margin: int = 0) -> list[str]:
    """Formats the value that the result has at `pointer`, as lines that will be indented by `margin` columns."""
    if not (value and isinstance(value, dict | list)):
        return _wrapped(_format_scalar(value, result, pointer), margin)
    lines = []
    if isinstance(value, list):
        for place, item in enumerate(value):
            mark = f"{place + 1}. " if _RANKED.search(pointer.rpartition("/")[2]) else "- "
            first, *rest = format_value(item, result, f"{pointer}/{place}", margin + len(mark))
            lines += [mark + first, *(" " * len(mark) + line for line in rest)]
        return [*lines, _CUT.strip()] if pointer in (result.cut or ()) else lines
    places = {key: f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}" for key in value}
    if [*value][1:] == ["status"] and _is_quote(result, next(iter(places.values()))):
        return _wrapped(": ".join(_format_scalar(item, result, places[key]) for key, item in value.items()), margin)
    for key, item in value.items():
        label = f"{key[:1].upper()}{key[1:]}:".replace("_", " ").replace("\n", " ")
        if item and isinstance(item, dict | list):
            lines += [label, *(f"  {line}" for line in format_value(item, result, places[key], margin + 2))]
        else:
            first, *rest = _wrapped(f"{label} {_format_scalar(item, result, places[key])}", margin + 2)
            lines += [first, *(f"  {line}" for line in rest)]
    return lines


def _is_quote(result: Result, pointer: str) -> bool:
    return any(quote.path == pointer for quote in result.quotes or ())


def _quote_origin(quote: Quote) -> str:
    """Says where a quote came from. A quoted question is shown with its answer, without which it proves nothing."""
    if quote.answer is not None:
        return f' (asked by the {quote.speaker}; the patient answered "{_one_line(quote.answer)}")'
    if quote.attachment is not None:
        page = f", page {quote.page}" if quote.page else ""
        return f" ({_one_line(quote.file or f'attachment {quote.attachment}')}{page})"
    return ""


def _format_scalar(value: Any, result: Result, pointer: str) -> str:
    if isinstance(value, bool):
        word = "yes" if value else "no"
    else:
        word = "(not given)" if value is None else "(empty)" if value in ("", [], {}) else str(value)
    if quote := next((each for each in result.quotes or () if each.path == pointer), None):
        word = f'"{word}"{_quote_origin(quote)}'
    word += _CUT if pointer in (result.cut or ()) else ""
    confidence = (result.confidence or {}).get(pointer, 1)
    return f"{word} [doubtful, {int(confidence * 100)}%]" if confidence < _DOUBTFUL_BELOW else word


def _cut_pointers(job: Job) -> str:
    pointers = (job.result and job.result.cut) or []
    return ", ".join(pointer or "the whole output" for pointer in pointers)


def _wrapped(text: str, margin: int) -> list[str]:
    width = max(30, min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH) - margin)
    wrapper = textwrap.TextWrapper(width, replace_whitespace=False, break_long_words=False, break_on_hyphens=False)
    return [line for paragraph in text.split("\n") for line in wrapper.wrap(paragraph) or [""]]


def _status_remark(job: Job) -> str | None:
    if job.error:
        word = "NOT RUN" if job.error.code == "upstream_failed" else effective_status(job).upper()
        return f"{word} ({job.error.code}): {job.error.message}"
    if not job.ended:
        return f"It is {job.status}" + (f", at position {job.queue_position}." if job.queue_position else ".")
    if job.result is None:
        return f"It succeeded. Its text has {'been erased' if job.text_state == 'erased' else 'expired'}."
    return {
        "closed_early": "CLOSED EARLY: it ran out of tokens, so what would have followed is missing.",
        "length": "CUT SHORT: it ran out of tokens.",
    }.get(job.result.finish_reason)


def _describe_usage(job: Job) -> str:
    if not (job.result and job.started_at and job.finished_at):
        return ""
    seconds = (job.finished_at - job.started_at).total_seconds()
    return f" ({job.result.prompt_tokens} tokens in, {job.result.generated_tokens} out, {seconds:.1f} s)"
