"""Opens a workbook, and gives a sheet a row at a time.

It drives openpyxl's parser itself. `load_workbook` either holds every cell, or trusts the sheet's stated size and
knows no merged cells, and neither way can it tell a formula that has no value from an empty cell.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE, is_date_format
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from workup.cli.batch.records import Cell
from workup.cli.batch.workbook.cells import shown
from workup.errors import SetupError
from workup.system import reading

MOST_UNPACKED = 250_000_000
# Tables pack to a tenth or so. A small file may pack as well as it likes.
MOST_RATIO, _SMALL = 100, 10_000_000

# How Excel 97's files start, and any workbook that has a password.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
# Excel's East Asian editions have dates and times among their built-in formats.
_FORMATS = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | {32: "h:mm", 33: "h:mm:ss"} | BUILTIN_FORMATS
_NO_VALUE = Cell("", problem="a formula with no saved value. Open the workbook, recalculate it, and save it")
_YES = ("1", "true")

# Of styles and extensions, which a batch does not read.
warnings.filterwarnings("ignore", module=re.escape("openpyxl."))


@dataclass(frozen=True)
class Sheet:
    name: str
    is_hidden: bool
    part: str


@dataclass(frozen=True)
class SheetRow:
    number: int
    # The filled ones, by their column's number, from 1.
    cells: dict[int, Cell]
    is_hidden: bool


class Package:
    def __init__(self, reader: ExcelReader) -> None:
        self._archive = reader.archive
        reader.read_manifest()
        reader.read_workbook()
        apply_stylesheet(self._archive, reader.wb)
        self.book = reader.wb
        self.sheets = [
            Sheet(sheet.name, sheet.state not in (None, "visible"), link.target)
            for sheet, link in reader.parser.find_sheets()
            if link.Type.endswith("/worksheet")
        ]
        # openpyxl's own table of strings loses the difference between an escape and a text that looks like one.
        table = reader.package.find(SHARED_STRINGS)
        self.strings = [Text.from_tree(each).content for each in self._each(table.PartName[1:], "si")] if table else []
        self.formats = [self._format(style.numFmtId) for style in self.book._cell_styles]
        # A program that cannot calculate saves 0 for every formula, and asks Excel to do it.
        calculation = fromstring(self._archive.read(reader.parser.workbook_part_name)).find("{*}calcPr")
        self.is_uncalculated = calculation is not None and calculation.get("fullCalcOnLoad") in _YES

    def rows(self, sheet: Sheet) -> Iterator[SheetRow]:
        """Those that have a filled cell."""
        with self._archive.open(sheet.part) as source:
            parser = _Parser(source, self)
            for number, parsed in parser.parse():
                is_hidden = parser.row_dimensions.pop(str(number), {}).get("hidden") in _YES
                if cells := {column: cell for column, cell in parsed if cell}:
                    yield SheetRow(number, cells, is_hidden)

    def merged(self, sheet: Sheet) -> list[CellRange]:
        """They are listed after the rows, so this takes a pass of its own."""
        return [CellRange(each.get("ref")) for each in self._each(sheet.part, "mergeCell")]

    def _each(self, part: str, name: str) -> Iterator[Element]:
        wanted, row = f"{{{SHEET_MAIN_NS}}}{name}", f"{{{SHEET_MAIN_NS}}}row"
        with self._archive.open(part) as source:
            for _, element in iterparse(source):
                if element.tag == wanted:
                    yield element
                if element.tag in (wanted, row):
                    element.clear()

    def _format(self, number: int) -> str:
        if number < BUILTIN_FORMATS_MAX_SIZE:
            return _FORMATS.get(number, "General")
        custom = self.book._number_formats
        return custom[place] if (place := number - BUILTIN_FORMATS_MAX_SIZE) < len(custom) else "General"


class _Parser(WorkSheetParser):
    def __init__(self, source: Any, package: Package) -> None:
        book, self._package = package.book, package
        dates = {style for style, pattern in enumerate(package.formats) if is_date_format(pattern)}
        super().__init__(source, package.strings, True, book.epoch, dates, book._timedelta_formats)

    def parse_cell(self, element: Element) -> tuple[int, Cell | None]:
        found = super().parse_cell(element)
        value, formats = found["value"], self._package.formats
        if element.find(FORMULA_TAG) is not None and self._lacks_value(element):
            return found["column"], _NO_VALUE
        if found["data_type"] == "e":
            return found["column"], Cell(value or "", value, problem="an error value, such as #N/A. Correct it")
        if isinstance(value, str):
            value = unescape(value)
        if value is None or value == "":
            return found["column"], None
        pattern = formats[style] if (style := found["style_id"] or 0) < len(formats) else "General"
        return found["column"], Cell(shown(value, pattern), value, pattern)

    def _lacks_value(self, element: Element) -> bool:
        saved = element.findtext(VALUE_TAG)
        if element.get("t") in ("str", "inlineStr"):
            return saved is None and element.get("t") == "str"
        return not saved or (saved == "0" and element.get("t") != "b" and self._package.is_uncalculated)


@contextmanager
def opened(path: Path) -> Iterator[Package]:
    """Whatever goes wrong in the block is told as the file's fault, so the block should only read it."""
    with reading(path), path.open("rb") as file:
        if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
            raise SetupError(f"{path} has a password, or is an old .xls file. Save it as .xlsx, with no password.")
        try:
            with closing((reader := ExcelReader(file, keep_links=False)).archive) as archive:
                _check_size(path, archive)
                yield Package(reader)
        except SetupError:
            raise
        # zipfile, the XML parser and openpyxl raise a dozen kinds of error, and some quote the file.
        except Exception:
            raise not_a_workbook(path) from None


def not_a_workbook(path: Path) -> SetupError:
    return SetupError(f"{path} is damaged, or is not a workbook. Open it, and save it as an Excel Workbook (.xlsx).")


def _check_size(path: Path, archive: zipfile.ZipFile) -> None:
    """zipfile reads no more of a part than its stated size."""
    unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > min(MOST_UNPACKED, max(_SMALL, MOST_RATIO * path.stat().st_size)):
        limit = f"{MOST_UNPACKED // 10**6} MB, or {MOST_RATIO} times its size"
        raise SetupError(f"{path} unpacks to {unpacked // 10**6:,} MB, and the limit is {limit}. Save it as CSV.")
