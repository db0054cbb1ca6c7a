"""The row types that all the readers produce and the writers accept."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workup.errors import SetupError
from workup.system import column_name

OutputRow = dict[str, Any]


class MissingHeader(SetupError):
    def __init__(self, number: object, wanted: list[str]) -> None:
        names = " or ".join(wanted)
        super().__init__(f"{number} has no header with a column named {names}. Name one with --prompt-column.")


@dataclass(frozen=True, slots=True)
class Cell:
    """A workbook's cell. A workbook output keeps its value and format, and everything else uses its text."""

    text: str
    value: Any = None
    number_format: str = "General"
    # Why the cell has no usable value, such as a formula error.
    problem: str | None = None


@dataclass(frozen=True)
class InputRow:
    line: int
    # The cells by heading, as they are in the file.
    cells: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    # True for CSV and workbooks, where a list or a chat can only be stored as text.
    in_table: bool = False
    # Notices for the user about how the row was read. Identical remarks are shown once.
    remarks: tuple[str, ...] = ()

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The usable values, keyed by `column_name`."""
        return {column_name(heading): self._value(cell) for heading, cell in self.cells.items()}

    @cached_property
    def unreadable(self) -> dict[str, str]:
        """The problem with each cell that is empty in `fields` but not in the file."""
        cells = {column_name(heading): cell for heading, cell in self.cells.items() if isinstance(cell, Cell)}
        return {name: cell.problem for name, cell in cells.items() if cell.problem}

    def problem_in(self, names: Iterable[str]) -> str | None:
        return next((f"{name} holds {self.unreadable[name]}" for name in names if name in self.unreadable), None)

    def _value(self, cell: Any) -> Any:
        if isinstance(cell, Cell):
            return "" if cell.problem else cell.text.replace("\r\n", "\n").strip()
        return cell.strip() if self.in_table else cell


def default_heading(number: int, headings: Iterable[str]) -> str:
    """A heading for a column that has none, such as pandas' index. `number` counts from 1."""
    name, taken = f"column_{number}", set(map(column_name, headings))
    while name in taken:
        name += "_"
    return name
