"""A file's row, as every reader gives it and every writer takes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workup.errors import SetupError
from workup.system import column_name

OutputRow = dict[str, Any]


class NoHeader(SetupError):
    def __init__(self, place: object, wanted: list[str]) -> None:
        names = " or ".join(wanted)
        super().__init__(f"{place} has no header with a column named {names}. Name one with --prompt-column.")


@dataclass(frozen=True, slots=True)
class Cell:
    """A workbook's cell. A workbook gets it back as it was, and all else reads its text."""

    text: str
    value: Any = None
    number_format: str = "General"
    # Why it has no value to go by.
    problem: str | None = None


@dataclass(frozen=True)
class InputRow:
    line: int
    # By heading, as the file has them.
    cells: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    # Only JSON can tell a list from its text.
    in_table: bool = False
    # What its author should be told of how it was read. Equal remarks are told once.
    remarks: tuple[str, ...] = ()

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The values to go by, by `column_name`."""
        return {column_name(heading): self._value(cell) for heading, cell in self.cells.items()}

    @cached_property
    def unreadable(self) -> dict[str, str]:
        """Why a cell is empty in `fields`, though it is not in the file."""
        cells = {column_name(heading): cell for heading, cell in self.cells.items() if isinstance(cell, Cell)}
        return {name: cell.problem for name, cell in cells.items() if cell.problem}

    def problem_in(self, names: Iterable[str]) -> str | None:
        return next((f"{name} holds {self.unreadable[name]}" for name in names if name in self.unreadable), None)

    def _value(self, cell: Any) -> Any:
        if isinstance(cell, Cell):
            return "" if cell.problem else cell.text.replace("\r\n", "\n").strip()
        return cell.strip() if self.in_table else cell


def unnamed(place: int, headings: Iterable[str]) -> str:
    """The heading of a column that has none, such as pandas' index. `place` counts from 1."""
    name, taken = f"column_{place}", set(map(column_name, headings))
    while name in taken:
        name += "_"
    return name
