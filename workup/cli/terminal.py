"""Prints for commands.

Control characters are escaped, so text from a model, file or server cannot control a terminal.
"""

import json
import re
import sys
from typing import Any

# C0 and C1 controls except tab and newline, and the bidirectional marks that reorder the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replaces each control character with its escape sequence, such as `\\x1b`."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def print_result(text: str = "") -> None:
    """Prints a command's result on standard output."""
    print(escape_controls(text), flush=True)


def print_status(text: str) -> None:
    """Prints progress or a remark on standard error."""
    print(escape_controls(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=lambda model: model.model_dump(mode="json")), flush=True)


def format_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
