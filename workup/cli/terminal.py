"""What commands print. Whatever came from a model, a file or a server stays text: it cannot steer a terminal."""

import json
import re
import sys
from typing import Any

from workup.errors import counted as counted

# C0 and C1 controls but tab and newline, and the marks that reorder what follows them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """With each control character spelt out, as `\\x1b`."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def show(text: str = "") -> None:
    """A command's result, on standard output."""
    print(escape_controls(text), flush=True)


def tell(text: str) -> None:
    """Progress and remarks, on standard error."""
    print(escape_controls(text), file=sys.stderr, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, default=lambda model: model.model_dump(mode="json")), flush=True)


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
