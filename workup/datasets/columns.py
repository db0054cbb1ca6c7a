"""Copies the input file's columns into the output, next to the result columns."""

from typing import Any

from workup.datasets.inline_media import without_media_data
from workup.datasets.records import Cell, InputRow
from workup.system import column_name
from workup.types import NotJson, strict_json


class InputColumns:
    """Programs rely on the result columns' names, so an input column with such a name becomes `original_NAME`."""

    def __init__(self, headings: dict[str, str], result_columns: list[str], in_table: bool) -> None:
        self._in_table = in_table
        reserved = set(map(column_name, result_columns))
        taken = reserved | headings.keys()
        self.renamed: dict[str, str] = {}
        for name, heading in headings.items():
            if name in reserved:
                free = heading
                while column_name(free) in taken:
                    free = f"original_{free}"
                taken.add(column_name(free))
                self.renamed[heading] = free
        self._headings = {name: self.renamed.get(heading, heading) for name, heading in headings.items()}
        self.names = list(self._headings.values())

    def cells_of(self, record: InputRow) -> dict[str, Any]:
        cells = record.cells.items()
        copied = {self._headings.get(column_name(heading), heading): _writable(cell) for heading, cell in cells}
        return {name: without_media_data(cell) for name, cell in copied.items()} if self._in_table else copied


def _writable(cell: Any) -> Any:
    try:
        return cell if isinstance(cell, str | Cell) else strict_json.validated(cell)
    except NotJson as error:
        return f"(left out: {error})"
