"""From a file's records to rows: each with its request and its answer, or with what is wrong with it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workup.cli.batch import labels
from workup.cli.batch.reader import InputRow, column_name, read_records
from workup.cli.batch.recipe import Recipe
from workup.errors import explain
from workup.system import tidy
from workup.types import JobRequest, NotJson, WorkupRequest, strict_json

_OPENS, _CLOSES = "[INST]", "[/INST]"
_STAGE_INPUT = re.compile(r"inputs?[._](\w+)")


@dataclass
class Row:
    # Among the file's rows, from 0.
    index: int
    line: int
    answer: Any = None
    prompt: Any = None
    request: JobRequest | WorkupRequest | None = None
    problem: str | None = None
    # With the shuffle: this row's order, and the same request with the labels in another.
    order: list[str] | None = None
    control: JobRequest | None = None


class _BadRow(Exception):
    pass


def prompt_columns(recipe: Recipe) -> list[str]:
    """The first that a row has filled is its prompt."""
    if recipe.prompt_column:
        return [column_name(recipe.prompt_column)]
    return ["case", "messages", "prompt"] if recipe.workup else ["messages", "prompt"]


def answer_column(recipe: Recipe) -> str:
    return column_name(recipe.answer_column or "response")


def records_of(path: Path, recipe: Recipe) -> Iterator[InputRow]:
    return islice(read_records(path, prompt_columns(recipe)), recipe.max_rows)


def read_rows(path: Path, recipe: Recipe, start: int = 0) -> Iterator[Row]:
    shared = recipe.request_fields()
    for index, record in islice(enumerate(records_of(path, recipe)), start, None):
        row = Row(index, record.line)
        try:
            # With one seed for all, sampling would push every row the same way.
            _fill(row, record, recipe, {**shared, "seed": recipe.seed + index})
        except _BadRow as error:
            row.problem = str(error)
        except NotJson as error:
            row.problem = f"a value: {error}. Correct it, and save the file as UTF-8"
        except ValidationError as error:
            row.problem = explain(error).removesuffix(".")
        yield row


def _fill(row: Row, record: InputRow, recipe: Recipe, shared: dict[str, Any]) -> None:
    answer = strict_json.checked(record.fields.get(answer_column(recipe)))
    row.answer = tidy(answer) or None if isinstance(answer, str) else answer
    if record.problem:
        raise _BadRow(record.problem)
    row.prompt = given = _prompt(record, recipe)
    if recipe.workup:
        row.prompt = _rewritten(given, recipe, None)
        row.request = WorkupRequest.model_validate({**shared, "case": row.prompt, "inputs": _inputs(record)})
        return
    if recipe.labels and recipe.shuffle_labels:
        row.order, other = labels.shuffled(recipe.labels, shared["seed"])
    row.prompt = _rewritten(given, recipe, row.order)
    row.request = _request(row.prompt, recipe, shared)
    if row.order and (control := _rewritten(given, recipe, other)) != row.prompt:
        row.control = _request(control, recipe, shared)


def _prompt(record: InputRow, recipe: Recipe) -> str | list[Any]:
    names = prompt_columns(recipe)
    for name in names:
        value = strict_json.checked(record.fields.get(name))
        if isinstance(value, str) and tidy(value):
            if name != "messages":
                return value
            value = _parsed(name, value)
        if value and isinstance(value, list):
            return value
        if not isinstance(value, str | list | None):
            raise _BadRow(f"{name} is neither text nor a list of messages")
    raise _BadRow(f"it has no {' or '.join(names)}")


def _inputs(record: InputRow) -> dict[str, Any]:
    given = record.fields.get("inputs") or {}
    given = _parsed("inputs", given) if isinstance(given, str) else given
    if not isinstance(given, dict):
        raise _BadRow('inputs is not an object, such as {"ddx": "..."}')
    given |= {found[1]: text for name, text in record.fields.items() if (found := _STAGE_INPUT.fullmatch(name))}
    strict_json.checked(given)
    return {column_name(stage): tidy(text) if isinstance(text, str) else text for stage, text in given.items() if text}


def _parsed(name: str, cell: str) -> Any:
    """A table's cell holds a structure as JSON."""
    try:
        return strict_json.loads(cell)
    except NotJson as error:
        raise _BadRow(f"{name} is {error}") from None


def _rewritten(prompt: str | list[Any], recipe: Recipe, order: list[str] | None) -> str | list[Any]:
    """Of a chat, only the last user turn is rewritten."""
    if isinstance(prompt, str):
        return _rewritten_text(prompt, recipe, order)
    turns = list(prompt)
    for place, turn in reversed(list(enumerate(turns))):
        if isinstance(turn, dict) and turn.get("role") == "user":
            if isinstance(turn.get("content"), str):
                turns[place] = {**turn, "content": _rewritten_text(turn["content"], recipe, order)}
            elif recipe.marker or recipe.instruction or order:
                raise _BadRow("to be rewritten, the last user message must have its content as text")
            break
    return turns


def _rewritten_text(text: str, recipe: Recipe, order: list[str] | None) -> str:
    # Where no template is applied, every character is the user's choice.
    text = text if _is_raw(text, recipe) else tidy(text)
    if not (recipe.marker or recipe.instruction or order):
        return text
    closing = ""
    if _OPENS in text and (end := text.rfind(_CLOSES)) >= 0:
        text, closing = text[:end].rstrip(), f" {text[end:]}"
    if recipe.marker and recipe.marker in text:
        text = text.partition(recipe.marker)[0].rstrip()
        if not text:
            raise _BadRow("nothing stands before the marker")
    if order:
        text = labels.reordered(text, order)
    if recipe.instruction:
        text += "\n\n" + recipe.instruction.replace("{labels}", ", ".join(order or recipe.labels or []))
    return text + closing


def _is_raw(text: str, recipe: Recipe) -> bool:
    return not recipe.workup and (not recipe.template or _OPENS in text)


def _request(prompt: str | list[Any], recipe: Recipe, shared: dict[str, Any]) -> JobRequest:
    if isinstance(prompt, str):
        return JobRequest.model_validate({**shared, "prompt": prompt, "raw": _is_raw(prompt, recipe)})
    if not recipe.template:
        raise _BadRow("messages need the chat template, which --no-template turns off")
    return JobRequest.model_validate({**shared, "messages": prompt})
