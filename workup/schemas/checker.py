"""Validates a value against a JSON Schema, without fetching references or quoting the value in an error.

The work is limited by counting steps rather than seconds, so the result is the same on any machine. jsonschema-rs is
used only to match patterns: it cannot be interrupted, and a 2 kB schema whose references double at each level would
keep it busy indefinitely.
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

# A step is one keyword applied to one value. An output gets a fixed budget, plus more for each character it has.
BASE_STEPS = 200_000
STEPS_PER_CHARACTER = 10
# A keyword costs one extra step for this many members, counting those of its argument and those of the value.
_MEMBERS_PER_STEP = 16

_steps_left: ContextVar[float] = ContextVar("steps_left")


class SchemaChecker:
    """Validates one output. All calls on an instance share one step budget."""

    def __init__(self, schema: str, characters: int) -> None:
        self._validator = _validator(schema)
        self._steps: float = BASE_STEPS + STEPS_PER_CHARACTER * characters

    def violation(self, value: Any) -> str | None:
        """The schema path of a keyword that the value violates, if any.

        Raises `JobError` if validation cannot finish.
        """
        return next(("#/" + "/".join(map(str, each.absolute_schema_path)) for each in self.errors(value, 1)), None)

    def errors(self, value: Any, limit: int) -> list[ValidationError]:
        """Up to `limit` errors. Never show their messages, which quote the value."""
        _steps_left.set(self._steps)
        try:
            errors = list(islice(self._validator.iter_errors(value), limit))
        except (patterns.WorkLimitExceeded, RecursionError):
            cause = "takes too many steps or never ends. Simplify its patterns, $ref and anyOf"
        except Exception as failure:
            cause = f"failed ({type(failure).__name__}). Look at its $ref, patterns and numbers"
        else:
            self._steps = _steps_left.get()
            return errors
        raise JobError("invalid_schema", f"Checking the output against the schema {cause}.")


def malformed_path(schema: Any) -> str | None:
    """The path of a value in the schema that the schema's own dialect forbids, if there is one."""
    dialect = _dialect(schema)
    # No budget is needed: validation against a meta-schema is linear in the schema's size, which is limited.
    _steps_left.set(math.inf)
    error = next(_step_limited_class(dialect)(dialect.META_SCHEMA).iter_errors(schema), None)
    return error and "#/" + "/".join(map(str, error.absolute_path))


def clear_caches() -> None:
    _validator.cache_clear()
    patterns.clear_caches()


def _dialect(schema: Any) -> Any:
    """The validator class that the schema's `$schema` names."""
    return validators.validator_for(schema, default=Draft202012Validator)


# The functions below replace jsonschema's own keywords. Those use `re`, which can backtrack without limit, compare
# every pair of items, or divide floats inexactly.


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
                # jsonschema reports no path for a value that a `false` schema rejects.
                if subschema is False and not error.path:
                    error.path.append(key)
                yield error


def _unique_items(validator: Any, unique: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if unique and isinstance(value, list) and len({_hashable(item) for item in value}) < len(value):
        yield ValidationError("")


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value


def _with_step_count(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        members = sum(len(each) for each in (rule, value) if isinstance(each, list | dict))
        _steps_left.set(left := _steps_left.get() - 1 - members // _MEMBERS_PER_STEP)
        if left < 0:
            raise patterns.WorkLimitExceeded
        return keyword(validator, rule, value, schema)

    return check


@lru_cache(16)
def _step_limited_class(base_class: Any) -> Any:
    keywords = {
        **base_class.VALIDATORS,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    bounded = validators.extend(base_class, {name: _with_step_count(keyword) for name, keyword in keywords.items()})
    # The inherited `evolve` returns to a class with no step limit at every subschema that has a `$schema`, including
    # the root.
    bounded.evolve = lambda self, **changes: attrs.evolve(self, **changes)
    return bounded


@lru_cache(64)
def _validator(schema: str) -> Any:
    parsed = json.loads(schema)
    # With an empty registry, a $ref that points outside the schema raises an error instead of being downloaded.
    return _step_limited_class(_dialect(parsed))(parsed, registry=Registry(), format_checker=formats.CHECKER)
