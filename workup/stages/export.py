"""Writes a release to a folder as a stage file and its files. Reading the folder back gives the same release hash."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from workup.errors import SetupError
from workup.stages.bundle import STAGE_FILE
from workup.stages.definition import ReleaseDefinition
from workup.stages.lists import CodeList
from workup.types import BASE, hash_file


def write_release(folder: Path, definition: ReleaseDefinition, read_piece: Callable[[str], bytes]) -> None:
    """Each adapter goes in a folder named after its stage. A stage with no adapter runs on the base model."""
    folder.mkdir(parents=True, exist_ok=True)
    for stage, adapter in definition.adapters.items():
        for name, stored in adapter.files.items():
            (file := folder / stage / name).parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as opened:
                opened.writelines(map(read_piece, stored.pieces))
            if hash_file(file) != stored.sha256:
                raise SetupError(f"The stored {name} of the {stage} adapter does not match its hash.")
    table = definition.model_dump(include={"chain", "chains"}, exclude_defaults=True)
    table["stages"] = {name: _export_stage(folder, definition, name) for name in definition.stages}
    if definition.lists:
        table["lists"] = {
            name: _export_list(folder, number, entries)
            for number, (name, entries) in enumerate(definition.lists.items(), 1)
        }
    (folder / STAGE_FILE).write_text(as_toml(table), encoding="utf-8")


def as_toml(table: dict[str, Any]) -> str:
    """Uses multi-line strings for templates, unless one has a carriage return, which such a string would lose."""
    return tomli_w.dumps(table, multiline_strings="\\r" not in json.dumps(table))


def _export_stage(folder: Path, definition: ReleaseDefinition, name: str) -> dict[str, Any]:
    keys = definition.stages[name].model_dump(by_alias=True, exclude_defaults=True)
    keys["adapter"] = name if name in definition.adapters else BASE
    if "schema" in keys:
        # A schema goes in a JSON file, because TOML has no null and would reorder the schema's keys.
        keys["schema"] = _write(folder / f"{name}.schema.json", json.dumps(keys["schema"], indent=2) + "\n")
    if name in definition.chat_templates:
        keys["chat_template"] = _write(folder / f"{name}.jinja", definition.chat_templates[name])
    return keys


def _export_list(folder: Path, number: int, entries: list[str] | CodeList) -> list[str] | dict[str, Any]:
    """A code list's file is named by number, since a list's name may be any text."""
    if not isinstance(entries, CodeList):
        return entries
    with (file := folder / f"list-{number}.csv").open("w", encoding="utf-8", newline="") as opened:
        rows = [("code", "description"), *((each.code, each.description) for each in entries.entries)]
        csv.writer(opened, quoting=csv.QUOTE_ALL).writerows(rows)
    columns = {"code": "code", "description": "description", "description_first": entries.description_first}
    return {"file": file.name, "encoding": "utf-8", **columns}


def _write(file: Path, text: str) -> str:
    file.write_text(text, encoding="utf-8")
    return file.name
