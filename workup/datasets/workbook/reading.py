"""Finds a workbook's table, and reads it a row at a time. A record's line is its row's number."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from openpyxl.worksheet.cell_range import CellRange

from workup.datasets.records import Cell, InputRow, MissingHeader, default_heading
from workup.datasets.workbook.sheets import Sheet, SheetRow, load_sheets
from workup.errors import SetupError
from workup.system import HEADER_SEARCH_LINES, check_headings, column_name

MAX_CELL_LENGTH = 32_767

_EMPTY = Cell("")


@dataclass
class _Header:
    last_row: int
    # By the column's number.
    headings: dict[int, str] = field(default_factory=dict)

    def add(self, row: SheetRow) -> None:
        self.headings |= {column: text for column, cell in row.cells.items() if (text := cell.text.strip())}

    def is_repeated_by(self, row: SheetRow) -> bool:
        texts = ((row.cells.get(column, _EMPTY).text, heading) for column, heading in self.headings.items())
        return all(column_name(text) == column_name(heading) for text, heading in texts)


def read_workbook(path: Path, header_names: list[str], sheet_name: str | None) -> Iterator[InputRow]:
    sheets = load_sheets(path)
    sheet, header = _find_table(path, sheets, header_names, sheet_name)
    merged = sheet.merged
    # A heading that is merged downwards means that the header has more than one row.
    depth = max(
        (each.max_row for each in merged if _is_wanted_heading(each, header, header_names)), default=header.last_row
    )
    remarks = (f"Only its sheet {sheet.name} is read.",) if len(sheets) > 1 and not sheet_name else ()
    header.last_row, first = depth, header.last_row
    for row in _unmerged(sheet.rows, [each for each in merged if each.min_row > depth]):
        if first < row.number <= depth:
            header.add(row)
            check_headings(f"{path}, line {row.number}", header.headings.values())
        elif row.number > depth and _has_content(row) and not header.is_repeated_by(row):
            yield _record(row, header, remarks)


def _find_table(path: Path, every: list[Sheet], wanted: list[str], name: str | None) -> tuple[Sheet, _Header]:
    """The sheet of that name, or else the one visible sheet that has a header."""
    sheets = [each for each in every if (_is_named(each, name) if name else not each.is_hidden)]
    if name and not sheets:
        raise SetupError(f"{path} has no sheet {name}. Choose from: {_names(every)}.")
    tables = {sheet: header for sheet in sheets if (header := _find_header(sheet, wanted))}
    if len(tables) > 1:
        raise SetupError(f"{path} has a table in several sheets. Choose one with --sheet: {_names(list(tables))}.")
    if not tables:
        hidden = [each for each in every if each.is_hidden and _find_header(each, wanted)]
        if hidden and not name:
            raise SetupError(f"{path} has a table only in a hidden sheet. Choose it with --sheet: {_names(hidden)}.")
        raise MissingHeader(path, wanted)
    sheet, header = tables.popitem()
    check_headings(f"{path}, line {header.last_row}", header.headings.values())
    return sheet, header


def _is_named(sheet: Sheet, name: str) -> bool:
    return sheet.name.strip().casefold() == name.strip().casefold()


def _names(sheets: list[Sheet]) -> str:
    return ", ".join(sheet.name for sheet in sheets)


def _find_header(sheet: Sheet, wanted: list[str]) -> _Header | None:
    """The first row that has a wanted column name. A row with only one cell is a title if a wider match follows."""
    first_rows = sheet.rows[:HEADER_SEARCH_LINES]
    named = [row for row in first_rows if any(column_name(cell.text) in wanted for cell in row.cells.values())]
    if not named:
        return None
    row = next((row for row in named if len(row.cells) > 1), named[0])
    header = _Header(row.number)
    header.add(row)
    return header


def _is_wanted_heading(merged: CellRange, header: _Header, wanted: list[str]) -> bool:
    return merged.min_row == header.last_row and column_name(header.headings.get(merged.min_col, "")) in wanted


def _unmerged(rows: list[SheetRow], merged: list[CellRange]) -> Iterator[SheetRow]:
    """Copies a merged cell's value into each row that it covers, in its first column."""
    ahead = sorted(merged, key=lambda each: -each.min_row)
    covering: list[tuple[CellRange, Cell]] = []
    for row in rows:
        covering = [(each, cell) for each, cell in covering if each.max_row >= row.number]
        while ahead and ahead[-1].min_row <= row.number:
            if (each := ahead.pop()).min_row == row.number and each.min_col in row.cells:
                covering.append((each, row.cells[each.min_col]))
        yield replace(row, cells=row.cells | {each.min_col: cell for each, cell in covering})


def _has_content(row: SheetRow) -> bool:
    return any(cell.problem or cell.text.strip() for cell in row.cells.values())


def _record(row: SheetRow, header: _Header, remarks: tuple[str, ...]) -> InputRow:
    headings = header.headings
    cells = {
        headings.get(column) or default_heading(column, headings.values()): row.cells.get(column, _EMPTY)
        for column in sorted(headings.keys() | row.cells.keys())
    }
    if row.is_hidden:
        remarks += ("Rows that are hidden or filtered out run too.",)
    for heading, cell in cells.items():
        if len(cell.text) == MAX_CELL_LENGTH:
            remarks += (f"A text in {heading} has the {MAX_CELL_LENGTH:,} characters at which Excel cuts it.",)
    return InputRow(row.number, cells, in_table=True, remarks=remarks)
