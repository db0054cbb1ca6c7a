"""A prompt's log-probabilities are the model's own, however the prompt is read."""

import pytest
import torch

from tests.support.engines import job, run
from tests.support.models import describe, reference_logits, tokens
from workup_worker.engine import load_engine


def scoring(prompt, **options):
    return job(messages=None, prompt_token_ids=prompt, echo=True, logprobs=1, **{"max_new_tokens": 0, **options})


def logprobs(result):
    return [token.logprob for token in result.prompt[1:]]


@pytest.mark.parametrize(("runner", "quantization", "error"), [("plain", "none", 1e-3), ("fast", "nf4", 0.15)])
def test_prompt_logprobs_match_transformers_alone_cached_and_batched(tiny_mistral, runner, quantization, error):
    engine = load_engine(*describe(tiny_mistral, {}, runner=runner, quantization=quantization))
    prompt = tokens(700)
    rows = reference_logits(tiny_mistral, None, prompt, quantised=quantization == "nf4").log_softmax(-1)
    alone = engine.generate(scoring(prompt))
    assert (alone.prompt[0].logprob, alone.generated_tokens) == (None, 0)
    torch.testing.assert_close(torch.tensor(logprobs(alone)), rows[range(699), prompt[1:]], atol=error, rtol=0)

    others = [job(messages=None, prompt_token_ids=prompt[:cut], max_new_tokens=9) for cut in (5, 300)]
    ended = [updates[-1].result for updates in run(engine, *others, scoring(prompt, max_new_tokens=1), scoring([5]))]
    assert logprobs(ended[2]) == logprobs(alone) and len(ended[2].logprobs) == 1
    assert logprobs(ended[3]) == [] and ended[:2] == list(map(engine.generate, others))
