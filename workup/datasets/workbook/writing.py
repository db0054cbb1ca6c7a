"""Writes the output as a workbook, in constant memory. Text is never written as a formula, and never truncated."""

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

OVERFLOW_SHEET = "Long texts"
# In UTF-16 units, as Excel counts.
_MAX_CELL_LENGTH = 32_767
_CONTINUATION_NOTICE = f" [continued in the sheet {OVERFLOW_SHEET}]"
# Excel keeps 15 digits.
_LARGEST_EXACT = 10**15
_COLUMN_WIDTH = 24


def write_workbook(file: IO[bytes], path: Path, columns: list[str], rows: Iterable[OutputRow]) -> int:
    """Returns how many texts were too long for one cell. `file` is the temporary file that will become `path`."""
    with _temporary_folder(path) as folder:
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
def _temporary_folder(path: Path) -> Iterator[Path]:
    """XlsxWriter's temporary files hold text, so they go beside the output, where the next run deletes leftovers."""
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
        # XML cannot hold the surrogate that stands for an undecodable input byte.
        text = text.encode(errors="backslashreplace").decode()
        if len(_utf16_prefix(text, _MAX_CELL_LENGTH)) < len(text):
            start = _utf16_prefix(text, _MAX_CELL_LENGTH - len(_CONTINUATION_NOTICE))
            self._write_overflow(xl_rowcol_to_cell(row, column), text[len(start) :])
            text = start + _CONTINUATION_NOTICE
        self._sheet.write_string(row, column, text, self._format(pattern))

    def _write_overflow(self, address: str, rest: str) -> None:
        if self._long_sheet is None:
            self._long_sheet = self._book.add_worksheet(OVERFLOW_SHEET)
            self._long_sheet.write_row(0, 0, ["cell", "the rest of its text, from left to right"])
        self.long_cells += 1
        parts = [address]
        while rest:
            parts.append(_utf16_prefix(rest, _MAX_CELL_LENGTH))
            rest = rest[len(parts[-1]) :]
        for column, part in enumerate(parts):
            self._long_sheet.write_string(self.long_cells, column, part)

    def _format(self, pattern: str) -> Any:
        if pattern not in self._formats:
            self._formats[pattern] = self._book.add_format({"num_format": pattern})
        return self._formats[pattern]


def _utf16_prefix(text: str, units: int) -> str:
    """The longest prefix of whole characters that fits in this many UTF-16 units."""
    return text[:units].encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore")
