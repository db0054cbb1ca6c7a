"""Normalises answers and outputs, so that equivalent ones compare as equal."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from workup.system import normalize_text
from workup.types import NotJson, strict_json

# The keys that lead to a field.
FieldPath = tuple[str, ...]
# Stands for a missing value. It differs from None, since JSON's null is a value.
ABSENT: Any = object()

# A number with leading zeros, such as 007, is a code. An exponent must have a sign, since 1e5 may be a code too.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]{1,3})?")
# 1,200 and 1.200 are ambiguous: the separator's meaning depends on the country.
_SEPARATED = re.compile(r"-?(\d+,\d+|[1-9]\d{0,2}([,. ']\d{3})+([.,]\d+)?)")
# What R, pandas, databases and spreadsheets write for a missing value. Some of these can be real answers too.
_MISSING = re.compile(r"na|n/a|<na>|nan|null|#[a-z/0]+[!?]?")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
# For the `regex` module: the scripts that put no space between words.
UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def parse_if_json(value: Any) -> Any:
    """Parses text that is a JSON object or list. Any other value is returned unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(NotJson):
            return strict_json.loads(value)
    return value


def parse_field_path(field: str) -> FieldPath:
    """Parses `a.b`, or the JSON Pointer `/a/b`."""
    if not field.startswith("/"):
        return tuple(field.split("."))
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in field.split("/")[1:])


def value_at(value: Any, path: FieldPath) -> Any:
    """The value at `path`, or `ABSENT`. If the path crosses a list, the result lists each item's value."""
    if not path:
        return value
    if isinstance(value, list):
        found = [each for item in value if (each := value_at(item, path)) is not ABSENT]
        flat = [item for each in found for item in (each if isinstance(each, list) else [each])]
        return flat if found or not value else ABSENT
    return value_at(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else ABSENT


def normalize_answer(value: Any) -> str:
    """Ignores letter case, character width, spacing, a final full stop and the order of JSON keys."""
    return " ".join(
        normalize_text(as_text(parse_if_json(value))).translate(_FULL_WIDTH).casefold().split()
    ).removesuffix(".")


def normalize_with_numbers(value: Any) -> str:
    """Also gives each number one spelling, since pandas saves 1 as 1.0 in a column that has a missing value."""
    return normalize_answer(_normalize_leaves(parse_if_json(value)))


def has_separators(value: Any) -> bool:
    return isinstance(value, str) and bool(_SEPARATED.fullmatch(normalize_answer(value)))


def looks_missing(value: Any) -> bool:
    return isinstance(value, str) and bool(_MISSING.fullmatch(normalize_answer(value)))


def _normalize_leaves(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalize_leaves(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_leaves(item) for item in value]
    if not _NUMBER.fullmatch(text := normalize_answer(value)):
        return text
    whole, _, decimals = f"{Decimal(text):zf}".partition(".")
    return f"{whole}.{decimals}".rstrip("0").removesuffix(".")
