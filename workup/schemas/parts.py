"""Walks a schema."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]
# Of a value in an output.
Path = tuple[str | int, ...]

_DATA_KEYWORDS = ("const", "enum", "default", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


def pointer(*steps: str | int) -> str:
    """A JSON Pointer."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def children(schema: Schema, place: str = "#") -> Iterator[tuple[str, Schema]]:
    """The schemas directly inside, each with its place."""
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            for name, named in value.items():
                yield from _schemas_in(named, place + pointer(keyword, name))
        elif keyword not in _DATA_KEYWORDS:
            yield from _schemas_in(value, place + pointer(keyword))


def subschemas(schema: Schema, place: str = "#") -> dict[str, Schema]:
    """Itself and all that it holds, by place."""
    found = {place: schema}
    for its_place, child in children(schema, place):
        found |= subschemas(child, its_place)
    return found


def _schemas_in(value: Any, place: str) -> Iterator[tuple[str, Schema]]:
    if isinstance(value, dict):
        yield place, value
    for index, item in enumerate(value) if isinstance(value, list) else ():
        yield from _schemas_in(item, place + pointer(index))


def holds(value: Any, path: Path) -> bool:
    """Whether an output has a value at that path."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return False
    return True
