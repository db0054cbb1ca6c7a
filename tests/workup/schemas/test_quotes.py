"""The index of what may be quoted: its results and its memory use."""

import itertools
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.quotes import constraints_for
from workup.errors import JobError
from workup.schemas.phrases import json_encoded
from workup.schemas.sentences import sentences
from workup.schemas.words import boundaries, has_word
from workup.types import limits

FORTY_FIELDS = {
    "properties": {f"f{at}": {"x-quote": ("words", "sentence")[at % 2], "maxLength": 1000 - at} for at in range(40)}
}
ALPHABETS = {
    "latin": ["no ", "fever ", "cough, ", "2.5 mg ", "today. ", "He "],
    "chinese": [*map(chr, range(0x4E00, 0x4E20)), "。"],
}


def spans(kind, text):
    if kind == "sentence":
        return list(sentences(text))
    pairs = itertools.combinations(boundaries(text), 2)
    return [(start, end) for start, end in pairs if has_word(run := text[start:end]) and run == run.strip()]


def prefixes(values):
    return {value[:size] for value in values for size in range(len(value) + 1)}


@given(
    st.sampled_from(["words", "sentence"]),
    st.lists(st.text('ab1 é"\\\n.。发\x7f', max_size=12), max_size=3),
    st.integers(0, 3),
    st.integers(1, 8),
)
def test_the_index_answers_as_a_list_of_all_quotes_would(kind, texts, min_length, max_length):
    every = [(text[start:end], at, start, end) for at, text in enumerate(texts) for start, end in spans(kind, text)]
    fitting = [(json_encoded(text), *place) for text, *place in every if min_length <= len(text) <= max_length]
    constraints = constraints_for({"x-quote": kind, "minLength": min_length, "maxLength": max_length}, *texts)
    quotes = constraints.values(*constraints.marks.all)
    among = {
        each
        for text in texts
        for at in range(len(json_encoded(text)))
        for each in prefixes([json_encoded(text)[at : at + 3]])
    }
    for prefix in prefixes([b"z", json_encoded("".join(texts)), *(json_encoded(text) for text, *_ in every)]):
        rests = [value[len(prefix) :] for value, *_ in fitting if value.startswith(prefix)]
        assert (quotes.count(prefix), quotes.count_beginning(prefix)) == (rests.count(b""), len(rests))
        assert set(quotes.continuations(prefix, among)) == prefixes(rests) & among
        assert list(quotes.places(prefix, 99)) == [tuple(place) for value, *place in fitting if value == prefix]


def test_quotes_that_differ_only_at_the_limit_are_told_apart():
    same = "a " * 499
    constraints = constraints_for({"x-quote": "words"}, "".join(f"{same}{last} " for last in ("zz", "bb", "yy", "cc")))
    assert [constraints.quotes(same + last)[0].start for last in ("zz", "bb", "yy", "cc")] == [0, 1001, 2002, 3003]


@pytest.mark.parametrize("script", ALPHABETS)
def test_memory_follows_the_source_and_not_the_number_of_fields(script):
    def peak(length):
        text = "".join(random.Random(0).choices(ALPHABETS[script], k=length))[:length]
        tracemalloc.start()
        try:
            constraints = constraints_for(FORTY_FIELDS, text)
            assert not any(constraints.ungrounded({"f0": text[:2]}))
            assert len(list(constraints.ungrounded(dict.fromkeys(FORTY_FIELDS["properties"], "absent")))) == 40
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small, large = peak(3_000), peak(30_000)
    assert large < 12 * small and large < 150 * 30_000


def test_sources_beyond_the_limit_are_refused():
    half = "a" * (limits.QUOTE_SOURCES // 2)
    constraints_for(FORTY_FIELDS, half, half)
    with pytest.raises(JobError, match="1,000,000 characters, and the job's texts have 1,000,001"):
        constraints_for(FORTY_FIELDS, half, half, "a")


def test_a_result_with_too_many_places_drops_them_from_its_commonest_quotes_and_says_so(monkeypatch):
    monkeypatch.setattr(limits, "QUOTE_PLACES", 10)
    quotes = constraints_for({"items": {"x-quote": "words"}}, "no " * 20 + "fever " * 3).quotes(["no", "fever"])
    assert [(len(quote.places), quote.places_omitted) for quote in quotes] == [(7, 13), (3, None)]
