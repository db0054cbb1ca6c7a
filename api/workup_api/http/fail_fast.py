"""Validates a model so that every list and dictionary in it stops at its first error.

Pydantic otherwise collects an error for each bad item and each unknown key. A body of 2 MB can have a million, which
take seconds and gigabytes while no other thread runs. The model's schema is changed as a whole, so that no field, and
no model that it holds, can be forgotten.
"""

from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any, TypeVar, cast

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

MOST_ERRORS = 20
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
# Keys of a core schema that hold no schema to validate with.
_DATA = ("default", "metadata", "serialization")


def validate(model: type[Model], value: Any) -> Model:
    """As `model.model_validate`."""
    return cast(Model, _variant(model).model_validate(value))


@cache
def _variant(model: type[BaseModel]) -> type[BaseModel]:
    """It makes instances of `model`, and not of itself."""

    class Variant(BaseModel):
        @classmethod
        def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
            return _failing_fast(model.__pydantic_core_schema__)

    # Unless it is forced, pydantic reuses each model's own validator and ignores the changed schema.
    Variant.model_rebuild(force=True)
    return Variant


def _failing_fast(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return type(node)(map(_failing_fast, node))
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    copy = {key: each if isinstance(kind, str) and key in _DATA else _failing_fast(each) for key, each in node.items()}
    if kind in _COLLECTIONS:
        return copy | {"fail_fast": True}
    if kind in ("model-fields", "dataclass-args"):
        fields = node["fields"] if kind == "model-fields" else {each["name"]: each for each in node["fields"]}
        function = {"type": "no-info", "function": _with_few_unknown_keys(fields)}
        return {"type": "function-before", "function": function, "schema": copy}
    return copy


def _with_few_unknown_keys(fields: dict[str, Any]) -> Callable[[Any], Any]:
    """A model refuses or ignores unknown keys, so the first few have the same effect as all."""
    known = set(fields)
    for field in fields.values():
        # A name, a path, or a list of paths.
        aliases = field.get("validation_alias", [])
        for alias in [aliases] if isinstance(aliases, str) else aliases:
            known.add(alias[0] if isinstance(alias, list) else alias)

    def trim(given: Any) -> Any:
        if not isinstance(given, dict) or len(given) <= len(known) + MOST_ERRORS:
            return given
        unknown = islice((key for key in given if key not in known), MOST_ERRORS)
        return {key: given[key] for key in (*(known & given.keys()), *unknown)}

    return trim
