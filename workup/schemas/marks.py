"""Finds the strings that a schema marks with `x-quote` or `x-list`, by their paths in the output.

A string's path must be enough to tell its mark. A place where it is not is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from workup.schemas.parts import Schema, children, pointer, subschemas
from workup.types import limits

QUOTE, LIST = "x-quote", "x-list"
_DEFINITIONS = ("$defs", "definitions")
# The keywords that may lead to a mark: those about the same value, and those about its members.
_IN_PLACE = ("$ref", "allOf", "anyOf", "oneOf")
_INWARDS = ("properties", "additionalProperties", "items")
_LENGTHS = ("minLength", "maxLength")
_OF_STRINGS = ("pattern", "format", "enum", "const")
_TYPES: dict[type, str] = {str: "string", dict: "object", list: "array"}


class Unenforceable(Exception):
    def __init__(self, place: str, why: str) -> None:
        super().__init__(f"at {place[:200]}, {why}")


class Mark(NamedTuple):
    keyword: str
    # `words`, `sentence`, or the list's name.
    value: str
    least: int
    most: int


@dataclass
class _Holder:
    """An object or an array, with the places in the schema of its members."""

    named: dict[str, str] = field(default_factory=dict)
    other: str | None = None
    unique: bool = False


def any_in(schema: Schema) -> bool:
    return any(QUOTE in node or LIST in node for node in subschemas(schema).values())


class Marks:
    """Raises `Unenforceable`."""

    def __init__(self, schema: Schema) -> None:
        self._nodes = subschemas(schema)
        self._leading = self._find_leading()
        # By place, and then by JSON's type of the value.
        self._rules: dict[str, dict[str, Mark | _Holder]] = {}
        pending, followed = ["#"], set()
        while pending:
            if (place := pending.pop()) not in followed:
                followed.add(place)
                for rule in self._rules_at(place, ()).values():
                    if isinstance(rule, _Holder):
                        pending += filter(None, [*rule.named.values(), rule.other])
        self.all = {rule for rules in self._rules.values() for rule in rules.values() if isinstance(rule, Mark)}

    def at(self, path: Sequence[str | int]) -> tuple[Mark | None, bool]:
        """The mark of a string there, and whether it must differ from the others in its array."""
        place: str | None = "#"
        unique = False
        for step in path:
            holder = self._rules.get(place or "", {}).get("array" if isinstance(step, int) else "object")
            if not isinstance(holder, _Holder):
                return None, False
            place, unique = holder.named.get(str(step), holder.other), holder.unique
        mark = self._rules.get(place or "", {}).get("string")
        return (mark, unique) if isinstance(mark, Mark) else (None, False)

    def _target(self, place: str) -> str | None:
        reference = self._nodes[place].get("$ref")
        return target if isinstance(reference, str) and (target := unquote(reference)) in self._nodes else None

    def _applied(self, place: str) -> Iterator[tuple[str, str]]:
        """The places that one applies, each with its keyword."""
        for inner, _ in children(self._nodes[place], place):
            if (keyword := inner[len(place) + 1 :].partition("/")[0]) not in _DEFINITIONS:
                yield keyword, inner
        if target := self._target(place):
            yield "$ref", target

    def _find_leading(self) -> set[str]:
        """The places from which a mark can be reached."""
        users: dict[str, list[str]] = {}
        for place, node in self._nodes.items():
            by_name = "$dynamicRef" in node or (isinstance(node.get("$ref"), str) and not self._target(place))
            if by_name or (place != "#" and isinstance(node.get("$id"), str)):
                raise Unenforceable(
                    place, f"a schema with {QUOTE} or {LIST} takes only references such as #/$defs/NAME"
                )
            for _, inner in self._applied(place):
                users.setdefault(inner, []).append(place)
        leading, pending = set(), [place for place, node in self._nodes.items() if QUOTE in node or LIST in node]
        while pending:
            if (place := pending.pop()) not in leading:
                leading.add(place)
                pending += users.get(place, [])
        return leading

    def _rules_at(self, place: str, around: tuple[str, ...]) -> dict[str, Mark | _Holder]:
        """`around` are the places that apply this one to the same value."""
        if place in self._rules or place not in self._leading:
            return self._rules.get(place, {})
        if place in around or len(around) > limits.SCHEMA_DEPTH:
            raise Unenforceable(place, "references go round, or too deep, before they reach a marked string")
        leads = [(keyword, inner) for keyword, inner in self._applied(place) if inner in self._leading]
        rules = self._own_rules(place, {keyword for keyword, _ in leads})
        for keyword, inner in leads:
            if keyword not in (*_IN_PLACE, *_INWARDS):
                raise Unenforceable(inner, f"{QUOTE} and {LIST} cannot be enforced under {keyword}")
            for kind, rule in self._rules_at(inner, (*around, place)).items() if keyword in _IN_PLACE else ():
                rivals = [each for its, each in self._applied(place) if its == keyword != "allOf" and each != inner]
                if kind in rules or any(self._admits(rival, kind) for rival in rivals):
                    raise Unenforceable(place, f"a marked string lies in or under one of two schemas for one {kind}")
                if kind == "string" and self._nodes[place].keys() & {*_LENGTHS, *_OF_STRINGS}:
                    raise Unenforceable(place, "a marked string's other rules must stand beside its mark")
                rules[kind] = rule
        self._rules[place] = rules
        return rules

    def _own_rules(self, place: str, leading: set[str]) -> dict[str, Mark | _Holder]:
        node = self._nodes[place]
        rules: dict[str, Mark | _Holder] = {}
        if QUOTE in node or LIST in node:
            rules["string"] = _mark(place, node)
        if "additionalProperties" in leading and "patternProperties" in node:
            raise Unenforceable(place, "a marked string cannot be among additionalProperties beside patternProperties")
        if "items" in leading and ("prefixItems" in node or isinstance(node["items"], list)):
            raise Unenforceable(place, "a marked string cannot be among the items of a tuple")
        if leading & {"properties", "additionalProperties"}:
            named = {name: place + pointer("properties", name) for name in node.get("properties", {})}
            rules["object"] = _Holder(named, f"{place}/additionalProperties")
        if "items" in leading:
            rules["array"] = _Holder(other=f"{place}/items", unique=node.get("uniqueItems") is True)
        return rules

    def _admits(self, place: str, kind: str) -> bool:
        """Unless it plainly does not."""
        for _ in range(limits.SCHEMA_DEPTH):
            node = self._nodes[place]
            values = [node["const"]] if "const" in node else node.get("enum")
            if kind not in node.get("type", kind) or (
                values and kind not in (_TYPES.get(type(each)) for each in values)
            ):
                return False
            place = self._target(place) or place
        return True


def _mark(place: str, node: dict[str, Any]) -> Mark:
    keyword = QUOTE if QUOTE in node else LIST
    if keyword == QUOTE and node[QUOTE] not in ("words", "sentence"):
        raise Unenforceable(place, f"{QUOTE} is words or sentence")
    if not isinstance(node[keyword], str):
        raise Unenforceable(place, f"{LIST} is the name of one of the stage file's lists")
    if "string" not in node.get("type", "string"):
        raise Unenforceable(place, f"{keyword} goes on a string, such as an array's items")
    for other in (*_OF_STRINGS, *((LIST,) if keyword == QUOTE else _LENGTHS)):
        if other in node:
            raise Unenforceable(place, f"{keyword} cannot be enforced together with {other}")
    most = min(node.get("maxLength", limits.QUOTE_LENGTH), limits.QUOTE_LENGTH)
    # JSON Schema takes 5.0 for an integer.
    return Mark(keyword, node[keyword], int(min(node.get("minLength", 0), most + 1)), int(most))
