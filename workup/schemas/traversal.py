"""Traverses the subschemas of a JSON Schema, and builds JSON Pointers."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]
# The keys and indexes that lead to a value in an output.
JsonPath = tuple[str | int, ...]

_DATA_KEYWORDS = ("const", "enum", "default", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


def json_pointer(*steps: str | int) -> str:
    """A JSON Pointer."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def children(schema: Schema, location: str = "#") -> Iterator[tuple[str, Schema]]:
    """The direct subschemas, each with its location."""
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            for name, named in value.items():
                yield from _schemas_in(named, location + json_pointer(keyword, name))
        elif keyword not in _DATA_KEYWORDS:
            yield from _schemas_in(value, location + json_pointer(keyword))


def subschemas(schema: Schema, location: str = "#") -> dict[str, Schema]:
    """The schema and all its nested subschemas, keyed by location."""
    found = {location: schema}
    for child_location, child in children(schema, location):
        found |= subschemas(child, child_location)
    return found


def _schemas_in(value: Any, location: str) -> Iterator[tuple[str, Schema]]:
    if isinstance(value, dict):
        yield location, value
    for index, item in enumerate(value) if isinstance(value, list) else ():
        yield from _schemas_in(item, location + json_pointer(index))


def has_path(value: Any, path: JsonPath) -> bool:
    """Whether an output has a value at that path."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return False
    return True
