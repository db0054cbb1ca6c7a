"""Validates a model so that every list and dictionary in it stops at its first error.

Otherwise pydantic collects an error for each bad item and each unknown key. A 2 MB body can have a million, which take
seconds and gigabytes while no other thread runs. The model's whole core schema is rewritten, so that no field or nested
model can be missed.
"""

from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any, TypeVar, cast

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

MAX_ERRORS = 20
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
# The keys of a core schema whose values are data, and not nested schemas.
_NON_SCHEMA_KEYS = ("default", "metadata", "serialization")


def validate(model: type[Model], value: Any) -> Model:
    """Like `model.model_validate`."""
    return cast(Model, _fail_fast_model(model).model_validate(value))


@cache
def _fail_fast_model(model: type[BaseModel]) -> type[BaseModel]:
    """A model class whose validator fails fast, but returns instances of `model`."""

    class Variant(BaseModel):
        @classmethod
        def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
            return _with_fail_fast(model.__pydantic_core_schema__)

    # Unless it is forced, pydantic reuses each model's own validator and ignores the changed schema.
    Variant.model_rebuild(force=True)
    return Variant


def _with_fail_fast(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return type(node)(map(_with_fail_fast, node))
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    copy = {
        key: each if isinstance(kind, str) and key in _NON_SCHEMA_KEYS else _with_fail_fast(each)
        for key, each in node.items()
    }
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
        if not isinstance(given, dict) or len(given) <= len(known) + MAX_ERRORS:
            return given
        unknown = islice((key for key in given if key not in known), MAX_ERRORS)
        return {key: given[key] for key in (*(known & given.keys()), *unknown)}

    return trim
