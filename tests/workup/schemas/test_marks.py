"""Where `x-quote` and `x-list` may stand, and what counts as a word or a sentence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.errors import JobError
from workup.schemas import boundaries, grammar
from workup.schemas.marks import Marks
from workup.schemas.phrases import Words, spelt

QUOTE = {"type": "string", "x-quote": "words"}
HOLDER = {"type": "object", "properties": {"a": QUOTE}}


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
        ({"oneOf": [HOLDER, {"type": "object"}]}, "two schemas for one object"),
        ({"allOf": [HOLDER, HOLDER]}, "two schemas for one object"),
        ({"$defs": {"q": QUOTE}, "$ref": "#/$defs/q", "maxLength": 3}, "beside its mark"),
        ({"$defs": {"q": QUOTE | {"$anchor": "q"}}, "$ref": "#q"}, "only references such as"),
        ({"anyOf": [QUOTE, {"$ref": "#"}]}, "cannot be used"),
    ],
)
def test_a_mark_that_cannot_be_enforced_is_refused_by_its_place(schema, message):
    with pytest.raises(JobError, match=message):
        grammar.check(schema)


@pytest.mark.parametrize(
    "parts",
    [
        ["Denies fever, e.g. at night.", "Takes 2.5 mg b.i.d. for it!", 'Dr. Li said "rest."', "Why?"],
        ["[doctor] any fever ?", "[patient] no .", "none at all ."],
        ["He denies\nfever.", "Denies:\n- cough\n- Rash\n", "Pulse 80\n", "BP high\n\n", "none"],
        ["否认发热。", "咳嗽三天！", "बुखार नहीं है।", "لا حمى؟"],
    ],
)
def test_sentences(parts):
    text = " ".join(parts)
    assert [text[start:end] for start, end in boundaries.sentences(text)] == [part.strip() for part in parts]


def test_a_quote_takes_whole_words_in_any_script():
    words = Words(['non-tender, 37.5 can\'t "go" बुखार 发热'], 0, 99)
    whole = ["non-tender", "non-tender,", "37.5", "can't", '"go"', "go", "बुखार", "发", "发热"]
    parts = ["tender", "non", "37", "5", "can", ",", '"', " 37.5", "37.5 ", "बु", "", "non-tender 37.5"]
    assert [text for text in whole + parts if words.has(spelt(text))] == whole


@given(st.lists(st.text('ab é"\\\n.发\x7f', max_size=12), max_size=3), st.integers(0, 3), st.integers(1, 8))
def test_words_are_just_the_runs_of_segments_within_the_limits(sources, least, most):
    runs = set()
    for parts in map(boundaries.segments, sources):
        runs |= {"".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}
    wanted = {run for run in runs if run == run.strip() and boundaries.has_word(run) and least <= len(run) <= most}
    words = Words(sources, least, most)
    assert set(words.values(b"")) == set(map(spelt, wanted))
    for run in wanted:
        assert {sources[source][start:end] for source, start, end in words.find(spelt(run))} == {run}
