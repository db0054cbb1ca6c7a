"""Builds the schemas that constrain a model to a response format, or to a call of one of the caller's functions."""

import copy
import json
from typing import Any

from referencing import Resource
from referencing.jsonschema import DRAFT202012

from workup.errors import JobError
from workup.schemas import grammar
from workup.types import limits
from workup_api.http import validation
from workup_api.openai.parameters import Function

Schema = dict[str, Any]


def require_valid_schema(schema: Schema, *place: str) -> Schema:
    """Returns the schema if it is usable. Otherwise the error names the parameter that it came from."""
    try:
        grammar.check(schema)
    except JobError as error:
        validation.refuse_field(*place, because=error.message, code=error.code)
    return schema


def arguments_of(function: Function) -> Schema:
    """Arguments are an object, and a function with no parameters takes none."""
    return {"type": "object", **(function.parameters or {"additionalProperties": False})}


def check_functions(functions: list[Function]) -> None:
    for function in functions:
        if require_valid_schema(arguments_of(function), "tools", function.name)["type"] != "object":
            validation.refuse_field("tools", function.name, because="its parameters must have the type object")


def for_calls(functions: list[Function], or_answer: Schema | None = None) -> Schema:
    """A schema for one call, `{"name": ..., "arguments": ...}`, which is the form that most models were trained on."""
    parts = [arguments_of(function) for function in functions]
    if len(json.dumps(parts)) > limits.SCHEMA_BYTES:
        because = f"their parameters make one schema, which may have {limits.SCHEMA_BYTES} bytes"
        validation.refuse_field("tools", because=because, code="invalid_schema")
    check_functions(functions)
    options = [
        {
            "type": "object",
            "properties": {
                "name": {"enum": [function.name]},
                "arguments": _relocate(arguments, f"/anyOf/{place}/properties/arguments"),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for place, (function, arguments) in enumerate(zip(functions, parts, strict=True))
    ]
    if or_answer is not None:
        options.append(_relocate(or_answer, f"/anyOf/{len(options)}"))
        parts.append(or_answer)
    # Only the root may name a dialect.
    dialects = {part["$schema"] for part in parts if "$schema" in part}
    return require_valid_schema(
        {"$schema": dialects.pop(), "anyOf": options} if len(dialects) == 1 else {"anyOf": options}, "tools"
    )


def _relocate(schema: Schema, pointer: str) -> Schema:
    """A copy to embed at `pointer` in another schema, with its references rewritten to match."""
    moved = copy.deepcopy(schema)
    pending = [Resource.from_contents(moved, default_specification=DRAFT202012)]
    while pending:
        # References under an $id are relative to it, so they need no change.
        if isinstance((resource := pending.pop()).contents, dict) and not resource.id():
            target = resource.contents.get("$ref")
            if isinstance(target, str) and (target == "#" or target.startswith("#/")):
                resource.contents["$ref"] = f"#{pointer}{target[1:]}"
            pending += resource.subresources()
    moved.pop("$schema", None)
    return moved
