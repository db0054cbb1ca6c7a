"""A person's quotes are held to the same rules as the model's."""

import json

import pytest

from workup.stages.amendments import Unfit, checked
from workup.types import Amendment, Generation, Source

CASE = "Denies abd. pain or fever. Now fever. Takes lorazepam .5 mg."
SCHEMA = {"properties": {"words": {"x-quote": "words"}, "sentence": {"x-quote": "sentence"}}}


def amended(**value):
    amendment = Amendment(text=json.dumps(value), reason="Wrong.")
    sources = [Source(name="case", text=CASE)]
    return checked(Generation(format="json", json_schema=json.dumps(SCHEMA), sources=sources, amendment=amendment), {})


def test_an_amended_quote_has_all_its_places():
    quotes = amended(words="fever", sentence="Denies abd. pain or fever.").quotes
    assert [[(place.start, place.end) for place in quote.places] for quote in quotes] == [
        [(20, 25), (31, 36)],
        [(0, 26)],
    ]


def test_an_amendment_can_neither_split_a_number_nor_drop_a_negation():
    with pytest.raises(Unfit) as caught:
        amended(words="5 mg", sentence="pain or fever.")
    assert [path for path, _ in caught.value.problems] == [("words",), ("sentence",)]
