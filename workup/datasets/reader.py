"""Reads JSON Lines, a JSON array, CSV or a workbook a record at a time, each with the line on which it starts.

An unreadable record carries its problem, and reading continues. An unreadable file raises `SetupError`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

from workup.datasets.json_rows import read_json_rows
from workup.datasets.records import InputRow, MissingHeader, default_heading
from workup.errors import SetupError
from workup.system import detect_encoding, explain_read_errors, read_table

_WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", *_WORKBOOKS)
# In bytes. Detecting a file's encoding reads all of it into memory.
MAX_DETECTION_BYTES = 2_000_000_000


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def read_records(
    path: Path, header_names: list[str], sheet: str | None = None, encoding: str | None = None
) -> Iterator[InputRow]:
    """A table's header is its first row that has one of `header_names`."""
    if is_workbook(path):
        from workup.datasets.workbook.reading import read_workbook

        return read_workbook(path, header_names, sheet)
    return _read_text(path, header_names, encoding)


def _read_text(path: Path, header_names: list[str], encoding: str | None) -> Iterator[InputRow]:
    with explain_read_errors(path):
        if not encoding and path.stat().st_size > MAX_DETECTION_BYTES:
            raise SetupError(f"{path} is over {MAX_DETECTION_BYTES // 10**9} GB. Name its encoding with --encoding.")
        # With surrogateescape, a byte that is invalid in the encoding fails only its own row.
        with path.open(encoding=encoding or detect_encoding(path, path.read_bytes()), errors="surrogateescape") as file:
            if path.suffix.lower() in (".csv", ".tsv"):
                yield from _table_rows(path, file, header_names)
            else:
                yield from read_json_rows(path, file)


def _table_rows(path: Path, file: IO[str], header_names: list[str]) -> Iterator[InputRow]:
    table = read_table(path, file, lambda names: any(name in header_names for name in names))
    if not table:
        raise MissingHeader(path, header_names)
    headings = table.header.cells
    for row in table.rows:
        pairs = enumerate(zip(headings, row.cells, strict=False), 1)
        cells = {
            heading or default_heading(at, headings): cell for at, (heading, cell) in pairs if heading or cell.strip()
        }
        yield InputRow(row.line, cells, row.problem, in_table=True)
