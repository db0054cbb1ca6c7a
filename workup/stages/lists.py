"""A stage file's lists, such as a table of codes, to which `x-list` holds a string."""

import csv
import io
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from workup.errors import SetupError
from workup.schemas.marks import LIST, Mark
from workup.schemas.phrases import Phrases
from workup.system import read_text, tidy, unfenced
from workup.types import hash_text, limits
from workup.types.requests import Choice

Entries = Annotated[list[Choice], Field(min_length=1, max_length=limits.LIST_ENTRIES)]
_SEPARATORS = ",;\t|"


class CompiledList(NamedTuple):
    sha256: str
    phrases: Phrases

    @classmethod
    def of(cls, entries: list[str]) -> "CompiledList":
        phrases = Phrases(entries)
        return cls(hash_text(b"\n".join(phrases.values(b"")).decode()), phrases)


def read_list(path: Path) -> list[str]:
    """An entry is a line, or a row's cells with a space between them. A CSV or TSV file begins with its header."""
    text = tidy(unfenced(read_text(path)))
    if path.suffix.lower() in (".csv", ".tsv"):
        rows = _rows(path, text)
    elif path.suffix.lower() == ".txt":
        rows = [[line] for line in text.split("\n")]
    else:
        raise SetupError(f"{path}: a list is a .csv or .tsv file with a header, or a .txt file with an entry a line.")
    entries = list(dict.fromkeys(filter(None, (" ".join(" ".join(row).split()) for row in rows))))
    if not entries:
        raise SetupError(f"{path} has no entries.")
    return entries


def _rows(path: Path, text: str) -> list[list[str]]:
    first, _, rest = text.partition("\n")
    # Excel may name the separator in a line of its own.
    separator, text = (
        (first[4], rest) if len(first) == 5 and first[:4] == "sep=" else (max(_SEPARATORS, key=first.count), text)
    )
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    try:
        header, *rows = [*reader] or [[]]
    except csv.Error as error:
        raise SetupError(f"{path}, line {reader.line_num}: {error}.") from None
    # A title above the table leaves columns unnamed.
    unnamed = any(not name.strip() and any("".join(row[at : at + 1]) for row in rows) for at, name in enumerate(header))
    if unnamed or not (header and header[0].strip()) or sum(map(str.isdigit, header[0])) * 2 >= len(header[0].strip()):
        raise SetupError(f"{path} must begin with a header that names each column, such as code,description.")
    for number, row in enumerate(rows, 2):
        if any(row[len(header) :]):
            raise SetupError(
                f"{path}: row {number} has more cells than the header. Quote a cell that has {separator!r}."
            )
    return rows


def missing_list(marks: set[Mark], known: Collection[str]) -> str | None:
    """As a sentence, if a schema's marks name a list that is not among these."""
    missing = {mark.value for mark in marks if mark.keyword == LIST} - set(known)
    return f"{LIST} names {min(missing)[:64]!r}, which is not among the stage file's lists." if missing else None
