"""Finds the files that a batch row attaches. A batch file may be untrusted, so its paths must stay inside one folder.

An error names a file's column and not the file, whose name may be a patient's.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from workup.client.attachments import attachment_size, check_total_size
from workup.datasets import chats
from workup.datasets.records import InputRow
from workup.errors import WorkupError
from workup.types import NotJson, hash_file, hash_structure, strict_json

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/|data:|//")
_DRIVE = re.compile(r"[A-Za-z]:/")
_OPENS_AS_LIST = re.compile(r"""\s*\[\s*["'\]]""")

# A row's attachments as the output lists them: each `file` as the row names it, with its `sha256`. None if there are
# none.
AttachmentHashes = list[dict[str, str]] | None


def resolve_attachments(record: InputRow, columns: list[str], root: Path) -> tuple[list[Path], AttachmentHashes]:
    """The paths of the row's attachments, and their hashes. Raises `WorkupError` unless all can be attached."""
    paths, all_names, size = [], [], 0
    for column in columns:
        names = _names_in_cell(record, column)
        for number, name in enumerate(names, 1):
            label = f"file {number} in {column}" if len(names) > 1 else f"the file in {column}"
            paths.append(path := _path_within_root(root, name, label))
            size += attachment_size(path, label)
        all_names += names
    check_total_size(size)
    return paths, [
        {"file": name, "sha256": hash_file(path)} for name, path in zip(all_names, paths, strict=True)
    ] or None


def hash_attachments(rows: Iterable[AttachmentHashes]) -> str:
    """One hash over the attachments of all the rows."""
    so_far = ""
    for listed in rows:
        so_far = hash_structure([so_far, listed])
    return so_far


def _names_in_cell(record: InputRow, column: str) -> list[str]:
    """A cell holds a list of paths, or paths separated by semicolons or line breaks."""
    if problem := record.problem_in([column]):
        raise WorkupError("invalid_media", problem)
    value = strict_json.validated(record.fields.get(column))
    if isinstance(value, str):
        try:
            value = chats.parse_cell(value) if _OPENS_AS_LIST.match(value) else re.split(r"[;\n]", value)
        except NotJson as error:
            raise WorkupError("invalid_media", f"{column} is {error}") from None
    if not (value is None or (isinstance(value, list) and all(isinstance(name, str) for name in value))):
        raise WorkupError("invalid_media", f"{column} holds neither a file's path nor a list of them")
    # Windows' "Copy as path" adds quotes.
    return list(filter(None, (name.strip().strip('"') for name in value or [])))


def _path_within_root(root: Path, name: str, label: str) -> Path:
    name = name.replace("\\", "/")
    if _URL.match(name):
        cause = "it is an address, and none is ever fetched. Save the file, and give its path"
    elif "\0" in name:
        cause = "it is not a valid path"
    # A symbolic link is judged by its target.
    elif _DRIVE.match(name) or not Path(os.path.realpath(root / name)).is_relative_to(os.path.realpath(root)):
        cause = f"it lies outside the folder {root.absolute()}. Move it there, or name its folder with --attach-root"
    else:
        return root / name
    raise WorkupError("invalid_media", f"Cannot attach {label}: {cause}.")
