"""Reads JSON Lines, a JSON array or CSV a record at a time, each with the line on which it starts.

A record that cannot be read says why, and those after it still come. A file that cannot be read raises `SetupError`.
"""

import csv
import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

from workup.errors import SetupError
from workup.textfile import file_encoding, not_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
# In characters. By default the API takes half as many bytes.
LONGEST_RECORD = 4_000_000

_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"
# In a file of one column, a comma is part of the text.
_NO_SEPARATOR = "\uffff"
_FENCE = re.compile(r"```\w*\s*\Z")
_BETWEEN_VALUES = re.compile(r"[\s,]*(?:(?://[^\n]*\n|```\w*)[\s,]*)*")
_OPENS_ARRAY = re.compile(r"\[\s*[{\]]")
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Record:
    line: int
    # By `column_name`.
    fields: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


def column_name(typed: str) -> str:
    return "_".join(typed.replace("\ufeff", "").lower().split())


def read_records(path: Path, header_names: list[str]) -> Iterator[Record]:
    """A table's header is its first row that has one of `header_names`."""
    try:
        with path.open(encoding=file_encoding(path), errors="surrogateescape") as file:
            if path.suffix.lower() in (".csv", ".tsv"):
                yield from _table(path, _lines(path, file), header_names)
            elif _has_a_value_a_line(path, file):
                yield from _json_lines(_lines(path, file))
            else:
                yield from _json_values(path, file)
    except UnicodeError:
        raise not_text(path) from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def _lines(path: Path, file: IO[str]) -> Iterator[tuple[int, str]]:
    """Only CR and LF end a line: U+2028 may stand raw in a JSON string."""
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_RECORD + 1), ""), 1):
        if len(line) > LONGEST_RECORD:
            raise SetupError(f"{path}, line {number}: over {LONGEST_RECORD:,} characters. Shorten or remove it.")
        # Files that were joined end to end keep their byte-order marks.
        yield number, line.removeprefix("\ufeff")


class _Object(dict[str, Any]):
    """Remembers a key that stood twice, of which a plain dict would silently keep the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.size = len(pairs)


# pandas writes NaN for an empty cell.
_DECODER = json.JSONDecoder(object_pairs_hook=_Object, parse_constant=lambda name: None)


def _record(line: int, value: Any) -> Record:
    if not isinstance(value, _Object):
        return Record(line, problem='not a JSON object, such as {"prompt": "..."}')
    fields = {column_name(key): item for key, item in value.items()}
    return Record(line, fields, "a key stands twice" if len(fields) < value.size else None)


def _has_a_value_a_line(path: Path, file: IO[str]) -> bool:
    """By what the file holds, since either form is saved under the other's name."""
    opening = file.read(_BLOCK)
    file.seek(0)
    opening = opening[_skip(opening, 0) :]
    first, _, rest = opening.partition("\n")
    try:
        json.loads(first)
        return first.startswith("{") or bool(rest[_skip(rest, 0) :])
    except (ValueError, RecursionError):
        return path.suffix.lower() != ".json" and first.strip() != "{" and not _OPENS_ARRAY.match(opening)


def _json_lines(lines: Iterator[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        if line.strip() and not _FENCE.match(line) and not line.lstrip().startswith("//"):
            try:
                yield _record(number, _DECODER.decode(line.rstrip().removesuffix(",")))
            except (ValueError, RecursionError) as error:
                yield Record(number, problem=_not_json(error))


def _json_values(path: Path, file: IO[str]) -> Iterator[Record]:
    """The items of an array, or values one after another. Past a syntax error, nobody can tell where one starts."""
    text, place, line, in_array, more = "", 0, 1, False, True
    while True:
        start = _skip(text, place)
        line, place = line + text.count("\n", place, start), start
        if text.startswith("]" if in_array else "[", place):
            in_array, place = not in_array, place + 1
            continue
        try:
            value, end = _DECODER.raw_decode(text, place)
            if end < len(text) or not more:
                yield _record(line, value)
                line, place = line + text.count("\n", place, end), end
                continue
        except (ValueError, RecursionError) as error:
            if not more and place == len(text) and not in_array:
                return
            if not more or len(text) - place > LONGEST_RECORD:
                line += text.count("\n", place, getattr(error, "pos", place))
                cause = _not_json(error) if place < len(text) else "the array is not closed"
                raise SetupError(f"{path}, line {line}: {cause}. Correct it, or save one row a line.") from None
        block = file.read(max(_BLOCK, len(text) - place))
        text, place, more = text[place:] + block, 0, bool(block)


def _skip(text: str, place: int) -> int:
    found = _BETWEEN_VALUES.match(text, place)
    return found.end() if found else place


def _not_json(error: Exception) -> str:
    return f"not JSON: {error.msg if isinstance(error, json.JSONDecodeError) else 'too deep, or too long a number'}"


def _table(path: Path, lines: Iterator[tuple[int, str]], header_names: list[str]) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_RECORD)
    separator, names = _header(path, lines, header_names)
    width = max(place for place, name in enumerate(names, 1) if name)
    for number, cells in _table_rows(lines, separator):
        if cells is None:
            yield Record(number, problem='its quotes do not pair up. In a quoted cell, write a quote as ""')
        elif not any(map(str.strip, cells)) or _FENCE.match(separator.join(cells)):
            continue
        elif len(cells) < width or any(map(str.strip, cells[len(names) :])):
            advice = "Put quotes around a cell that holds a separator or a line break"
            yield Record(number, problem=f"the header has {width} cells, and this row {len(cells)}. {advice}")
        elif [*map(column_name, cells[:width])] != names[:width]:
            yield Record(number, {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name})


def _header(path: Path, lines: Iterator[tuple[int, str]], wanted: list[str]) -> tuple[str, list[str]]:
    number = 0
    for number, line in islice(lines, _HEADER_WITHIN):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in _SEPARATORS}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            names = [column_name(cell) for cell in cells]
            if set(names) & set(wanted):
                if twice := next((name for name in names if name and names.count(name) > 1), None):
                    raise SetupError(f"{path}, line {number}: two columns are named {twice}. Rename one.")
                return separator if len(names) > 1 else _NO_SEPARATOR, names
    if not number:
        raise SetupError(f"{path} is empty.")
    raise SetupError(f"{path} has no header with a column named {' or '.join(wanted)}. Name one with --prompt-column.")


def _table_rows(lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """None for a row with a stray quote. The lines that it swallowed are read again."""
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while entry := again.popleft() if again else next(lines, None):
            taken.append(entry)
            yield entry[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error:
            yield taken[0][0], None
            again.extendleft(reversed(taken[1:]))
            taken.clear()
