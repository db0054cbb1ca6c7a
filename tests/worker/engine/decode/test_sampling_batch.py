"""The masks that a device gets for a draft's rows are those that the job would have met a token at a time."""

import random

import numpy as np
import pytest

from tests.support.engines import job, vocabulary_of
from tests.worker.engine.decode.test_drafts import SCHEMA
from workup.errors import JobError
from workup.schemas import grammar
from workup_worker.engine.decode.sampler import Sampler
from workup_worker.engine.decode.sampling_batch import SamplingBatch
from workup_worker.engine.types import Chunk

# After `"a":1` and `"b":1` the lexer is in one state at one depth, but what may follow differs.
FORKED = {
    "anyOf": [
        {"properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False, "type": "object"},
        {
            "properties": {"b": {"type": "integer"}, "c": {"type": "null"}},
            "required": ["b", "c"],
            "additionalProperties": False,
            "type": "object",
        },
    ]
}


def sampler_after(vocabulary, schema, tokens):
    generation = job(schema=schema)
    sampler = Sampler(generation, vocabulary, [], grammar.build(generation))
    for token in tokens:
        sampler.accept(token)
    return sampler


def ended(sampler, tokens):
    return sampler.constraint.matcher.is_stopped() or not set(tokens).isdisjoint(sampler.vocabulary.eos)


def masks(sampler, draft):
    words = SamplingBatch([Chunk(0, 0, [0, *draft], 1 + len(draft), sampler)]).masks
    return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")[:, : sampler.vocabulary.size].astype(bool)


@pytest.mark.parametrize("schema", [SCHEMA, FORKED], ids=["record", "forked"])
@pytest.mark.parametrize("seed", range(4))
def test_looking_ahead_gives_the_right_masks_and_leaves_no_trace(mistral_tokenizer, schema, seed):
    vocabulary, chance, written = vocabulary_of(mistral_tokenizer), random.Random(seed), []
    sampler = sampler_after(vocabulary, schema, [])
    while len(written) < 40 and not ended(sampler, written):
        careful, draft, expected = sampler_after(vocabulary, schema, written), [], []
        for _ in range(chance.randint(1, 6)):
            expected.append(careful.constraint.allowed()[: vocabulary.size] > 0)
            draft.append(int(chance.choice(np.flatnonzero(expected[-1]))))
            careful.accept(draft[-1])
            if ended(careful, draft):
                break
        assert (masks(sampler, draft[:-1]) == expected).all()
        written.append(int(chance.choice(np.flatnonzero(expected[0]))))
        sampler.accept(written[-1])


def test_the_mask_of_a_rejected_draft_is_not_remembered(mistral_tokenizer):
    vocabulary = vocabulary_of(mistral_tokenizer)
    spell = vocabulary.grammar_tokenizer.tokenize_str
    sampler = sampler_after(vocabulary, FORKED, spell('{"'))
    masks(sampler, spell('a":1'))
    for token in spell('b":1'):
        sampler.accept(token)
    assert masks(sampler, [])[0, spell(",") + spell("}")].tolist() == [True, False]


def test_a_grammar_that_fails_ends_its_own_job_alone(mistral_tokenizer):
    vocabulary = vocabulary_of(mistral_tokenizer)
    choice = job(format="choice", choices=["a"])
    good, bad = (Sampler(choice, vocabulary, [], grammar.build(choice)) for _ in range(2))
    bad.constraint.matcher.consume_token(vocabulary.grammar_tokenizer.tokenize_str("x")[0])
    first, second = SamplingBatch([Chunk(0, 0, [0], 1, bad), Chunk(1, 0, [0], 1, good)]).picks([5, 6], np.empty(0))
    with pytest.raises(JobError, match="too complex"):
        list(first)
    assert [pick.token for pick in second] == [6]
