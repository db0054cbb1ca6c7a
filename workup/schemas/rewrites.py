"""Rewrites a schema into a form that llguidance can enforce. The output is still validated against the original."""

import copy
import itertools
import re
from collections.abc import Callable
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from workup.schemas import formats, patterns
from workup.schemas.traversal import Schema, subschemas

# A grammar can forbid a repeated key only by fixing the order of the keys. Up to this many keys, it lists every order
# instead.
_KEYS_IN_ANY_ORDER = 3
# Above this many allowed keys, they become one pattern, because compile time is quadratic in the properties.
_KEYS_AS_PROPERTIES = 200


def with_relaxed_patterns(schema: Schema, compiles: Callable[[str], bool]) -> Schema:
    """A grammar has no look-around, so each pattern is relaxed, or else left to the validation afterwards."""

    def plain(pattern: str) -> str:
        return wider if compiles(wider := patterns.without_assertions(pattern)) else ""

    schema = copy.deepcopy(schema)
    for node in subschemas(schema).values():
        if isinstance(node.get("pattern"), str):
            node["pattern"] = plain(node["pattern"])
        if isinstance(named := node.get("patternProperties"), dict):
            node["patternProperties"] = {plain(pattern): value for pattern, value in named.items()}
    return schema


def with_explicit_rules(schema: Schema) -> Schema:
    """Adds rules for `propertyNames` and for pydantic's formats. No subschema moves, so every $ref stays valid."""
    rewritten = copy.deepcopy(schema)
    for node in subschemas(rewritten).values():
        rules = [formats.GRAMMAR_RULES.get(str(node.get("format"))), _for_keys(key_rules(schema, node))]
        if any(rules) and isinstance(earlier := node.get("allOf", []), list):
            node["allOf"] = [*earlier, *copy.deepcopy([rule for rule in rules if rule])]
    return rewritten


def without_length_limits(schema: Schema) -> Schema:
    schema = copy.deepcopy(schema)
    for node in subschemas(schema).values():
        node.pop("maxLength", None)
        node.pop("maxItems", None)
        if isinstance(node.get("pattern"), str):
            node["pattern"] = patterns.without_repeat_maximums(node["pattern"])
    return schema


def key_rules(root: Schema, node: Schema) -> Schema:
    """The node's `propertyNames`, following the $ref that pydantic writes for an enum."""
    rules = node.get("propertyNames")
    if isinstance(rules, dict) and isinstance(target := rules.get("$ref"), str):
        try:
            rules = Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(target).contents
        except (Unresolvable, ValueError, TypeError):
            return {}
    return rules if isinstance(rules, dict) else {}


def listed_keys(rules: Schema) -> list[Any] | None:
    listed = [rules["const"]] if "const" in rules else rules.get("enum")
    return listed if isinstance(listed, list) else None


def _for_keys(rules: Schema) -> Schema | None:
    if (listed := listed_keys(rules)) is None:
        pattern = _key_pattern(rules)
        return _closed_object(patternProperties={pattern: {}}) if pattern else None
    keys = list(dict.fromkeys(key for key in listed if isinstance(key, str)))
    if len(keys) > _KEYS_AS_PROPERTIES:
        return _closed_object(patternProperties={f"^({'|'.join(map(re.escape, keys))})$": {}})
    orders = itertools.permutations(keys) if len(keys) <= _KEYS_IN_ANY_ORDER else [keys]
    return {"anyOf": [_closed_object(properties={key: {} for key in order}) for order in orders]}


def _key_pattern(rules: Schema) -> str | None:
    if pattern := rules.get("pattern") or formats.KEY_PATTERNS.get(str(rules.get("format"))):
        return str(pattern)
    if rules.keys() & {"minLength", "maxLength"}:
        return f"^[\\s\\S]{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}}$"
    return None


def _closed_object(**keys: Schema) -> Schema:
    return {**keys, "additionalProperties": False}
