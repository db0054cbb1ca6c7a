"""Puts a schema in the terms that llguidance can enforce. The output is still checked against the schema as given."""

import copy
import itertools
import re
from collections.abc import Callable
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from workup.schemas import formats, patterns
from workup.schemas.parts import Schema, subschemas

# A grammar can bar a repeated key only by fixing the keys' order. For this many, it can hold every order.
_KEYS_IN_ANY_ORDER = 3
# Beyond this many, a map's keys are one pattern: compiling properties takes time that grows with their square.
_KEYS_AS_PROPERTIES = 200


def with_plain_patterns(schema: Schema, compiles: Callable[[str], bool]) -> Schema:
    """A grammar cannot look around, so a pattern is widened, or else left to the check."""

    def plain(pattern: str) -> str:
        return wider if compiles(wider := patterns.without_assertions(pattern)) else ""

    schema = copy.deepcopy(schema)
    for node in subschemas(schema).values():
        if isinstance(node.get("pattern"), str):
            node["pattern"] = plain(node["pattern"])
        if isinstance(named := node.get("patternProperties"), dict):
            node["patternProperties"] = {plain(pattern): value for pattern, value in named.items()}
    return schema


def with_rules_spelt_out(schema: Schema) -> Schema:
    """Adds rules for a map's keys and for pydantic's formats. Nothing moves, so every $ref still has its target."""
    spelt = copy.deepcopy(schema)
    for node in subschemas(spelt).values():
        rules = [formats.RULES.get(str(node.get("format"))), _for_keys(key_rules(schema, node))]
        if any(rules) and isinstance(earlier := node.get("allOf", []), list):
            node["allOf"] = [*earlier, *copy.deepcopy([rule for rule in rules if rule])]
    return spelt


def without_length_limits(schema: Schema) -> Schema:
    schema = copy.deepcopy(schema)
    for node in subschemas(schema).values():
        node.pop("maxLength", None)
        node.pop("maxItems", None)
        if isinstance(node.get("pattern"), str):
            node["pattern"] = patterns.without_most_repeats(node["pattern"])
    return schema


def key_rules(root: Schema, node: Schema) -> Schema:
    """The node's `propertyNames`, through the $ref by which pydantic names an enum."""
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
        return _only(patternProperties={pattern: {}}) if pattern else None
    keys = list(dict.fromkeys(key for key in listed if isinstance(key, str)))
    if len(keys) > _KEYS_AS_PROPERTIES:
        return _only(patternProperties={f"^({'|'.join(map(re.escape, keys))})$": {}})
    orders = itertools.permutations(keys) if len(keys) <= _KEYS_IN_ANY_ORDER else [keys]
    return {"anyOf": [_only(properties={key: {} for key in order}) for order in orders]}


def _key_pattern(rules: Schema) -> str | None:
    if pattern := rules.get("pattern") or formats.KEY_PATTERNS.get(str(rules.get("format"))):
        return str(pattern)
    if rules.keys() & {"minLength", "maxLength"}:
        return f"^[\\s\\S]{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}}$"
    return None


def _only(**keys: Schema) -> Schema:
    return {**keys, "additionalProperties": False}
