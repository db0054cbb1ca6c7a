"""The quotes in a reviewer's amendment must follow the same rules as the model's."""

import json

import pytest

from workup.errors import JobError
from workup.stages.amendments import InvalidAmendment, validate_amendment
from workup.types import Amendment, Generation, QuoteSource, Result, limits

CASE = "Denies abd. pain or fever. Now fever. Takes lorazepam .5 mg."
SCHEMA = {"properties": {"words": {"x-quote": "words"}, "sentence": {"x-quote": "sentence"}}}
INTERVIEW = [
    QuoteSource(name="case", turn=2, text="No fever at all.", speaker="patient"),
    QuoteSource(name="case", turn=1, text="Any fever or chills?", speaker="model", answer="No fever at all."),
]


def amended(sources=None, **value):
    amendment = Amendment(text=json.dumps(value), reason="Wrong.")
    sources = sources or [QuoteSource(name="case", text=CASE)]
    return validate_amendment(
        Generation(format="json", json_schema=json.dumps(SCHEMA), sources=sources, amendment=amendment), {}
    )


def test_an_amended_quote_has_all_its_places():
    quotes = amended(words="fever", sentence="Denies abd. pain or fever.").quotes
    assert [[(place.start, place.end) for place in quote.places] for quote in quotes] == [
        [(20, 25), (31, 36)],
        [(0, 26)],
    ]


def test_an_amendment_can_neither_split_a_number_nor_drop_a_negation():
    with pytest.raises(InvalidAmendment) as caught:
        amended(words="5 mg", sentence="pain or fever.")
    assert [path for path, _ in caught.value.problems] == [("words",), ("sentence",)]


def test_words_in_both_a_question_and_its_answer_are_first_the_patients():
    both, question = amended(INTERVIEW, words="fever", sentence="Any fever or chills?").model_dump()["quotes"]
    assert (both["speaker"], both["turn"], "answer" in both) == ("patient", 2, False)
    assert both["places"] == [
        {"source": "case", "turn": 2, "start": 3, "end": 8, "speaker": "patient"},
        {"source": "case", "turn": 1, "start": 4, "end": 9, "speaker": "model", "answer": "No fever at all."},
    ]
    assert (question["speaker"], question["answer"]) == ("model", "No fever at all.")


def test_the_answers_that_one_result_repeats_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "QUOTE_ANSWERS", len(INTERVIEW[1].answer) - 1)
    (quote,) = amended(INTERVIEW, words="fever").quotes
    assert ([place.speaker for place in quote.places], quote.places_omitted) == (["patient"], 1)
    with pytest.raises(JobError, match="Quote fewer questions"):
        amended(INTERVIEW, words="chills")


def test_a_generation_and_a_result_without_speakers_keep_their_hash_and_form():
    stored = {
        "sources": [{"name": "case", "turn": 0, "text": "Fever?"}],
        "messages": [{"role": "user", "content": "a"}],
    }
    assert Generation(**stored).sha256 == "94a93f8a26d404aeae3440b54ea33b7e186cc8ae076a279e54febabcf401abbf"
    place = {"source": "case", "turn": 0, "start": 0, "end": 5}
    counts = {"prompt_tokens": 1, "generated_tokens": 1}
    result = Result(text="{}", finish_reason="stop", quotes=[{"path": "/a", **place}], **counts)
    assert result.model_dump()["quotes"] == [{"path": "/a", **place, "places": [place]}]
