"""A `words` quote takes whole words and whole numbers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.quotes import accepted


def test_a_quote_takes_whole_words_in_any_script():
    whole = ["non-tender", "non-tender,", "37.5", "can't", '"go"', "go", "बुखार", "发", "发热", "热🇫🇷", "热🇫🇷🇩🇪"]
    parts = ["tender", "non", "37", "5", "can", ",", '"', " 37.5", "37.5 ", "बु", "", "non-tender 37.5", "热🇫"]
    assert accepted("words", 'non-tender, 37.5 can\'t "go" बुखार 发热🇫🇷🇩🇪', whole + parts) == whole


@pytest.mark.parametrize(
    ("text", "whole", "parts"),
    [
        ("lorazepam .5 mg", [".5 mg", "lorazepam"], ["5 mg", "lorazepam ."]),
        ("T-score -2.7", ["-2.7", "T-score"], ["2.7", "T-score -"]),
        ("1/2 tab", ["1/2", "1/2 tab", "tab"], ["2 tab", "1", "/2 tab"]),
        ("take 1 1/2 tabs", ["1 1/2 tabs"], ["take 1", "1/2 tabs"]),
        ("eGFR < 60, EF 35%", ["< 60", "eGFR", "EF 35%"], ["60", "EF 35"]),
        ("5 mg to 10 mg", ["5 mg to 10 mg"], ["10 mg", "5 mg"]),
        ("for less than twenty five days", ["less than twenty five days"], ["five days", "twenty five days"]),
        ("体温三十八点五度", ["三十八点五度", "体温"], ["五度", "体温三十八"]),
        ("pulse 80, 2 days ago; metformin - 500 mg", ["pulse 80", "2 days ago", "500 mg"], []),
    ],
)
def test_a_number_is_quoted_whole(text, whole, parts):
    assert accepted("words", text, whole + parts) == whole


UNSIGNED = st.builds(
    str.format,
    st.sampled_from(["{}", ".{}", "{}.5", "{},5", "{}·5", "{},000", "{} 000", "{} 1/2", "{}½", "{}e-3", "{} x 10^9"]),
    st.integers(0, 999),
)
SIGNED = st.builds(str.__add__, st.sampled_from(["", "", "-", "+", "−", "±"]), UNSIGNED)
NUMBERS = st.tuples(
    st.sampled_from(["", "", "<", "> ", "<=", "≥ ", ">/= ", "~", "at least ", "more than "]),
    SIGNED,
    st.just("") | st.builds(str.__add__, st.sampled_from(["/", " / ", ":", "-", " - ", "–", " to ", " ± "]), SIGNED),
    st.sampled_from(["", "%", "+"]),
).map("".join)


@settings(max_examples=100)
@given(
    st.sampled_from(["", "dose ", "(", "K: ", "体温："]),
    NUMBERS,
    st.sampled_from(["", " mg", ".", ")", "度"]),
    st.data(),
)
def test_no_quote_splits_a_number(before, number, after, data):
    number = data.draw(st.sampled_from([number, number.upper(), number.replace(" ", "\n")]))
    text, inside = before + number + after, range(len(before) + 1, len(before + number))
    parts = [part for at in inside for part in (text[:at], text[at:])]
    assert accepted("words", text, [text, number, *parts]) == [text, number]
