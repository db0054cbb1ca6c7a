"""The terminal says where a quote is from, if that is not the patient."""

import pytest

from workup.cli.outputs import format_value
from workup.types import Quote, Result


@pytest.mark.parametrize(
    ("place", "after"),
    [
        ({"speaker": "patient"}, ""),
        ({"speaker": "model", "answer": "No,\nnever."}, ' (asked by the model; the patient answered "No, never.")'),
        ({"attachment": 1, "file": "referral.pdf", "page": 2}, " (referral.pdf, page 2)"),
        ({"attachment": 3}, " (attachment 3)"),
    ],
)
def test_a_quote_comes_with_its_answer_or_its_file(place, after):
    quote = Quote(path="/said", source="case", turn=1, start=0, end=5, **place)
    result = Result(text="", finish_reason="stop", prompt_tokens=1, generated_tokens=1, quotes=[quote])
    assert format_value({"said": "fever"}, result) == [f'Said: "fever"{after}']
