"""Writes a note as Markdown and HTML. A template fills only the body, so it cannot hide a warning or a signer."""

import html
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

import structlog

from workup.notes import layout, template
from workup.notes.content import Note, Output
from workup.notes.markdown import Markdown, escape, one_line, resolve_line_breaks, to_xhtml
from workup.stages import EXAMPLE_NOTICE
from workup.stages.note import PATIENT, SECTIONS
from workup.types.interviews import question_in

log = structlog.get_logger()

STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:48rem;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}"
    "h2{margin-top:1.5em;break-after:avoid}blockquote{margin:1em 0;padding:0 1em;border:2px solid}"
    "table{border-collapse:collapse}td,th{border:1px solid;padding:.2em .6em}p,li{unicode-bidi:plaintext}"
)
_PAGE = """<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8" />
<meta name="viewport" content="width=device-width" />
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<article>
{body}</article>
</body>
</html>
"""


def title(note: Note) -> str:
    """Returns the title with any warnings, such as "unsigned", because a browser prints the title on every page."""
    lacks = ", ".join(name.lower() for name in _warnings(note))
    return one_line(note.stage_config.note.title) + (f" ({lacks})" if lacks else "")


def to_markdown(note: Note) -> str:
    head = [f"# {escape(title(note))}", _header_fields(note)]
    head += [f"> **{name}.** {text}" for name, text in [*_warnings(note).items(), *_cautions(note)]]
    # Each part is processed separately. If a template leaves a code fence open, the signatures still show, as text.
    return "\n".join(
        resolve_line_breaks(part) for part in ("\n\n".join(head), _body(note), "\n\n".join(_signatures(note)))
    )


def to_html(note: Note, markdown: str) -> str:
    return _PAGE.format(title=html.escape(title(note)), style=STYLE, body=to_xhtml(markdown))


def _header_fields(note: Note) -> str:
    patient = "Not given"
    if note.patient:
        number = escape(note.patient.id) + (f" ({escape(note.patient.system)})" if note.patient.system else "")
        patient = f"{escape(note.patient.name)}, {number}" if note.patient.name else number
    lines = [f"**Patient:** {patient}", f"**Date:** {_time(note.date)}"]
    return "  \n".join([*lines, *([f"**Group:** {escape(note.workup.group)}"] if note.workup.group else [])])


def _warnings(note: Note) -> dict[str, str]:
    found = {}
    if rejection := note.rejection:
        who, reason = _name(note, rejection.by), escape(one_line(rejection.reason or ""))
        found["Rejected"] = f"Do not use this note. {who} rejected it on {_time(rejection.at)}: {reason}"
    if note.workup.skips_review:
        found["Trial run"] = "It skipped review, and cannot be signed."
    if note.workup.replay_of:
        found["Replay"] = "It repeats another work-up, and cannot be signed."
    if note.version.missing:
        found["Partial"] = f"This note lacks {_titles(note, note.version.missing)}."
    if not note.signatures:
        found["Unsigned"] = "No reviewer has signed this note."
    elif unsigned := [each.job.stage for each in note.outputs if not each.is_signed]:
        found["Partly signed"] = f"Nobody has signed {_titles(note, unsigned)}."
    return found


def _cautions(note: Note) -> Iterator[tuple[str, str]]:
    if short := [each.job.stage for each in note.outputs if each.result.finish_reason != "stop"]:
        yield "Cut short", f"The model ran out of tokens in {_titles(note, short)}."
    if cut := [each.job.stage for each in note.outputs if each.result.cut]:
        yield "Value cut", f"A length limit ended a value in {_titles(note, cut)}. A cut value can read as whole."
    if note.stage_config.example:
        yield "Example model", EXAMPLE_NOTICE


def _body(note: Note) -> str:
    by_stage = {stage: list(own) for stage, own in groupby(note.outputs, lambda each: each.job.stage)}
    sections = {stage: Markdown("\n\n".join(_section(note, own))) for stage, own in by_stage.items()}
    default = [each.text for each in sections.values()]
    if note.version.skipped:
        default.append(f"*Skipped: {_titles(note, note.version.skipped)}.*")
    if note.stage_config.note.template is None:
        return "\n\n".join(default)
    variables: dict[str, Any] = {SECTIONS: dict.fromkeys(note.stage_config.stages, Markdown("")) | sections}
    variables |= {PATIENT: note.patient.model_dump(exclude_none=True)} if note.patient else {}
    variables = {name: value for name, value in variables.items() if name not in note.stage_config.stages}
    variables |= {stage: _template_variable(own) for stage, own in by_stage.items()}
    try:
        return template.render(note.stage_config.note.template, variables)
    except Exception as error:
        # Fall back to the default layout, because a signed note must stay readable and its release cannot be changed.
        # Only the error's type is shown, because its message may quote an output.
        cause = type(error).__name__
        log.warning("note_template_failed", workup=note.workup.id, error_type=cause)
        return "\n\n".join([f"> **Default layout.** The release's template failed with {cause}.", *default])


def _template_variable(own: list[Output]) -> Any:
    if own[0].job.turn:
        return [{"question": question_in(each.result), "answer": each.answer} for each in _questions(own)]
    values = [layout.value_of(each.result) for each in own]
    return values[0] if own[0].job.index is None else values


def _section(note: Note, own: list[Output]) -> Iterator[str]:
    yield f"## {_titles(note, [own[0].job.stage])}"
    if note.signatures and not all(each.is_signed for each in own):
        yield "**Not signed.**"
    if own[0].job.turn:
        for each in _questions(own):
            answer = escape(each.answer) if each.answer else "*Not answered.*"
            yield f"**Question:** {escape(question_in(each.result) or '')}  \n**Answer:** {answer}"
        if not _questions(own):
            yield "No question was asked."
        return
    for each in own:
        if each.item is not None:
            yield f"### {escape(one_line(_item_name(json.loads(each.item))))}"
        yield layout.format_value(layout.value_of(each.result), each.stage.json_schema, each.result)


def _questions(own: list[Output]) -> list[Output]:
    """Returns the outputs that were asked as questions. An interview's last output may only have ended it."""
    return [each for each in own if each.job.asked or each.answer]


def _item_name(item: Any) -> str:
    if isinstance(item, dict) and item:
        return ", ".join(f"{layout.humanize(name)}: {layout.format_scalar(value)}" for name, value in item.items())
    return layout.format_scalar(item)


def _signatures(note: Note) -> Iterator[str]:
    yield "---"
    yield "## Signatures"
    yield "A language model drafted this note."
    for each in note.outputs:
        if person := each.job.amended_by:
            why = f": {escape(one_line(each.reason))}" if each.reason else "."
            yield f"{_name(note, person)} corrected {_titles(note, [each.job.stage])}{_position(each)}{why}"
    for signature in note.signatures:
        covered = _titles(note, (each.job.stage for each in note.outputs if each.job.id in signature.seen))
        who, entry = _name(note, signature.by), signature.ledger_seq
        yield f"Signed by **{who}** on {_time(signature.at)}: {covered}. Ledger entry {entry}."
    if not note.signatures:
        yield "**Not signed.**"
    yield "## Receipt"
    lines = [f"- Work-up: `{note.workup.id}`"]
    if note.release:
        lines.append(f"- Release: {escape(note.release.name)}, `{note.release.sha256}`")
    for each in note.outputs:
        digest = each.job.receipt and each.job.receipt.output_sha256
        lines.append(f"- {_titles(note, [each.job.stage])}{_position(each)}: `{digest}`, entry {each.job.ledger_seq}")
    yield "\n".join(lines)


def _position(output: Output) -> str:
    if output.job.turn:
        return f", turn {output.job.turn}"
    return "" if output.job.index is None else f", item {output.job.index + 1}"


def _titles(note: Note, stages: Iterable[str]) -> str:
    *first, last = (escape(one_line(note.title_of(stage))) for stage in dict.fromkeys(stages))
    return f"{', '.join(first)} and {last}" if first else last


def _name(note: Note, person: str) -> str:
    return escape(one_line(note.names[person]))


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"
