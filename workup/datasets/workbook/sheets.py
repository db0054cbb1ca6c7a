"""Loads a workbook's sheets with openpyxl, within limits on their size."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from openpyxl import load_workbook
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils.datetime import from_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from workup.datasets.records import Cell
from workup.datasets.workbook.cells import cell_text
from workup.errors import SetupError
from workup.system import explain_read_errors
from workup.types import hash_file

MAX_UNPACKED_BYTES = 250_000_000
MAX_CELLS = 2_000_000
# Tables compress about tenfold, so a far higher ratio suggests a zip bomb. The limit does not apply to small files.
MAX_COMPRESSION_RATIO, _SMALL_FILE_BYTES = 100, 10_000_000
_SHEET_ROWS = 1_048_576
# openpyxl pads a row up to its last cell, and that may be in column 16,384.
_MAX_PADDED_CELLS = 50 * MAX_CELLS

# The magic number of Excel 97 files, and of any workbook that has a password.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_CELL = re.compile(rb"<(?:\w{1,20}:)?c[\s>/]")
# openpyxl creates a cell for each position in a merged or hyperlinked range.
_RANGE = re.compile(rb"""<(?:\w{1,20}:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref=["']([\w$]+:[\w$]+)""")
# A program that cannot calculate formulas saves 0 for each, and sets this flag so that Excel recalculates them.
# openpyxl exposes the flag, but reports it as true for a file that lacks it.
_UNCALCULATED = re.compile(rb"""<[\w:]{0,21}calcPr\s[^<>]*?fullCalcOnLoad=["'](1|true)""")
# Built-in date formats of Excel's East Asian editions, which openpyxl mistakes for numbers.
_EAST_ASIAN = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | {32: "h:mm", 33: "h:mm:ss"}
_NO_VALUE = Cell("", problem="a formula with no saved value. Open the workbook, recalculate it, and save it")

# openpyxl warns about styles and extensions, which a batch does not read.
warnings.filterwarnings("ignore", module=re.escape("openpyxl."))


@dataclass(frozen=True, slots=True)
class SheetRow:
    number: int
    # The non-empty cells, by column number from 1.
    cells: dict[int, Cell]
    is_hidden: bool


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    is_hidden: bool
    # The rows that have a non-empty cell.
    rows: list[SheetRow]
    merged: list[CellRange]


def load_sheets(path: Path) -> list[Sheet]:
    return _load(path, hash_file(path))


# The result is cached because a batch reads its file several times.
@lru_cache(maxsize=1)
def _load(path: Path, sha256: str) -> list[Sheet]:
    with explain_read_errors(path), path.open("rb") as file:
        if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
            raise SetupError(f"{path} has a password, or is an old .xls file. Save it as .xlsx, with no password.")
        try:
            if sheets := list(_sheets(path, file)):
                return sheets
        except SetupError:
            raise
        # zipfile, the XML parser and openpyxl raise a dozen kinds of error, and some quote the file.
        except Exception:
            pass
    raise SetupError(f"{path} is damaged, or is not a workbook. Open it, and save it as an Excel Workbook (.xlsx).")


def _sheets(path: Path, file: IO[bytes]) -> Iterator[Sheet]:
    """Opens the workbook in both of openpyxl's modes.

    The full mode knows about merged cells and hidden rows, and gives the formulas' saved values. The read-only mode
    shows which cells are formulas, and skips empty rows, which the full mode would fill with cells.
    """
    with zipfile.ZipFile(file) as archive:
        _check_size(path, archive)
        is_uncalculated = any(map(_UNCALCULATED.search, _parts(archive)))
    book = load_workbook(file, data_only=True, keep_links=False)
    padded = 0
    with closing(load_workbook(file, read_only=True, keep_links=False)) as typed:
        for sheet in book.worksheets:
            # Some programs record the wrong dimensions for a sheet.
            typed[sheet.title].reset_dimensions()
            hidden = {number for number, row in sheet.row_dimensions.items() if row.hidden}
            rows = []
            for number, row in enumerate(typed[sheet.title].iter_rows(max_row=_SHEET_ROWS), 1):
                if (padded := padded + len(row)) > _MAX_PADDED_CELLS:
                    raise SetupError(f"{path} has cells far to the right of its table. Delete those columns.")
                filled = ((each, sheet.cell(number, each.column)) for each in row if each.value is not None)
                cells = {each.column: cell for each, saved in filled if (cell := _cell(each, saved, is_uncalculated))}
                if cells:
                    rows.append(SheetRow(number, cells, number in hidden))
            merged = [CellRange(each.coord) for each in sheet.merged_cells.ranges]
            yield Sheet(sheet.title, sheet.sheet_state != "visible", rows, merged)


def _cell(typed: Any, saved: Any, is_uncalculated: bool) -> Cell | None:
    value = saved.value
    if typed.data_type == "f" and saved.data_type == "n" and (value is None or (value == 0 and is_uncalculated)):
        return _NO_VALUE
    if saved.data_type == "e":
        return Cell(value or "", value, problem="an error value, such as #N/A. Correct it")
    if value is None or value == "":
        return None
    pattern = _EAST_ASIAN.get(typed.style_array.numFmtId, typed.number_format)
    if isinstance(value, str):
        value = unescape(value)
    elif saved.data_type == "n" and is_date_format(pattern):
        value = from_excel(value, saved.parent.parent.epoch)
    return Cell(cell_text(value, pattern), value, pattern)


def _parts(archive: zipfile.ZipFile) -> Iterator[bytes]:
    return map(archive.read, archive.infolist())


def _check_size(path: Path, archive: zipfile.ZipFile) -> None:
    """Runs before openpyxl loads the file. Stated sizes can be trusted, since zipfile never reads beyond them."""
    unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > min(MAX_UNPACKED_BYTES, max(_SMALL_FILE_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)):
        limit = f"{MAX_UNPACKED_BYTES // 10**6} MB, or {MAX_COMPRESSION_RATIO} times its size"
        raise SetupError(f"{path} unpacks to {unpacked // 10**6:,} MB, and the limit is {limit}. Save it as CSV.")
    cells = 0
    for part in _parts(archive):
        sizes = (CellRange(found[1].decode()).size for found in _RANGE.finditer(part))
        cells += sum(1 for _ in _CELL.finditer(part)) + sum(size["rows"] * size["columns"] for size in sizes)
    if cells > MAX_CELLS:
        raise SetupError(f"{path} has {cells:,} cells, and the limit is {MAX_CELLS:,}. Save its table as CSV.")
