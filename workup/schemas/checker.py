"""Checks a value against a JSON Schema, fetching nothing and quoting nothing of the value.

Work is counted, not timed, so the verdict is the same on any machine. jsonschema-rs cannot be stopped, and a schema of
2 kB whose references double at each level holds it for ever, so it matches only the patterns.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import Any

import attrs
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from workup.errors import JobError
from workup.schemas import formats, patterns

# A step is one keyword applied to one value. The allowance is for any value, and for each character of its text.
STEPS = 200_000
STEPS_PER_CHARACTER = 10
# A keyword takes a step more for each so many of its own members, and of the value's.
_MEMBERS_PER_STEP = 16

_steps_left: ContextVar[float] = ContextVar("steps_left")


class Checker:
    """Checks one output. All its calls share one allowance of steps."""

    def __init__(self, schema: str, characters: int) -> None:
        self._validator = _validator(schema)
        self._steps: float = STEPS + STEPS_PER_CHARACTER * characters

    def violation(self, value: Any) -> str | None:
        """The path, within the schema, of a keyword that the value breaks. Raises JobError if it cannot tell."""
        return next(("#/" + "/".join(map(str, each.absolute_schema_path)) for each in self.errors(value, 1)), None)

    def errors(self, value: Any, most: int) -> list[ValidationError]:
        """Their own messages quote the value, so never show one."""
        _steps_left.set(self._steps)
        try:
            errors = list(islice(self._validator.iter_errors(value), most))
        except (patterns.TooMuchWork, RecursionError):
            cause = "takes too many steps or never ends. Simplify its patterns, $ref and anyOf"
        except Exception as failure:
            cause = f"failed ({type(failure).__name__}). Look at its $ref, patterns and numbers"
        else:
            self._steps = _steps_left.get()
            return errors
        raise JobError("invalid_schema", f"Checking the output against the schema {cause}.")


def malformed(schema: Any) -> str | None:
    """The path of a value in the schema that its own dialect forbids."""
    dialect = _dialect(schema)
    _steps_left.set(math.inf)  # Against a meta-schema the work grows only with the size, which has its limit.
    error = next(_bounded(dialect)(dialect.META_SCHEMA).iter_errors(schema), None)
    return error and "#/" + "/".join(map(str, error.absolute_path))


def forget() -> None:
    _validator.cache_clear()
    patterns.forget()


def _dialect(schema: Any) -> Any:
    """The validator class that the schema's `$schema` names."""
    return validators.validator_for(schema, default=Draft202012Validator)


# These take the place of jsonschema's own, which use `re` (no bound), compare every pair of items, or divide floats.


def _multiple_of(validator: Any, unit: float, value: Any, schema: Any) -> Iterator[ValidationError]:
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(unit)):
        yield ValidationError("")


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not patterns.matches(pattern, value):
        yield ValidationError("")


def _pattern_properties(validator: Any, named: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern, subschema in named.items():
            if patterns.matches(pattern, key):
                yield from validator.descend(value[key], subschema, path=key, schema_path=pattern)


def _additional_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    named, matched = schema.get("properties", {}), schema.get("patternProperties", {})
    for key in value if isinstance(value, dict) else ():
        if key not in named and not any(patterns.matches(pattern, key) for pattern in matched):
            for error in validator.descend(value[key], subschema, path=key):
                # jsonschema gives the refusal of a `false` schema no path.
                if subschema is False and not error.path:
                    error.path.append(key)
                yield error


def _unique_items(validator: Any, unique: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if unique and isinstance(value, list) and len({_frozen(item) for item in value}) < len(value):
        yield ValidationError("")


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value


def _counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        members = sum(len(each) for each in (rule, value) if isinstance(each, list | dict))
        _steps_left.set(left := _steps_left.get() - 1 - members // _MEMBERS_PER_STEP)
        if left < 0:
            raise patterns.TooMuchWork
        return keyword(validator, rule, value, schema)

    return check


@lru_cache(16)
def _bounded(stock: Any) -> Any:
    keywords = {
        **stock.VALIDATORS,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    bounded = validators.extend(stock, {name: _counted(keyword) for name, keyword in keywords.items()})
    # The stock method goes back to an unbounded class at every subschema that has a `$schema`, the root included.
    bounded.evolve = lambda self, **changes: attrs.evolve(self, **changes)
    return bounded


@lru_cache(64)
def _validator(schema: str) -> Any:
    parsed = json.loads(schema)
    # With a registry of our own, a $ref that points outside the schema is an error, not a download.
    return _bounded(_dialect(parsed))(parsed, registry=Registry(), format_checker=formats.CHECKER)
