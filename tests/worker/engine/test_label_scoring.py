"""The likeliest label's probabilities are the model's own for each whole label."""

import pytest
import torch

from tests.support.engines import job, run
from tests.support.models import describe, reference_logits
from workup.errors import JobError
from workup_worker.engine import load_engine

LABELS = ["no", "no pain", "no pain at all", " yes", "ja é"]


def ranking(prompt="Any pain? " * 30, choices=LABELS, **options):
    return job(prompt, format="choice", choices=choices, choose="likeliest", **options)


@pytest.mark.parametrize(("runner", "quantization", "error"), [("plain", "none", 1e-3), ("fast", "nf4", 0.2)])
def test_label_probabilities_match_transformers_and_are_the_same_among_others(
    tiny_mistral, mistral_tokenizer, runner, quantization, error
):
    engine = load_engine(*describe(tiny_mistral, {}, runner=runner, quantization=quantization))
    prompt, scores = engine.preparer.renderer.render(ranking()), []
    for label in LABELS:
        whole = mistral_tokenizer.encode(f"{prompt.text} {label.strip()}</s>", add_special_tokens=False)
        start = len(prompt.tokens)
        assert whole[:start] == prompt.tokens
        rows = reference_logits(tiny_mistral, None, whole, quantised=quantization == "nf4").log_softmax(-1)
        scores.append(rows[range(start - 1, len(whole) - 1), whole[start:]].sum())
    alone = engine.generate(ranking())
    found = torch.tensor([alone.probabilities[label] for label in LABELS], dtype=torch.float64).log()
    torch.testing.assert_close(found, torch.stack(scores).double().log_softmax(0), atol=error, rtol=0)
    assert alone.text == LABELS[found.argmax()].strip()

    ended = [updates[-1].result for updates in run(engine, job(max_new_tokens=9), ranking(), ranking("Other?"))]
    assert ended[1] == alone and ended[2].probabilities != alone.probabilities
    for asked, cause in (ranking(choices=["a</s>"]), "control token"), (ranking(max_new_tokens=2), "longest label"):
        with pytest.raises(JobError, match=cause):
            engine.generate(asked)
