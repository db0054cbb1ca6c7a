"""Writes the output file, in the form that its suffix names. It appears whole or not at all, for its owner only."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from workup.batch.results import Result
from workup.privatefile import replacing

# Legal in a JSON string, but many readers of JSON Lines take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
# What a spreadsheet runs as a formula, in full-width characters too. A plain number is safe as it is.
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)([\t\r]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def write_output(path: Path, columns: list[str], results: Iterable[Result]) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix in (".csv", ".tsv"):
            # Without the byte-order mark, Excel reads UTF-8 in the system's code page.
            file.write("\ufeff")
            table = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_ALL)
            table.writerow(columns)
            table.writerows([_cell(result[name]) for name in columns] for result in results)
        elif suffix == ".json":
            file.writelines(f"{',' if place else '['}\n{_json(result)}" for place, result in enumerate(results))
            file.write("\n]\n")
        else:
            file.writelines(f"{_json(result)}\n" for result in results)


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)
    # A file's name, or an escape in a model's JSON, may be half a surrogate pair.
    return text.encode(errors="backslashreplace").decode()


def _cell(value: Any) -> str:
    text = "" if value is None else value.encode(errors="replace").decode() if isinstance(value, str) else _json(value)
    return f"'{text}" if _FORMULA.match(text) else text
