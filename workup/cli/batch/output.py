"""Writes the output file, in the form that its suffix names. It appears whole or not at all, for its owner only."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from workup.cli.batch.results import OutputRow
from workup.system import replacing
from workup.types import strict_json

# What a spreadsheet runs as a formula, in full-width characters too. A plain number is safe as it is.
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)([\t\r]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def write_output(path: Path, columns: list[str], results: Iterable[OutputRow]) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix in (".csv", ".tsv"):
            # Without the byte-order mark, Excel reads UTF-8 in the system's code page.
            file.write("\ufeff")
            table = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_ALL)
            table.writerow(columns)
            table.writerows([_cell(result.get(name)) for name in columns] for result in results)
        elif suffix == ".json":
            file.writelines(f"{',' if at else '['}\n{strict_json.dumps(row)}" for at, row in enumerate(results))
            file.write("\n]\n")
        else:
            file.writelines(f"{strict_json.dumps(result)}\n" for result in results)


def _cell(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else strict_json.dumps(value)
    return f"'{text}" if _FORMULA.match(text) else text
