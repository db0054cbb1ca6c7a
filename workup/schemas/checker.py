"""Checks a value against a JSON Schema, in bounded time, fetching nothing and quoting nothing of the value.

jsonschema-rs cannot be stopped, and a schema of 2 kB whose references double at each level holds it for ever.
"""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from typing import Any

import attrs
import regex
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry

from workup.errors import JobError

# Of this thread's processor time: for any value, and for each character of its text.
SECONDS = 0.5
SECONDS_PER_CHARACTER = 2e-5
# The regex package writes out counted repeats when it compiles, so (a{999}){999} would take gigabytes.
PATTERN_SIZE = 50_000

_deadline: ContextVar[float] = ContextVar("deadline")
# Named, so that the verdict does not depend on which optional packages are installed.
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
_PATTERN_PART = regex.compile(r"(?s)\\[pP]\{[\w=^ -]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|\{(\d+)(?:,\d*)?\}|.")


@_FORMATS.checks("date-time", ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


class Checker:
    """Checks one output. All its calls share one allowance of time."""

    def __init__(self, schema: str, characters: int) -> None:
        self._validator = _validator(schema)
        self._deadline = time.thread_time() + SECONDS + SECONDS_PER_CHARACTER * characters

    def violation(self, value: Any) -> str | None:
        """The path, within the schema, of a keyword that the value breaks. Raises JobError if it cannot tell."""
        _deadline.set(self._deadline)
        try:
            error = next(self._validator.iter_errors(value), None)
        except (TimeoutError, RecursionError):
            cause = "takes too long or never ends. Simplify its patterns, $ref and anyOf"
        except Exception as failure:
            cause = f"failed ({type(failure).__name__}). Look at its $ref, patterns and numbers"
        else:
            return None if error is None else "#/" + "/".join(map(str, error.absolute_schema_path))
        raise JobError("invalid_schema", f"Checking the output against the schema {cause}.")


def malformed(schema: Any) -> str | None:
    """The path of a value in the schema that its own dialect forbids."""
    dialect = _dialect(schema)
    _deadline.set(math.inf)  # Against a meta-schema the work grows only with the size, which has its limit.
    error = next(_bounded(dialect)(dialect.META_SCHEMA).iter_errors(schema), None)
    return error and "#/" + "/".join(map(str, error.absolute_path))


def _dialect(schema: Any) -> Any:
    """The validator class that the schema's `$schema` names."""
    return validators.validator_for(schema, default=Draft202012Validator)


def pattern_size(pattern: str) -> int:
    """About its length with counted repeats written out; counting stops above PATTERN_SIZE."""
    groups, last = [0], 0
    for part in _PATTERN_PART.finditer(pattern):
        if part[0] == "(":
            groups.append(0)
            continue
        if part[1]:
            groups[-1] -= last
            last *= max(int(part[1].lstrip("0")[:9] or 0), 1)
        else:
            last = groups.pop() + 1 if part[0] == ")" and len(groups) > 1 else 1
        groups[-1] += last
        if groups[-1] > PATTERN_SIZE:
            break
    return sum(groups)


@lru_cache(256)
def compile_pattern(pattern: str) -> Any:
    """Raises ValueError for a pattern that is malformed or too large."""
    if pattern_size(pattern) > PATTERN_SIZE:
        raise ValueError("it is too large")
    # These could hide a repeat from that count, as in (?x)a{ 999 }. JSON Schema's patterns have none of them.
    if regex.search(r"\(\?[a-zA-Z0-9^-]*[xV]|\(\?#|\[:[^][]+:\]", pattern):
        raise ValueError("verbose mode, version flags, comments and POSIX classes are not supported")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(getattr(error, "msg", "it is too large")) from None


def _time_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    return compile_pattern(pattern).search(text, timeout=min(_time_left(), 3600)) is not None


# These take the place of jsonschema's own, which use `re` (no time limit) or compare every pair of items.


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern, subschema in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], subschema, path=key, schema_path=pattern)


def _additional_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    for key in value if isinstance(value, dict) else ():
        if key not in named and not any(_matches(pattern, key) for pattern in patterns):
            yield from validator.descend(value[key], subschema, path=key)


def _unique_items(validator: Any, unique: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if unique and isinstance(value, list) and len({_frozen(item) for item in value}) < len(value):
        yield ValidationError("")


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(*arguments: Any) -> Any:
        _time_left()
        return keyword(*arguments)

    return check


@lru_cache(16)
def _bounded(stock: Any) -> Any:
    keywords = {
        **stock.VALIDATORS,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    bounded = validators.extend(stock, {name: _timed(keyword) for name, keyword in keywords.items()})
    # The stock method goes back to an unbounded class at every subschema that has a `$schema`, the root included.
    bounded.evolve = lambda self, **changes: attrs.evolve(self, **changes)
    return bounded


@lru_cache(64)
def _validator(schema: str) -> Any:
    parsed = json.loads(schema)
    # With a registry of our own, a $ref that points outside the schema is an error, not a download.
    return _bounded(_dialect(parsed))(parsed, registry=Registry(), format_checker=_FORMATS)
