"""JSON that any client can parse, and that can be hashed and stored. Python's `json` module is more permissive."""

import json
import math
import re
from pathlib import Path
from typing import Any

from workup.errors import SetupError
from workup.system import read_text
from workup.types import limits

_SURROGATE = re.compile("[\ud800-\udfff]")
# The first three are legal in a JSON string, but many readers treat them as line endings.
_ESCAPED = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


class NotJson(ValueError):
    def __init__(self, cause: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(cause)
        self.path = path


def validated(value: Any, depth: int = limits.BODY_DEPTH) -> Any:
    """Returns the value if it is strict JSON. Otherwise raises `NotJson`, whose message never quotes the value."""
    _check(value, depth, [])
    return value


def _check(value: Any, depth: int, path: list[str | int]) -> None:
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise NotJson("holds half of a surrogate pair, which is not text", tuple(path))
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise NotJson("NaN and infinity are not JSON numbers", tuple(path))
    elif isinstance(value, (dict, list)):
        if len(path) >= depth:
            raise NotJson(f"nested more than {depth} levels deep")
        for key in value if isinstance(value, dict) else ():
            _check(key, depth, path)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            # Integers are skipped for speed, since a long list is usually of token ids.
            if not isinstance(item, int):
                path.append(key)
                _check(item, depth, path)
                path.pop()


def loads(text: str | bytes, depth: int = limits.BODY_DEPTH) -> Any:
    try:
        # Long numbers are slow to convert. Calling a Python function for each lets other threads run in between.
        value = json.loads(text, parse_int=lambda digits: int(digits), parse_float=lambda digits: float(digits))
    except json.JSONDecodeError as error:
        raise NotJson(f"not JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except ValueError:
        raise NotJson("not JSON in UTF-8, or it holds a number of thousands of digits") from None
    except RecursionError:
        raise NotJson(f"nested more than {depth} levels deep") from None
    return validated(value, depth)


def read_json(path: Path) -> Any:
    try:
        return loads(read_text(path))
    except NotJson as error:
        raise SetupError(f"{path}: {error}.") from None


def dumps(value: Any, **options: Any) -> str:
    """The result is one line for any reader, and can always be encoded as UTF-8."""
    return _ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False, **options))
