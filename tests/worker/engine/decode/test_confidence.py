"""A value's confidence is the chance of its text among what the grammar allowed."""

import numpy as np
import pytest

from tests.support.engines import job, scripted_engine, vocabulary_of
from tests.support.thinking import SAMPLERS

SCHEMA = {
    "type": "object",
    "properties": {"a/b": {"enum": ["x", "z"]}, "n": {"type": "array", "items": {"type": ["integer", "null"]}}},
    "required": ["a/b", "n"],
    "additionalProperties": False,
}


def model_of(vocabulary, chances):
    """It writes each text with its chance, a byte at a time, and would rather write what the grammar bars."""
    ids = {piece: token for token, piece in enumerate(vocabulary.pieces)}

    def model(prompt, output):
        row, written = np.full(vocabulary.size, 1e-30), b"".join(vocabulary.pieces[token] for token in output)
        for text, chance in chances.items():
            if text.startswith(written):
                row[ids[text[len(written) : len(written) + 1]]] += chance
        row[ids[b"!"]] = 5
        return np.log(row)

    return model


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_value_has_its_own_and_spacing_and_list_lengths_do_not_count(mistral_tokenizer, sampler):
    chances = {
        b'{%s"a/b":"%s","n":[%s%s]}' % (gap, letter, number, more): 0.5 * first * second * third
        for gap in (b"", b" ")
        for letter, first in ((b"x", 0.8), (b"z", 0.2))
        for number, second in ((b"12", 0.45), (b"125", 0.3), (b"null", 0.25))
        for more, third in ((b",7", 0.9), (b"", 0.1))
    }
    model = model_of(vocabulary_of(mistral_tokenizer), chances)
    result = scripted_engine(mistral_tokenizer, model, sample=SAMPLERS[sampler]).generate(
        job("hi", SCHEMA, confidence=True)
    )
    assert result.json == {"a/b": "x", "n": [12, 7]}
    assert result.confidence == {"/a~1b": 0.8, "/n/0": 0.45, "/n/1": 1}
