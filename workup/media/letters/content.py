"""The result of extracting one file, and the text notation that PDF and DOCX extraction share."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from workup.errors import JobError, pluralize

CHECKED, UNCHECKED = "\u2612", "\u2610"
NOT_FILLED = "[not filled in]"
_MERGED = "[merged]"
_MAX_REPEATED_LENGTH = 100

_SUPERSCRIPTS = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
# Ligatures become their letters, and other spaces a plain one. Soft hyphens and zero-width spaces are dropped.
_PLAIN = {
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)},
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F], " "),
    **dict.fromkeys([0x0B, 0x0C, 0x2028, 0x2029], "\n"),
    **dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFEFF], ""),
    **dict.fromkeys([0x2010, 0x2011], "-"),
}


@dataclass(repr=False)
class ExtractedText:
    text: str
    # For each run of text from one page: the page's number, and the offset at which the run begins.
    pages: list[tuple[int, int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def invalid_media_error(cause: str) -> JobError:
    """`cause` must not quote the file."""
    return JobError("invalid_media", cause)


def too_long_error(limit: int) -> JobError:
    return JobError("media_too_large", f"the request's letters have more than the limit of {limit:,} characters")


def normalize_typography(text: str) -> str:
    """Replaces typographic characters with those that a person would type, and removes trailing spaces."""
    return re.sub(r"(?<![ \t])[ \t]++$", "", unicodedata.normalize("NFC", text.translate(_PLAIN)), flags=re.MULTILINE)


def superscript(text: str) -> str:
    """Uses Unicode superscripts, so that 10⁹ is never read as 109."""
    return text.translate(_SUPERSCRIPTS)


def mark_struck_out(text: str) -> str:
    return text.replace(words, f"[struck out: {words}]", 1) if (words := text.strip()) else text


class Cell(NamedTuple):
    text: str
    # The half-open range of the table's grid columns that the cell covers.
    start: int
    end: int
    # True if the cell is merged with the one above, whose text it repeats.
    continues: bool = False


def table_rows(rows: list[list[Cell]]) -> Iterator[str]:
    """Formats the rows that have text.

    A short cell that spans rows is repeated in each, so that every row is complete.
    """
    # Columns are taken from the fullest row, since a form's grid has many more columns than any row has cells.
    columns = {cell.start for cell in max(rows, key=len, default=[])}
    for row in rows:
        is_aligned, texts = len(row) > 1 and columns.issuperset(cell.start for cell in row), []
        for cell in row:
            texts.append(_MERGED if cell.continues and len(cell.text) > _MAX_REPEATED_LENGTH else cell.text)
            covered = sum(cell.start < column < cell.end for column in columns) if is_aligned else 0
            texts += [_MERGED if cell.text.strip() else ""] * covered
        if any(cell.text.strip() and not cell.continues for cell in row):
            yield table_row(texts)


def table_row(cells: Iterable[str]) -> str:
    """Formats one Markdown row. A line break in a cell becomes a semicolon, unless the line ends with punctuation."""
    joined = ("\n".join(filter(None, map(str.strip, cell.split("\n")))) for cell in cells)
    lines = (re.sub(r"(?<=[.,:;!?])\n", " ", cell).replace("\n", "; ").replace("|", "\\|") for cell in joined)
    return f"| {' | '.join(lines)} |"


def unread_note(what: str, number: int, page: int | None = None) -> str:
    return f"Not read: {pluralize(number, what)}{f' on page {page}' if page else ''}."
