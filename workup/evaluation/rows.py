"""Turns a file's records into rows, each with its request and expected answer, or with the reason it cannot run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from workup.client import attach
from workup.datasets import attachments, chats, inline_media
from workup.datasets.reader import read_records
from workup.datasets.records import InputRow
from workup.errors import WorkupError, explain_validation_error
from workup.evaluation import labels
from workup.evaluation.options import BatchOptions
from workup.system import column_name, normalize_text
from workup.types import Group, JobRequest, NotJson, WorkupRequest, media_in, strict_json

_INST_OPEN, _INST_CLOSE = "[INST]", "[/INST]"
_STAGE_INPUT = re.compile(r"inputs?[._](\w+)")
_GROUP = TypeAdapter(Group)


@dataclass
class Row:
    # The row's index in the file, from 0.
    index: int
    line: int
    answer: Any = None
    # The prompt as the output file shows it.
    prompt: Any = None
    request: JobRequest | WorkupRequest | None = None
    problem: str | None = None
    # With `--shuffle-labels`: this row's label order, and the same request with a different order.
    order: list[str] | None = None
    control: JobRequest | None = None
    files: attachments.AttachmentHashes = None

    @property
    def media_bytes(self) -> int:
        if not self.request:
            return 0
        held = self.request.media if isinstance(self.request, JobRequest) else media_in(self.request.case)
        return sum(len(medium.payload) * 3 // 4 for medium in held)


class _BadRow(Exception):
    pass


def prompt_columns(options: BatchOptions) -> list[str]:
    """A row's prompt is in the first of these columns that is not empty."""
    if options.prompt_column:
        return [column_name(options.prompt_column)]
    return ["case", "messages", "prompt"] if options.workup else ["messages", "prompt"]


def attachment_columns(options: BatchOptions) -> list[str]:
    return list(dict.fromkeys(map(column_name, options.attach_column)))


def answer_column(options: BatchOptions) -> str:
    return column_name(options.answer_column or "response")


def records_of(path: Path, options: BatchOptions) -> Iterator[InputRow]:
    wanted = [*prompt_columns(options), *attachment_columns(options)]
    return islice(read_records(path, wanted, options.sheet, options.encoding), options.max_rows)


def ends_in_answer(record: InputRow, options: BatchOptions) -> bool:
    try:
        return not options.workup and chats.split_answer(_prompt(record, options))[1] is not None
    except (_BadRow, NotJson):
        return False


def read_rows(path: Path, options: BatchOptions, start: int = 0, *, to_send: bool = True) -> Iterator[Row]:
    """With `to_send=False`, attachments are only hashed, and a row that has any gets no request."""
    shared = options.request_fields()
    for index, record in islice(enumerate(records_of(path, options)), start, None):
        row = Row(index, record.line)
        try:
            # Each row has its own seed. With one seed for all, sampling would bias every row the same way.
            _populate_row(row, record, path, options, {**shared, "seed": options.seed + index}, to_send)
        except (_BadRow, WorkupError) as error:
            row.problem = str(error)
        except NotJson as error:
            row.problem = f"a value: {error}. Correct it, and save the file as UTF-8"
        except ValidationError as error:
            row.problem = explain_validation_error(error).removesuffix(".")
        if isinstance(row.prompt, list):
            row.prompt = inline_media.without_media_data(row.prompt)
        yield row


def attachments_of(path: Path, options: BatchOptions) -> Iterator[attachments.AttachmentHashes]:
    return (row.files for row in read_rows(path, options, to_send=False))


def _populate_row(
    row: Row, record: InputRow, source: Path, options: BatchOptions, shared: dict[str, Any], to_send: bool
) -> None:
    row.answer = _answer(record, answer_column(options))
    if record.problem:
        raise _BadRow(record.problem)
    row.prompt = given = _prompt(record, options)
    paths, row.files = attachments.resolve_attachments(
        record, attachment_columns(options), options.attach_root or source.parent
    )
    if not (given or paths):
        raise _BadRow(f"it has no {' or '.join([*prompt_columns(options), *attachment_columns(options)])}")
    if paths and isinstance(given, str) and _is_raw(given, options):
        raise _BadRow(f"files need the chat template, which is not applied to a prompt with {_INST_OPEN}")
    asked, last_turn = chats.split_answer(given)
    last_turn = last_turn and normalize_text(last_turn)
    # In an interview the assistant is the doctor, whose last turn is part of the case unless it equals the answer.
    if not options.workup or (last_turn and last_turn == row.answer):
        row.prompt = given = asked
        if row.answer is None and not options.answer_column:
            row.answer = last_turn or None
    if not (given or paths):
        raise _BadRow("there is no prompt before the assistant's answer")
    shared = shared | _group(record, options)
    if options.labels and options.shuffle_labels:
        row.order, other = labels.shuffled_orders(options.labels, shared["seed"])
    row.prompt = _rewritten(given, options, row.order)
    if paths and not to_send:
        return
    whole = _with_files(row.prompt, paths, options)
    if options.workup:
        row.request = WorkupRequest.model_validate({**shared, "case": whole, "inputs": _inputs(record)})
        return
    row.request = _request(whole, options, shared)
    if row.order and (control := _rewritten(given, options, other)) != row.prompt:
        row.control = _request(_with_files(control, paths, options), options, shared)


def _answer(record: InputRow, name: str) -> Any:
    answer = strict_json.validated(record.fields.get(name))
    if record.in_table and answer and chats.is_chat(answer):
        answer = _parse_cell(name, answer)
    answer = chats.answer_text(answer)
    return normalize_text(answer) or None if isinstance(answer, str) else answer


def _prompt(record: InputRow, options: BatchOptions) -> str | list[Any]:
    """Empty if the row has none."""
    for name in prompt_columns(options):
        if problem := record.problem_in([name]):
            raise _BadRow(problem)
        value = strict_json.validated(record.fields.get(name))
        if isinstance(value, str) and normalize_text(value):
            if name != "messages" and not (
                record.in_table and (chats.is_chat(value) or inline_media.has_content_parts(value))
            ):
                return value
            value = _parse_cell(name, value)
        if value and isinstance(value, list):
            return inline_media.as_chat(value)
        if isinstance(value, dict) and "0" in value:
            raise _BadRow(f'{name} holds a whole column. In pandas, save it with to_json(orient="records")')
        if not isinstance(value, str | list | None):
            raise _BadRow(f"{name} is neither text nor a list of messages")
    return ""


def _group(record: InputRow, options: BatchOptions) -> dict[str, Any]:
    """A row with no group would be missed when its group is erased, so it is not run."""
    if not options.group_column:
        return {}
    name = column_name(options.group_column)
    value = record.fields.get(name)
    if value in (None, ""):
        if options.group and name not in record.unreadable:
            return {}
        raise _BadRow(record.problem_in([name]) or f"it has no {name}. Fill it in, or give --group for such rows")
    # pandas saves 12 as 12.0 in a column that has a missing value.
    group = str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
    try:
        return {"group": _GROUP.validate_python(group)}
    except ValidationError:
        raise _BadRow(f"{name} is not a valid group. Use up to 128 of a-z, A-Z, 0-9 and . _ : @ -") from None


def _inputs(record: InputRow) -> dict[str, Any]:
    if problem := record.problem_in(["inputs", *filter(_STAGE_INPUT.fullmatch, record.fields)]):
        raise _BadRow(problem)
    given = record.fields.get("inputs") or {}
    given = _parse_cell("inputs", given) if isinstance(given, str) else given
    if not isinstance(given, dict):
        raise _BadRow('inputs is not an object, such as {"ddx": "..."}')
    given |= {found[1]: text for name, text in record.fields.items() if (found := _STAGE_INPUT.fullmatch(name))}
    strict_json.validated(given)
    return {
        column_name(stage): normalize_text(text) if isinstance(text, str) else text
        for stage, text in given.items()
        if text
    }


def _parse_cell(name: str, cell: str) -> Any:
    try:
        return chats.parse_cell(cell)
    except NotJson as error:
        advice = 'Save it as JSON, or in pandas the whole table with to_json(orient="records", lines=True)'
        raise _BadRow(f"{name} is {error}. {advice}") from None


def _rewritten(prompt: str | list[Any], options: BatchOptions, order: list[str] | None) -> str | list[Any]:
    """Applies the marker, the instruction and the label order. In a chat, only the last user turn changes."""
    if isinstance(prompt, str):
        return _rewritten_text(prompt, options, order)
    turns = list(prompt)
    for place, turn in reversed(list(enumerate(turns))):
        if isinstance(turn, dict) and turn.get("role") == "user":
            if isinstance(turn.get("content"), str):
                turns[place] = {**turn, "content": _rewritten_text(turn["content"], options, order)}
            elif options.marker or options.instruction or order:
                turns[place] = {**turn, "content": _rewritten_parts(turn.get("content"), options, order)}
            break
    return turns


def _rewritten_parts(parts: Any, options: BatchOptions, order: list[str] | None) -> list[Any]:
    texts = [each for each in parts if isinstance(each, dict) and "text" in each] if isinstance(parts, list) else None
    if texts is None or len(texts) > 1 or not all(isinstance(each["text"], str) for each in texts):
        raise _BadRow("to be rewritten, the last user message must have its text in one piece")
    new = {"type": "text", "text": _rewritten_text(texts[0]["text"] if texts else "", options, order)}
    return [new if each is texts[0] else each for each in parts] if texts else [*parts, new]


def _rewritten_text(text: str, options: BatchOptions, order: list[str] | None) -> str:
    # A raw prompt is not normalised, since the user chose every character.
    text = text if _is_raw(text, options) else normalize_text(text)
    if not (options.marker or options.instruction or order):
        return text
    closing = ""
    if _INST_OPEN in text and (end := text.rfind(_INST_CLOSE)) >= 0:
        text, closing = text[:end].rstrip(), f" {text[end:]}"
    if options.marker and options.marker in text:
        text = text.partition(options.marker)[0].rstrip()
        if not text:
            raise _BadRow("there is no text before the marker")
    if order:
        text = labels.reorder_in_text(text, order)
    if options.instruction:
        instruction = options.instruction.replace("{labels}", ", ".join(order or options.labels or []))
        text = f"{text}\n\n{instruction}" if text or closing else instruction
    return text + closing


def _is_raw(text: str, options: BatchOptions) -> bool:
    return not options.workup and (not options.template or _INST_OPEN in text)


def _with_files(prompt: str | list[Any], paths: list[Path], options: BatchOptions) -> str | list[Any]:
    return attach(prompt, paths, options.encoding) if paths else prompt


def _request(prompt: str | list[Any], options: BatchOptions, shared: dict[str, Any]) -> JobRequest:
    if isinstance(prompt, str):
        return JobRequest.model_validate({**shared, "prompt": prompt, "raw": _is_raw(prompt, options)})
    if not options.template:
        raise _BadRow("messages need the chat template, which --no-template turns off")
    return JobRequest.model_validate({**shared, "messages": prompt})
