"""Reads JSON Lines, a JSON array, CSV or a workbook a record at a time, each with the line on which it starts.

A record that cannot be read says why, and those after it still come. A file that cannot be read raises `SetupError`.
"""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any

from workup.cli.batch.records import HEADER_WITHIN, InputRow, NoHeader, check_headings, column_name, unnamed
from workup.errors import SetupError
from workup.system import encoding_of, reading

_WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", *_WORKBOOKS)
# In characters. By default the API takes half as many bytes.
LONGEST_RECORD = 4_000_000
# A JSON row may hold media. By default the API takes 50 MB of them, which as base64 is a third more.
_LONGEST_JSON = 72_000_000

_SEPARATORS = ",;\t|"
# In a file of one column, a comma is part of the text.
_NO_SEPARATOR = "\uffff"
_FENCE = re.compile(r"```\w*\s*\Z")
# Between values: also comments, code fences, and the byte-order marks of files that were joined end to end.
_GAP = re.compile(r"[\s,\ufeff]+|//.*|```\w*")
_SAMPLE = 1 << 20


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def read_records(path: Path, header_names: list[str], sheet: str | None = None) -> Iterator[InputRow]:
    """A table's header is its first row that has one of `header_names`."""
    if is_workbook(path):
        from workup.cli.batch.workbook.reading import read_workbook

        return read_workbook(path, header_names, sheet)
    return _read_text(path, header_names)


def _read_text(path: Path, header_names: list[str]) -> Iterator[InputRow]:
    with reading(path), path.open("rb") as raw:
        # A large file is not held whole, and plain ASCII says nothing of its encoding.
        sample = next(filterfalse(bytes.isascii, iter(lambda: raw.read(_SAMPLE), b"")), None)
        raw.seek(0)
        file = io.TextIOWrapper(raw, encoding_of(path, sample or raw.peek()), "surrogateescape")
        if path.suffix.lower() in (".csv", ".tsv"):
            yield from _table(path, _lines(path, file), header_names)
        else:
            yield from _json_values(path, file)


def _lines(path: Path, file: IO[str]) -> Iterator[tuple[int, str]]:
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


def _record(line: int, value: Any) -> InputRow:
    if not isinstance(value, _Object):
        return InputRow(line, problem='not a JSON object, such as {"prompt": "..."}')
    return InputRow(line, value, "a key stands twice" if len(set(map(column_name, value))) < value.size else None)


def _json_values(path: Path, file: IO[str]) -> Iterator[InputRow]:
    """The items of an array, or values one after another, since either form is saved under the other's name.

    ijson would refuse pandas' NaN and a trailing comma, and gives no line numbers.
    """
    text, end, line, in_array, in_lines = "", 0, 1, False, False
    while True:
        if len(text) - end <= LONGEST_RECORD and (block := file.read(LONGEST_RECORD + 1)):
            text, end = text[end:] + block, 0
        start = end
        if gap := _GAP.match(text, start):
            end = gap.end()
        elif start == len(text) and not in_array:
            return
        elif not in_lines and text.startswith("]" if in_array else "[", start):
            end, in_array = start + 1, not in_array
        else:
            try:
                value, end = _DECODER.raw_decode(text, start)
                yield _record(line, value)
                end = end if in_array or isinstance(value, dict) else _line_end(text, end)
            except (ValueError, RecursionError) as error:
                # A string holds no line break, so one after the fault shows that the block's end did not cause it.
                is_open = isinstance(error, json.JSONDecodeError) and text.find("\n", error.pos) < 0
                if is_open and (block := file.read(min(len(text) - start, _room(path, line, len(text) - start)))):
                    text, end = text[start:] + block, 0
                    continue
                cause = f"not JSON: {getattr(error, 'msg', 'too deep, or too long a number')}"
                end = _line_end(text, start)
                # Only with one value a line can anyone tell where the next starts.
                if in_array or text[start:end].strip() == "{":
                    line += text.count("\n", start, getattr(error, "pos", start))
                    cause = "the array is not closed" if end == start else cause
                    raise SetupError(f"{path}, line {line}: {cause}. Correct it, or save one row a line.") from None
                yield InputRow(line, problem=cause)
            in_lines = not in_array
        line += text.count("\n", start, end)


def _room(path: Path, line: int, length: int) -> int:
    """How much more may be read of a row that has not ended."""
    if length >= _LONGEST_JSON:
        advice = "Shorten or remove it, or name its files in a column, with --attach-column"
        raise SetupError(f"{path}, line {line}: over {_LONGEST_JSON:,} characters. {advice}.")
    return _LONGEST_JSON - length


def _line_end(text: str, place: int) -> int:
    return text.find("\n", place) + 1 or len(text)


def _table(path: Path, lines: Iterator[tuple[int, str]], header_names: list[str]) -> Iterator[InputRow]:
    csv.field_size_limit(LONGEST_RECORD)
    separator, headings = _header(path, lines, header_names)
    names = [column_name(heading) for heading in headings]
    width = max(place for place, name in enumerate(names, 1) if name)
    for number, cells in _table_rows(lines, separator):
        if cells is None:
            yield InputRow(number, problem='its quotes do not pair up. In a quoted cell, write a quote as ""')
        elif not any(map(str.strip, cells)) or _FENCE.match(separator.join(cells)):
            continue
        elif len(cells) < width or any(map(str.strip, cells[len(names) :])):
            advice = "Put quotes around a cell that holds a separator or a line break"
            yield InputRow(number, problem=f"the header has {width} cells, and this row {len(cells)}. {advice}")
        elif [*map(column_name, cells[:width])] != names[:width]:
            yield InputRow(number, _by_heading(headings, cells), in_table=True)


def _by_heading(headings: list[str], cells: list[str]) -> dict[str, str]:
    pairs = enumerate(zip(headings, cells, strict=False), 1)
    return {heading or unnamed(place, headings): cell for place, (heading, cell) in pairs if heading or cell.strip()}


def _header(path: Path, lines: Iterator[tuple[int, str]], wanted: list[str]) -> tuple[str, list[str]]:
    number = 0
    for number, line in islice(lines, HEADER_WITHIN):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in _SEPARATORS}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            if set(map(column_name, cells)) & set(wanted):
                check_headings(f"{path}, line {number}", cells)
                headings = [cell.replace("\ufeff", "").strip() for cell in cells]
                return separator if len(cells) > 1 else _NO_SEPARATOR, headings
    if not number:
        raise SetupError(f"{path} is empty.")
    raise NoHeader(path, wanted)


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
