"""When two answers are the same one."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from workup.system import tidy
from workup.types import NotJson, strict_json

# The keys that lead to a field.
Path = tuple[str, ...]
# In the place of a value that is not there. It is not null, which is a value.
ABSENT: Any = object()

# With leading zeros it is a code, such as 007. An exponent has its sign, as programs write it, and 1e5 may be a code.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]{1,3})?")
# 1,200 and 1.200 are each one of two numbers, by the country.
_SEPARATED = re.compile(r"-?(\d+,\d+|[1-9]\d{0,2}([,. ']\d{3})+([.,]\d+)?)")
# What R, pandas, databases and spreadsheets write for no value. Some are real answers too.
_MISSING = re.compile(r"na|n/a|<na>|nan|null|#[a-z/0]+[!?]?")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
# For the `regex` module: the scripts that put no space between words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def parsed(value: Any) -> Any:
    """The object or list that a text spells as JSON. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(NotJson):
            return strict_json.loads(value)
    return value


def path_of(field: str) -> Path:
    """Of `a.b`, or of the JSON Pointer `/a/b`."""
    if not field.startswith("/"):
        return tuple(field.split("."))
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in field.split("/")[1:])


def value_at(value: Any, path: Path) -> Any:
    """Or `ABSENT`. A list on the way gives a list, with what each of its items has there."""
    if not path:
        return value
    if isinstance(value, list):
        found = [each for item in value if (each := value_at(item, path)) is not ABSENT]
        flat = [item for each in found for item in (each if isinstance(each, list) else [each])]
        return flat if found or not value else ABSENT
    return value_at(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else ABSENT


def plain(value: Any) -> str:
    """Letter case and width, spacing, a final full stop and the order of JSON's keys make no other answer."""
    return " ".join(tidy(text_of(parsed(value))).translate(_FULL_WIDTH).casefold().split()).removesuffix(".")


def by_value(value: Any) -> str:
    """As `plain`, and a number has one spelling: pandas saves 1 as 1.0 in a column with a gap."""
    return plain(_folded(parsed(value)))


def has_separators(value: Any) -> bool:
    return isinstance(value, str) and bool(_SEPARATED.fullmatch(plain(value)))


def looks_missing(value: Any) -> bool:
    return isinstance(value, str) and bool(_MISSING.fullmatch(plain(value)))


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _folded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_folded(item) for item in value]
    if not _NUMBER.fullmatch(text := plain(value)):
        return text
    whole, _, decimals = f"{Decimal(text):zf}".partition(".")
    return f"{whole}.{decimals}".rstrip("0").removesuffix(".")
