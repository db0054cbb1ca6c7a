"""Reads CSV, TSV and similar files a row at a time, for batch files and code lists.

An ambiguous row is reported with a problem rather than guessed at. No message quotes a row.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from workup.errors import SetupError
from workup.system.text import is_code_fence, numbered_lines

# How many lines at the top of a file are searched for the header.
HEADER_SEARCH_LINES = 50
# The most characters in a line or a cell. By default the API accepts half as many bytes.
MAX_RECORD_LENGTH = 4_000_000
# Lines that follow a stray quote are read twice. Without a limit, a file of stray quotes would take quadratic time.
_MAX_REREAD = 5 * MAX_RECORD_LENGTH

_SEPARATORS = ",;\t|"
# In a file of one column, a comma is part of the text.
_NO_SEPARATOR = "\uffff"
_SEPARATOR_DIRECTIVE = re.compile(r"sep=.\s*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


class TableRow(NamedTuple):
    # The line on which the row starts.
    line: int
    # Empty if there is a problem.
    cells: list[str]
    problem: str | None = None


class Table(NamedTuple):
    # The non-blank lines above the header, such as a title.
    above: list[TableRow]
    header: TableRow
    # Without blank rows and repeats of the header.
    rows: Iterator[TableRow]


def column_name(typed: str) -> str:
    return "_".join(typed.replace("\ufeff", "").lower().split())


def check_headings(place: str, headings: Iterable[str]) -> None:
    seen = set()
    for name in filter(None, map(column_name, headings)):
        if name in seen:
            raise SetupError(f"{place}: two columns are named {name}. Rename one.")
        seen.add(name)


def read_table(path: Path, file: IO[str], is_header: Callable[[list[str]], bool]) -> Table | None:
    """`is_header` is given a line's cells as column names. Returns None if it accepts none of the first lines."""
    csv.field_size_limit(MAX_RECORD_LENGTH)
    lines = numbered_lines(path, file, MAX_RECORD_LENGTH)
    first = list(islice(lines, HEADER_SEARCH_LINES))
    if not any(line.strip() for _, line in first):
        raise SetupError(f"{path} is empty.")
    found = ((number, dialect) for number, line in first if (dialect := _Dialect.of(line, is_header)))
    number, dialect = next(found, (0, None))
    if not dialect:
        return None
    if len(dialect.headings) == 1:
        # A single cell may be a title that happens to be a column's name, so prefer a later header with more columns.
        number, dialect = next((each for each in found if each[1].is_plain_table), (number, dialect))
    check_headings(f"{path}, line {number}", dialect.headings)
    above = [
        TableRow(at, cells)
        for at, line in first[: number - 1]
        if _has_content(cells := _split(line, dialect.separator))
        and not (is_code_fence(line) or _SEPARATOR_DIRECTIVE.match(line))
    ]
    return Table(above, TableRow(number, dialect.headings), _rows(path, chain(first[number:], lines), dialect))


class _Dialect:
    """The file's CSV dialect, as inferred from its header."""

    def __init__(self, line: str, separator: str, headings: list[str]) -> None:
        self.separator = separator if len(headings) > 1 else _NO_SEPARATOR
        self.headings = [heading.replace("\ufeff", "").strip() for heading in headings]
        self.names = [column_name(heading) for heading in headings]
        self.width = max(place for place, name in enumerate(self.names, 1) if name)
        self.is_quoted = line.rstrip().endswith('"') and line.startswith('"')
        # If the header has no space after its separators, a comma or semicolon before a space is probably punctuation.
        self.is_spaced = separator not in ",;" or f"{separator} " in line
        self.is_plain_table = self.width > 1 and f"{separator} " not in line

    @classmethod
    def of(cls, line: str, is_header: Callable[[list[str]], bool]) -> "_Dialect | None":
        splits = sorted(((mark, _split(line, mark)) for mark in _SEPARATORS), key=lambda split: -len(split[1]))
        return next((cls(line, mark, cells) for mark, cells in splits if is_header([*map(column_name, cells)])), None)

    def problem(self, cells: list[str], lines: list[str]) -> str | None:
        """Why the cells that these lines gave cannot be trusted."""
        if len(cells) < self.width or (len(cells) > len(self.names) and self._overflows(cells, lines)):
            advice = "Put quotes around a cell that holds a separator or a line break"
            if len(lines) > 1:
                advice = f"Its quotes join {len(lines)} lines, so look for a stray one"
            return f"the header has {self.width} cells, and this row {len(cells)}. {advice}"
        if len(lines) > 1 and self._are_rows(lines):
            return (
                f"its quotes join {len(lines)} lines that look like separate rows. Remove the stray quotes, or if it "
                "is one row, save the file with every cell quoted, the header's too"
            )
        return None

    def _overflows(self, cells: list[str], lines: list[str]) -> bool:
        """Whether the extra cells are an error.

        Some programs end each row with a separator, which is harmless. But an unquoted comma in a text also makes an
        empty extra cell, if the last column is empty.
        """
        if _has_content(cells[len(self.names) :]):
            return True
        typed = next(csv.reader(lines, delimiter=self.separator))
        return not self.is_spaced and any(cell.startswith(" ") and cell.strip() for cell in typed[1:])

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether a multi-line record is really several rows.

        Two stray quotes make one valid cell of all between them.
        """
        if self.is_quoted or self.width == 1:
            return False
        whole = [self._looks_whole(line) for line in lines if line.strip()]
        return whole[0] and whole[-1] and 2 * sum(whole) > len(whole)

    def _looks_whole(self, line: str) -> bool:
        marks = line if self.is_spaced else _THOUSANDS.sub("", line).replace(f"{self.separator} ", "")
        return marks.count(self.separator) + 1 == len(self.names)

    def unquoted(self, line: str) -> list[str] | None:
        """The cells of a line whose quotes are only text, as in `"Frozen" shoulder`."""
        cells = [cell.strip() for cell in line.split(self.separator)]
        is_text = all(cell.count('"') % 2 == 0 and not (cell.startswith('"') and cell.endswith('"')) for cell in cells)
        return cells if is_text and self.width <= len(cells) <= len(self.names) else None


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _has_content(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _rows(path: Path, lines: Iterator[tuple[int, str]], dialect: _Dialect) -> Iterator[TableRow]:
    for number, cells, taken in _records(path, lines, dialect.separator):
        if cells is None:
            cells = dialect.unquoted(taken[0])
        if cells is None:
            yield TableRow(number, [], 'its quotes do not pair up. In a quoted cell, write a quote as ""')
        elif not _has_content(cells) or is_code_fence(taken[0]):
            continue
        elif problem := dialect.problem(cells, taken):
            yield TableRow(number, [], problem)
        elif [*map(column_name, cells[: dialect.width])] != dialect.names[: dialect.width]:
            yield TableRow(number, cells)


def _records(
    path: Path, lines: Iterator[tuple[int, str]], separator: str
) -> Iterator[tuple[int, list[str] | None, list[str]]]:
    """Each record's first line number, cells and lines. A malformed record has no cells and consumes only one line."""
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []
    reread = 0

    def feed() -> Iterator[str]:
        while entry := again.popleft() if again else next(lines, None):
            taken.append(entry)
            yield entry[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                yield taken[0][0], cells, [line for _, line in taken]
                taken.clear()
            return
        except csv.Error:
            (number, line), *rest = taken
            if (reread := reread + sum(len(each) for _, each in rest)) > _MAX_REREAD:
                raise SetupError(f"{path}, line {number}: too many quotes do not pair up. Save it again.") from None
            yield number, None, [line]
            again.extendleft(reversed(rest))
            taken.clear()
