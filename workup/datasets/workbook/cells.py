"""Formats a cell's value as text. A number follows its Excel format, but is never rounded. Dates are ISO 8601."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

# The literal parts of a format: quoted, escaped, or in brackets (such as a colour). `_` and `*` pad with the next
# character.
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|[_*].')
_DECIMALS = re.compile(r"(0+)\.(0+)")
# Digits among fixed text, as in 00000, 000-00-0000 or "ID"0000.
_CODE_PART = re.compile(r'"([^"]*)"|\\(.)|([-0 ])')


def cell_text(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        # Excel keeps 15 significant digits. Any more are floating-point noise.
        return _format_number(
            Decimal(f"{value:.15g}" if isinstance(value, float) else value), number_format.split(";")[0]
        )
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, time):
        return value.isoformat("auto" if value.second or value.microsecond or "s" in number_format else "minutes")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return value.isoformat() if isinstance(value, date) else str(value)


def is_quantity(number_format: str) -> bool:
    """Whether the format shows a plain number, rather than a code such as 007 or a percentage."""
    return cell_text(7, number_format).partition(".")[0] == "7"


def _format_number(number: Decimal, pattern: str) -> str:
    if "%" in _LITERAL.sub("", pattern):
        return f"{_digits(number * 100)}%"
    text = _digits(number)
    if number >= 0 and (places := _DECIMALS.fullmatch(pattern)):
        whole, _, decimals = text.partition(".")
        return f"{whole.zfill(len(places[1]))}.{decimals.ljust(len(places[2]), '0')}"
    if text.isdigit() and not _CODE_PART.sub("", pattern):
        return _format_code(text, pattern)
    return text


def _digits(number: Decimal) -> str:
    text = f"{number:zf}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _format_code(digits: str, pattern: str) -> str:
    parts = _CODE_PART.findall(pattern)
    places = sum(bare == "0" for *_, bare in parts)
    if not places:
        return digits
    digits = digits.zfill(places)
    # As in Excel, extra digits go in the first placeholder.
    first = len(digits) - places + 1
    filling = iter([digits[:first], *digits[first:]])
    return "".join(next(filling) if bare == "0" else quoted + escaped + bare for quoted, escaped, bare in parts)
