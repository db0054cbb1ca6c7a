"""The device picks what the host's sampler, which is the definition, picks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import job, random_engine, run
from tests.worker.engine.backends.triton import guards
from tests.worker.engine.decode.test_drafts import NOTE, ROOM_FOR_DRAFTS, SCHEMA, outcome
from workup.errors import JobError
from workup_worker.engine.backends.triton import sampling
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampler import Sampler
from workup_worker.engine.decode.sampling_batch import SamplingBatch
from workup_worker.engine.types import Chunk

pytestmark = pytest.mark.cuda
SIZE = 4500
VOCABULARY = SimpleNamespace(size=SIZE, eos=[7], pieces=[b""] * (SIZE + 40))


def on_device(logits, chunks):
    with guards.guarded():
        return sampling.sample(torch.tensor(logits, device=guards.DEVICE), SamplingBatch(chunks))


def tokens(sample, logits, *options):
    samplers = (Sampler(job(**each), VOCABULARY, list(range(0, SIZE, 3)), None) for each in options)
    chunks = [Chunk(index, 0, [0], 1, sampler) for index, sampler in enumerate(samplers)]
    return [pick.token for picks in sample(logits.astype(np.float32), chunks) for pick in picks]


RULES = st.fixed_dictionaries(
    {
        "do_sample": st.sampled_from([True, True, False]),
        "seed": st.integers(0, 99),
        "temperature": st.sampled_from([0, 0.3, 1, 5]),
        "top_k": st.sampled_from([0, 1, 3, 50]),
        "top_p": st.sampled_from([1, 0.95, 0.3, 0]),
        "repetition_penalty": st.sampled_from([1, 1.3]),
        "logit_bias": st.sampled_from([{}, {"4499": 9, "0": -100}]),
    }
)


@settings(max_examples=25)
@given(st.lists(RULES, min_size=3, max_size=3), st.integers(0, 99), st.booleans())
def test_any_rules_pick_the_hosts_token_ties_included(rules, seed, ties):
    logits = np.random.default_rng(seed).normal(size=(len(rules), SIZE + 20)) * 3
    logits = logits.round() if ties else logits
    logits[:, SIZE:], logits[:, 100:200] = 99, -np.inf
    assert tokens(on_device, logits, *rules) == tokens(sample_on_host, logits, *rules)


@pytest.mark.parametrize("value", [np.nan, np.inf, None])
@pytest.mark.parametrize("do_sample", [False, True])
def test_scores_that_are_not_finite_fail_the_job(value, do_sample):
    logits = np.full((1, SIZE), -np.inf if value is None else 0.0)
    logits[0, 3000] = value or -np.inf
    with pytest.raises(JobError, match="not finite"):
        tokens(on_device, logits, {"do_sample": do_sample})


def test_whole_jobs_with_grammars_penalties_and_drafts_are_the_hosts(mistral_tokenizer):
    forms = [
        {"logprobs": 2, "repetition_penalty": 1.1, "frequency_penalty": 0.2},
        {"format": "json", "constrain": False, "min_new_tokens": 12},
        {"schema": SCHEMA, "on_limit": "close"},
        {"schema": SCHEMA, "on_limit": "close", "do_sample": True, "temperature": 0.7},
        {"schema": {"type": "array", "items": {"type": "string", "maxLength": 3}, "minItems": 2, "maxItems": 2}},
        {"format": "choice", "choices": ["a cough and a fever", "pain in the left chest"], "do_sample": True},
    ]
    jobs = [job(NOTE, max_new_tokens=30, **form) for form in forms]
    engine = random_engine(mistral_tokenizer, slots=6, sample=on_device, **ROOM_FOR_DRAFTS)
    found = run(engine, *jobs)
    assert list(map(outcome, found)) == list(map(outcome, run(random_engine(mistral_tokenizer), *jobs)))
    assert found[4][-1].result.cut
    assert any(chunk.logit_rows > 1 for step in engine.runner.steps for chunk in step)
