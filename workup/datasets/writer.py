"""Writes the output file atomically, in the format that its suffix names. Only its owner may read it."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO, cast

from workup.datasets.reader import is_workbook
from workup.datasets.records import Cell, OutputRow
from workup.datasets.workbook.cells import is_quantity
from workup.errors import SetupError
from workup.system import atomic_text_write
from workup.types import strict_json

# Text that a spreadsheet would run as a formula (CSV injection), including full-width forms. A plain number is safe.
_FORMULA = re.compile(r"(?![-+]?\d+([.,]\d+)?([eE][-+]?\d+|%)?\Z)([\t\r]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def is_table(path: Path) -> bool:
    return is_workbook(path) or path.suffix.lower() in (".csv", ".tsv")


def check_capacity(path: Path, rows: int, columns: int) -> None:
    if is_workbook(path) and (rows > _SHEET_ROWS or columns > _SHEET_COLUMNS):
        limit = f"{_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns"
        raise SetupError(f"{path} would have {rows:,} rows of {columns:,}, and a sheet holds {limit}. Change --format.")


def write_output(path: Path, result_columns: list[str], input_columns: list[str], results: Iterable[OutputRow]) -> int:
    """Returns how many texts were too long for a workbook's cell."""
    suffix = path.suffix.lower()
    with atomic_text_write(path) as file:
        if is_workbook(path):
            from workup.datasets.workbook.writing import write_workbook

            # People expect their own columns first. In the other formats, programs may read the result columns by
            # position.
            return write_workbook(cast(TextIO, file).buffer, path, [*input_columns, *result_columns], results)
        if suffix in (".csv", ".tsv"):
            # Without the byte-order mark, Excel reads UTF-8 in the system's code page.
            file.write("\ufeff")
            table = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_ALL)
            columns = [*result_columns, *input_columns]
            table.writerow(map(_cell, columns))
            table.writerows([_cell(result.get(name)) for name in columns] for result in results)
        elif suffix == ".json":
            file.writelines(f"{',' if at else '['}\n{_json(row)}" for at, row in enumerate(results))
            file.write("\n]\n")
        else:
            file.writelines(f"{_json(result)}\n" for result in results)
    return 0


def _cell(value: Any) -> str:
    value = value.text if isinstance(value, Cell) else value
    text = "" if value is None else value if isinstance(value, str) else strict_json.dumps(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _json(result: OutputRow) -> str:
    return strict_json.dumps(result, default=_json_value)


def _json_value(cell: Cell) -> Any:
    """A number stays a number, unless its format adds meaning, as with 007 or 25%."""
    is_plain = isinstance(cell.value, int | float) and is_quantity(cell.number_format)
    return cell.value if is_plain or cell.value is None else cell.text
