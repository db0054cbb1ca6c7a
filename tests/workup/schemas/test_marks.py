"""Where in a schema `x-quote` and `x-list` are allowed."""

import pytest

from workup.errors import JobError
from workup.schemas import grammar
from workup.schemas.marks import Marks

QUOTE = {"type": "string", "x-quote": "words"}
OBJECT_WITH_QUOTE = {"type": "object", "properties": {"a": QUOTE}}


def test_a_mark_is_found_through_references_unions_maps_and_recursion():
    node = {"properties": {"said": {"anyOf": [QUOTE, {"type": "null"}]}, "more": {"items": {"$ref": "#/$defs/a%20b"}}}}
    codes = {"additionalProperties": {"items": {"x-list": "icd"}, "uniqueItems": True}, "properties": {"free": True}}
    marks = Marks({"$defs": {"a b": node}, "properties": {"tree": {"allOf": [{"$ref": "#/$defs/a%20b"}]}, "by": codes}})
    assert marks.at(("tree", "more", 3, "more", 0, "said"))[0].value == "words"
    assert [(mark.value, unique) for mark, unique in [marks.at(("by", "any", 1))]] == [("icd", True)]
    assert {marks.at(path) for path in [(), ("tree",), ("said",), ("by", "free", 0), ("tree", 0)]} == {(None, False)}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"x-quote": "line"}}}, "at #/properties/a, x-quote is words or sentence"),
        ({"x-list": ["a"]}, "x-list is the name"),
        ({"type": "array", "x-quote": "words"}, "goes on a string"),
        (QUOTE | {"pattern": "a"}, "together with pattern"),
        (QUOTE | {"x-list": "a"}, "together with x-list"),
        ({"x-list": "a", "maxLength": 5}, "together with maxLength"),
        ({"not": QUOTE}, "at #/not, x-quote and x-list cannot be enforced under not"),
        ({"$defs": {"q": QUOTE}, "contains": {"$ref": "#/$defs/q"}}, "under contains"),
        ({"propertyNames": QUOTE}, "under propertyNames"),
        ({"prefixItems": [QUOTE]}, "under prefixItems"),
        ({"prefixItems": [{}], "items": QUOTE}, "tuple"),
        ({"patternProperties": {"a": {}}, "additionalProperties": QUOTE}, "beside patternProperties"),
        ({"anyOf": [QUOTE, {"const": "none"}]}, "two schemas for one string"),
        ({"oneOf": [OBJECT_WITH_QUOTE, {"type": "object"}]}, "two schemas for one object"),
        ({"allOf": [OBJECT_WITH_QUOTE, OBJECT_WITH_QUOTE]}, "two schemas for one object"),
        ({"$defs": {"q": QUOTE}, "$ref": "#/$defs/q", "maxLength": 3}, "beside its mark"),
        ({"$defs": {"q": QUOTE | {"$anchor": "q"}}, "$ref": "#q"}, "only references such as"),
        ({"anyOf": [QUOTE, {"$ref": "#"}]}, "cannot be used"),
    ],
)
def test_a_mark_that_cannot_be_enforced_is_refused_with_its_location(schema, message):
    with pytest.raises(JobError, match=message):
        grammar.check(schema)
