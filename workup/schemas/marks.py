"""Finds which strings of an output are marked with `x-quote` or `x-list` in the schema.

A string's path in the output must be enough to determine its mark. A schema where it is not enough is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from workup.schemas.traversal import Schema, children, json_pointer, subschemas
from workup.types import limits

QUOTE_KEYWORD, LIST_KEYWORD = "x-quote", "x-list"
_DEFINITIONS = ("$defs", "definitions")
# The keywords under which a mark can be enforced: those that apply to the same value, and those that apply to its
# members.
_SAME_VALUE_KEYWORDS = ("$ref", "allOf", "anyOf", "oneOf")
_MEMBER_KEYWORDS = ("properties", "additionalProperties", "items")
_LENGTH_KEYWORDS = ("minLength", "maxLength")
_STRING_KEYWORDS = ("pattern", "format", "enum", "const")
_TYPES: dict[type, str] = {str: "string", dict: "object", list: "array"}


class UnenforceableMark(Exception):
    def __init__(self, location: str, why: str) -> None:
        super().__init__(f"at {location[:200]}, {why}")


class Mark(NamedTuple):
    """An `x-quote` or `x-list` keyword, with the length limits of the string that it is on."""

    keyword: str
    # `words`, `sentence`, or the list's name.
    value: str
    min_length: int
    max_length: int


@dataclass
class _Container:
    """An object or an array, with the schema locations that describe its members."""

    named: dict[str, str] = field(default_factory=dict)
    other: str | None = None
    unique: bool = False


def has_marks(schema: Schema) -> bool:
    return any(QUOTE_KEYWORD in node or LIST_KEYWORD in node for node in subschemas(schema).values())


class Marks:
    """A schema's marks, looked up by output path. The constructor raises `UnenforceableMark`."""

    def __init__(self, schema: Schema) -> None:
        self._nodes = subschemas(schema)
        self._reaching_marks = self._find_reaching_marks()
        # Keyed by schema location, and then by the JSON type of the value.
        self._rules: dict[str, dict[str, Mark | _Container]] = {}
        pending, followed = ["#"], set()
        while pending:
            if (location := pending.pop()) not in followed:
                followed.add(location)
                for rule in self._rules_at(location, ()).values():
                    if isinstance(rule, _Container):
                        pending += filter(None, [*rule.named.values(), rule.other])
        self.all = {rule for rules in self._rules.values() for rule in rules.values() if isinstance(rule, Mark)}

    def at(self, path: Sequence[str | int]) -> tuple[Mark | None, bool]:
        """The mark of the string at `path`, and whether that string must differ from the others in its array."""
        location: str | None = "#"
        unique = False
        for step in path:
            container = self._rules.get(location or "", {}).get("array" if isinstance(step, int) else "object")
            if not isinstance(container, _Container):
                return None, False
            location, unique = container.named.get(str(step), container.other), container.unique
        mark = self._rules.get(location or "", {}).get("string")
        return (mark, unique) if isinstance(mark, Mark) else (None, False)

    def _target(self, location: str) -> str | None:
        reference = self._nodes[location].get("$ref")
        return target if isinstance(reference, str) and (target := unquote(reference)) in self._nodes else None

    def _applied(self, location: str) -> Iterator[tuple[str, str]]:
        """The subschemas that the one at `location` applies, each with the keyword that applies it."""
        for inner, _ in children(self._nodes[location], location):
            if (keyword := inner[len(location) + 1 :].partition("/")[0]) not in _DEFINITIONS:
                yield keyword, inner
        if target := self._target(location):
            yield "$ref", target

    def _find_reaching_marks(self) -> set[str]:
        """The schema locations from which a mark can be reached."""
        users: dict[str, list[str]] = {}
        for location, node in self._nodes.items():
            by_name = "$dynamicRef" in node or (isinstance(node.get("$ref"), str) and not self._target(location))
            if by_name or (location != "#" and isinstance(node.get("$id"), str)):
                raise UnenforceableMark(
                    location,
                    f"a schema with {QUOTE_KEYWORD} or {LIST_KEYWORD} takes only references such as #/$defs/NAME",
                )
            for _, inner in self._applied(location):
                users.setdefault(inner, []).append(location)
        leading, pending = (
            set(),
            [location for location, node in self._nodes.items() if QUOTE_KEYWORD in node or LIST_KEYWORD in node],
        )
        while pending:
            if (location := pending.pop()) not in leading:
                leading.add(location)
                pending += users.get(location, [])
        return leading

    def _rules_at(self, location: str, enclosing: tuple[str, ...]) -> dict[str, Mark | _Container]:
        """`enclosing` lists the locations that apply this one to the same value, in order to detect cycles."""
        if location in self._rules or location not in self._reaching_marks:
            return self._rules.get(location, {})
        if location in enclosing or len(enclosing) > limits.SCHEMA_DEPTH:
            raise UnenforceableMark(location, "references go round, or too deep, before they reach a marked string")
        leads = [(keyword, inner) for keyword, inner in self._applied(location) if inner in self._reaching_marks]
        rules = self._own_rules(location, {keyword for keyword, _ in leads})
        for keyword, inner in leads:
            if keyword not in (*_SAME_VALUE_KEYWORDS, *_MEMBER_KEYWORDS):
                raise UnenforceableMark(inner, f"{QUOTE_KEYWORD} and {LIST_KEYWORD} cannot be enforced under {keyword}")
            for kind, rule in (
                self._rules_at(inner, (*enclosing, location)).items() if keyword in _SAME_VALUE_KEYWORDS else ()
            ):
                alternatives = [
                    each for its, each in self._applied(location) if its == keyword != "allOf" and each != inner
                ]
                if kind in rules or any(self._may_accept(rival, kind) for rival in alternatives):
                    raise UnenforceableMark(
                        location, f"a marked string lies in or under one of two schemas for one {kind}"
                    )
                if kind == "string" and self._nodes[location].keys() & {*_LENGTH_KEYWORDS, *_STRING_KEYWORDS}:
                    raise UnenforceableMark(location, "a marked string's other rules must stand beside its mark")
                rules[kind] = rule
        self._rules[location] = rules
        return rules

    def _own_rules(self, location: str, leading: set[str]) -> dict[str, Mark | _Container]:
        node = self._nodes[location]
        rules: dict[str, Mark | _Container] = {}
        if QUOTE_KEYWORD in node or LIST_KEYWORD in node:
            rules["string"] = _parse_mark(location, node)
        if "additionalProperties" in leading and "patternProperties" in node:
            raise UnenforceableMark(
                location, "a marked string cannot be among additionalProperties beside patternProperties"
            )
        if "items" in leading and ("prefixItems" in node or isinstance(node["items"], list)):
            raise UnenforceableMark(location, "a marked string cannot be among the items of a tuple")
        if leading & {"properties", "additionalProperties"}:
            named = {name: location + json_pointer("properties", name) for name in node.get("properties", {})}
            rules["object"] = _Container(named, f"{location}/additionalProperties")
        if "items" in leading:
            rules["array"] = _Container(other=f"{location}/items", unique=node.get("uniqueItems") is True)
        return rules

    def _may_accept(self, location: str, kind: str) -> bool:
        """Whether the subschema may accept a value of this JSON type. It is false only if that is plainly ruled out."""
        for _ in range(limits.SCHEMA_DEPTH):
            node = self._nodes[location]
            values = [node["const"]] if "const" in node else node.get("enum")
            if kind not in node.get("type", kind) or (
                values and kind not in (_TYPES.get(type(each)) for each in values)
            ):
                return False
            location = self._target(location) or location
        return True


def _parse_mark(location: str, node: dict[str, Any]) -> Mark:
    keyword = QUOTE_KEYWORD if QUOTE_KEYWORD in node else LIST_KEYWORD
    if keyword == QUOTE_KEYWORD and node[QUOTE_KEYWORD] not in ("words", "sentence"):
        raise UnenforceableMark(location, f"{QUOTE_KEYWORD} is words or sentence")
    if not isinstance(node[keyword], str):
        raise UnenforceableMark(location, f"{LIST_KEYWORD} is the name of one of the stage file's lists")
    if "string" not in node.get("type", "string"):
        raise UnenforceableMark(location, f"{keyword} goes on a string, such as an array's items")
    for other in (*_STRING_KEYWORDS, *((LIST_KEYWORD,) if keyword == QUOTE_KEYWORD else _LENGTH_KEYWORDS)):
        if other in node:
            raise UnenforceableMark(location, f"{keyword} cannot be enforced together with {other}")
    most = min(node.get("maxLength", limits.QUOTE_LENGTH), limits.QUOTE_LENGTH)
    # JSON Schema counts 5.0 as an integer, so the limits may be floats.
    return Mark(keyword, node[keyword], int(min(node.get("minLength", 0), most + 1)), int(most))
