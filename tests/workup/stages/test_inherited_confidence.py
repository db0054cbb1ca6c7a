"""Which values of a later stage count as copies, and so inherit an earlier stage's confidence."""

import json

from workup.stages.inherited_confidence import cap_confidence, inherited_confidences
from workup.types import Message, Result

HISTORY = {
    "findings": [{"quote": "fever", "status": "absent"}, {"quote": "cough", "status": "absent"}],
    "differential": ["Ménière's disease", "Migraine"],
    "age": 54,
}
CONFIDENCE = {"/findings/0/status": 0.3, "/findings/1/status": 0.9, "/differential/0": 0.02, "/age": 0.4}


def result(**fields):
    return Result(**{"text": "", "finish_reason": "stop", "prompt_tokens": 1, "generated_tokens": 1, **fields})


def capped_confidences(output, *pointers, shown=HISTORY, earlier=None):
    prompt = [Message(role="user", content=f"History: {json.dumps(shown)}")]
    inherited = inherited_confidences([earlier or result(json=HISTORY, confidence=CONFIDENCE)], prompt)
    return list(cap_confidence(dict.fromkeys(pointers, 0.95), output, inherited).values())


def test_a_string_is_a_copy_whatever_its_field_case_or_punctuation():
    assert capped_confidences({"dx": "MÉNIÈRE’S  disease.", "other": "Stroke"}, "/dx", "/other") == [0.02, 0.95]


def test_a_number_is_a_copy_only_under_the_same_name():
    assert capped_confidences({"age": 54, "pulse": 54}, "/age", "/pulse") == [0.4, 0.95]


def test_a_label_inherits_the_confidence_of_its_own_record_or_else_the_lowest():
    output = [{"quote": "cough", "status": "absent"}, {"quote": "a temperature", "status": "absent"}]
    assert capped_confidences(output, "/0/status", "/1/status") == [0.9, 0.3]


def test_a_value_that_the_prompt_does_not_show_was_not_copied():
    assert capped_confidences("Ménière's disease", "", shown=HISTORY["findings"]) == [0.95]


def test_a_likeliest_label_passes_on_its_probability():
    label = result(text="urgent", probabilities={"urgent": 0.55, "routine": 0.45})
    assert capped_confidences({"triage": "Urgent"}, "/triage", shown="urgent", earlier=label) == [0.55]
