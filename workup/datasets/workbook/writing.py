"""Writes the output as a workbook, in constant memory. Text is only ever written as text, and none is lost."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from pathlib import Path
from typing import IO, Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_rowcol_to_cell

from workup.datasets.records import Cell, OutputRow
from workup.types import strict_json

LONG_SHEET = "Long texts"
# In UTF-16 units, as Excel counts.
_LONGEST_CELL = 32_767
_GOES_ON = f" [continued in the sheet {LONG_SHEET}]"
# Excel keeps 15 digits.
_LARGEST_EXACT = 10**15
_COLUMN_WIDTH = 24


def write_workbook(file: IO[bytes], path: Path, columns: list[str], rows: Iterable[OutputRow]) -> int:
    """How many texts were too long for one cell. `file` will be `path`."""
    with _scratch(path) as folder:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        writer = _Writer(book, columns)
        for number, row in enumerate(rows, 1):
            writer.write_row(number, [row.get(name) for name in columns])
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
    return writer.long_cells


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    """The parts hold text, so they stay beside the output, where the next run clears what a kill has left."""
    folder = path.with_name(f".{path.name}.parts")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


class _Writer:
    def __init__(self, book: xlsxwriter.Workbook, columns: list[str]) -> None:
        self._book, self._sheet = book, book.add_worksheet("Results")
        self._formats: dict[str, Any] = {"General": None}
        self._long_sheet: Any = None
        self.long_cells = 0
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, len(columns) - 1, _COLUMN_WIDTH)
        self._sheet.set_row(0, None, book.add_format({"bold": True}))
        self.write_row(0, columns)

    def write_row(self, row: int, values: list[Any]) -> None:
        for column, value in enumerate(values):
            if isinstance(value, Cell):
                self._write(row, column, value.value, value.number_format)
            else:
                self._write(row, column, value, "General")

    def _write(self, row: int, column: int, value: Any, pattern: str) -> None:
        if isinstance(value, bool):
            self._sheet.write_boolean(row, column, value)
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST_EXACT):
            self._sheet.write_number(row, column, value, self._format(pattern))
        elif isinstance(value, date | time | timedelta):
            pattern = "yyyy-mm-dd hh:mm:ss" if pattern == "General" else pattern
            self._sheet.write_datetime(row, column, value, self._format(pattern))
        elif value not in (None, ""):
            self._write_text(row, column, value if isinstance(value, str) else strict_json.dumps(value), pattern)

    def _write_text(self, row: int, column: int, text: str, pattern: str) -> None:
        # A byte that was no text in the input has no place in XML either.
        text = text.encode(errors="backslashreplace").decode()
        if len(_first(text, _LONGEST_CELL)) < len(text):
            start = _first(text, _LONGEST_CELL - len(_GOES_ON))
            self._continue(xl_rowcol_to_cell(row, column), text[len(start) :])
            text = start + _GOES_ON
        self._sheet.write_string(row, column, text, self._format(pattern))

    def _continue(self, address: str, rest: str) -> None:
        if self._long_sheet is None:
            self._long_sheet = self._book.add_worksheet(LONG_SHEET)
            self._long_sheet.write_row(0, 0, ["cell", "the rest of its text, from left to right"])
        self.long_cells += 1
        parts = [address]
        while rest:
            parts.append(_first(rest, _LONGEST_CELL))
            rest = rest[len(parts[-1]) :]
        for column, part in enumerate(parts):
            self._long_sheet.write_string(self.long_cells, column, part)

    def _format(self, pattern: str) -> Any:
        if pattern not in self._formats:
            self._formats[pattern] = self._book.add_format({"num_format": pattern})
        return self._formats[pattern]


def _first(text: str, units: int) -> str:
    """As many whole characters as that many UTF-16 units hold."""
    return text[:units].encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore")
