"""The files that a row names. A batch file may come from anyone, so it can name none outside one folder.

A refusal gives a file's column and not its name, which may be a patient's.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from workup.client.attachments import check_size, size_of
from workup.datasets import chats
from workup.datasets.records import InputRow
from workup.errors import WorkupError
from workup.types import NotJson, hash_file, hash_structure, strict_json

_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/|data:|//")
_DRIVE = re.compile(r"[A-Za-z]:/")
_OPENS_AS_LIST = re.compile(r"""\s*\[\s*["'\]]""")

# A row's files as the output has them: each `file` as the row names it, and its `sha256`. None if it has none.
Listed = list[dict[str, str]] | None


def named_in(record: InputRow, columns: list[str], root: Path) -> tuple[list[Path], Listed]:
    """Raises `WorkupError` unless all can be attached."""
    paths, typed, size = [], [], 0
    for column in columns:
        names = _names(record, column)
        for place, name in enumerate(names, 1):
            which = f"file {place} in {column}" if len(names) > 1 else f"the file in {column}"
            paths.append(path := _within(root, name, which))
            size += size_of(path, which)
        typed += names
    check_size(size)
    return paths, [{"file": name, "sha256": hash_file(path)} for name, path in zip(typed, paths, strict=True)] or None


def digest(rows: Iterable[Listed]) -> str:
    """One hash of every row's files."""
    so_far = ""
    for listed in rows:
        so_far = hash_structure([so_far, listed])
    return so_far


def _names(record: InputRow, column: str) -> list[str]:
    """A cell holds a list, or paths with semicolons or line breaks between them."""
    if problem := record.problem_in([column]):
        raise WorkupError("invalid_media", problem)
    value = strict_json.checked(record.fields.get(column))
    if isinstance(value, str):
        try:
            value = chats.structure_in(value) if _OPENS_AS_LIST.match(value) else re.split(r"[;\n]", value)
        except NotJson as error:
            raise WorkupError("invalid_media", f"{column} is {error}") from None
    if not (value is None or (isinstance(value, list) and all(isinstance(name, str) for name in value))):
        raise WorkupError("invalid_media", f"{column} holds neither a file's path nor a list of them")
    # Windows' "Copy as path" adds quotes.
    return list(filter(None, (name.strip().strip('"') for name in value or [])))


def _within(root: Path, name: str, which: str) -> Path:
    name = name.replace("\\", "/")
    if _ADDRESS.match(name):
        cause = "it is an address, and none is ever fetched. Save the file, and give its path"
    elif "\0" in name:
        cause = "it is no path"
    # A link counts as the file that it leads to.
    elif _DRIVE.match(name) or not Path(os.path.realpath(root / name)).is_relative_to(os.path.realpath(root)):
        cause = f"it lies outside the folder {root.absolute()}. Move it there, or name its folder with --attach-root"
    else:
        return root / name
    raise WorkupError("invalid_media", f"Cannot attach {which}: {cause}.")
