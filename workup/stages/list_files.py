"""Reads a list's file: a table, a text file with one entry per line, or ICD-10-CM as CMS publishes it."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from workup.errors import SetupError
from workup.stages.lists import CodeList, Coding
from workup.system import Table, codec_name, column_name, is_code_fence, normalize_text, read_table, read_text
from workup.types import limits

# The first row is a header only if it has one of these names. Its form is no guide, since a row such as `NKDA,No known
# allergies` is an entry.
_CODE = re.compile(r"((icd\d*|snomed|loinc|rxnorm|rxcui|cpt|hcpcs|atc|ndc|concept|dx)(cm|pcs|ct|num)?)?(code|id)?s?")
_DESCRIPTION = re.compile(
    r"(long|short|code)?(diagnos[ie]s|drug|medication|procedure|condition|symptom|test)?"
    r"(description|desc|name|label|title|display|term|text|entry|value|code)?s?"
)
# CMS's two files have fixed-width columns, and omit the decimal point from codes. Each line of the order file has a
# line number, the code, a flag that is 0 for a heading (not billable), a short description and a long one.
_CMS_CODE = r"(?P<code>[A-Z][A-Z0-9]{2}[A-Z0-9 ]{4}) "
_CMS_CODES_LINE = re.compile(rf"{_CMS_CODE}(?P<description>\S.*)")
_CMS_ORDER_LINE = re.compile(rf"\d{{5,6}} {_CMS_CODE}(?P<flag>[01]) .{{60}} (?P<description>\S.*)")

_ICD10CM = "http://hl7.org/fhir/sid/icd-10-cm"

# Each entry, with the line on which it starts.
NumberedEntries = Iterator[tuple[int, Coding]]


class ListFile(BaseModel):
    """An entry of the stage file's `[lists]`: the file, and how to read it."""

    model_config = ConfigDict(extra="forbid")

    file: str
    code: str | None = Field(None, pattern=r"\S")
    description: str | None = Field(None, pattern=r"\S")
    description_first: bool = False
    format: Literal["icd10cm"] | None = None
    system: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9+.-]*:\S+$")
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        return name and codec_name(name)

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if (self.code or self.description) and (self.format or not self.is_table):
            raise ValueError("code and description name the columns of a .csv or .tsv file, which has no format")
        if self.description_first and not (self.format or (self.code and self.description)):
            raise ValueError("description_first needs both code and description, or a format")
        if self.system and not (self.format or self.code):
            raise ValueError("system needs code, which names the column of the codes")
        return self

    @property
    def is_table(self) -> bool:
        return self.file.lower().endswith((".csv", ".tsv"))


def read_list(folder: Path, given: ListFile, encoding: str | None = None) -> list[str] | CodeList:
    """Returns a `CodeList` if the stage file says where the codes are. `given.encoding` overrides `encoding`."""
    path = folder / given.file
    if not (given.is_table or given.format or path.suffix.lower() == ".txt"):
        raise SetupError(f"{path}: a list is a .csv or .tsv file with a header, or a .txt file with an entry a line.")
    text = read_text(path, encoding=given.encoding or encoding)
    found = (
        _read_icd10cm(path, text)
        if given.format
        else _read_rows(path, text, given)
        if given.is_table
        else _read_lines(path, text)
    )
    entries: dict[Coding, None] = {}
    for line, entry in found:
        entry = Coding(_one_line(entry.code), _one_line(entry.description))
        if len(entry.text()) > limits.CHOICE_LENGTH:
            raise SetupError(f"{path}, line {line}: an entry may have {limits.CHOICE_LENGTH:,} characters. Shorten it.")
        entries[entry] = None
    if not entries:
        raise SetupError(f"{path} has no entries.")
    if len(entries) > limits.LIST_ENTRIES:
        raise SetupError(f"{path} has {len(entries):,} entries, and the limit is {limits.LIST_ENTRIES:,}.")
    if given.code or given.format:
        return CodeList(list(entries), given.description_first, given.system or (given.format and _ICD10CM))
    return [entry.description for entry in entries]


def _one_line(text: str) -> str:
    return " ".join(normalize_text(text).split())


def _nonblank_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate((line.removeprefix("\ufeff") for line in text.replace("\xa0", " ").split("\n")), 1)
    return ((number, line) for number, line in lines if line.strip() and not is_code_fence(line))


def _read_lines(path: Path, text: str) -> NumberedEntries:
    for number, line in _nonblank_lines(text):
        if _CMS_ORDER_LINE.match(line.strip()):
            advice = f'In the stage file, give {{ file = "{path.name}", format = "icd10cm" }}'
            raise SetupError(f"{path}, line {number}: this is a CMS order file, which has several columns. {advice}.")
        yield number, Coding("", line)


def _read_icd10cm(path: Path, text: str) -> NumberedEntries:
    for number, line in _nonblank_lines(text):
        if not (found := _CMS_ORDER_LINE.match(line.strip()) or _CMS_CODES_LINE.match(line.strip())):
            raise SetupError(f"{path}, line {number}: not a line of CMS's ICD-10-CM codes file or order file.")
        if found.groupdict().get("flag") != "0":
            code = found["code"].rstrip()
            yield number, Coding(f"{code[:3]}.{code[3:]}".removesuffix("."), found["description"])


def _read_rows(path: Path, text: str, given: ListFile) -> NumberedEntries:
    named = [column_name(name) for name in (given.code, given.description) if name]
    table = _find_table(path, text, named)
    names = [column_name(heading) for heading in table.header.cells]
    # Next to a code and a description, an unnamed column holds the row numbers that pandas and R write.
    skips_unnamed = bool(named) or sum(map(_is_usual_heading, names)) > 1
    for line, cells, problem in table.rows:
        pairs = list(zip(names, cells, strict=False))
        row = dict(pairs)
        if problem:
            raise SetupError(f"{path}, line {line}: {problem}.")
        if len(names) == 1 and "\n" in cells[0].strip():
            raise SetupError(f"{path}, line {line}: its quotes join several lines. Put each entry on one line.")
        if not skips_unnamed and any(cell.strip() for name, cell in pairs if not name):
            raise SetupError(f"{path}, line {line}: a filled column has no name in the header. Name it or remove it.")
        if named and not row[named[0]].strip():
            raise SetupError(f"{path}, line {line}: it has no {named[0]}. Fill it in, or remove the row.")
        if named:
            yield line, Coding(*(row[column_name(name)] if name else "" for name in (given.code, given.description)))
        elif (joined := " ".join(cell for name, cell in pairs if name)).strip():
            yield line, Coding("", joined)


def _find_table(path: Path, text: str, named: list[str]) -> Table:
    table = read_table(path, io.StringIO(text), set(named).issubset if named else _is_usual_header)
    # A row above the header that fills as many cells is an entry rather than a title, so that header is not accepted.
    if table and all(_count_nonblank(row.cells) < _count_nonblank(table.header.cells) for row in table.above):
        return table
    if named:
        raise SetupError(f"{path} must begin with a header that has {' and '.join(named)}, as the stage file says.")
    line = next((number for number, _ in _nonblank_lines(text)), 1)
    raise SetupError(
        f"{path}, line {line}: a list must begin with a header, such as code,description. If it has one with other "
        f'names, give them in the stage file: {{ file = "{path.name}", code = "...", description = "..." }}.'
    )


def _count_nonblank(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_usual_header(names: list[str]) -> bool:
    starts_with_code = bool(names) and any(map(str.isdigit, names[0])) and not _is_usual_heading(names[0])
    return any(map(_is_usual_heading, names)) and not starts_with_code


def _is_usual_heading(name: str) -> bool:
    bare = re.sub(r"[-_. ]", "", name)
    return len(bare) > 1 and bool(_CODE.fullmatch(bare) or _DESCRIPTION.fullmatch(bare))
