"""Qwen3, Gemma and Granite 4 on the fast runner, beyond the agreement that every covered shape has."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.support import media as made
from tests.support.engines import job, run
from tests.support.models import FAMILIES, describe, make_adapter, make_base, reference_logits, solo_logits, tokens
from tests.support.multimodal import build_tiny_gemma, load_reference_model, reference_tokens
from workup.errors import JobError
from workup_worker.engine import load_engine
from workup_worker.engine.runners.paged.selfcheck import logit_error

PROMPT = tokens(140)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_errs_no_more_than_the_plain_runner_and_batching_changes_no_byte(tmp_path, tiny_mistral, family):
    base = make_base(tmp_path, FAMILIES[family][0], tiny_mistral, **FAMILIES[family][1])
    adapters = {"pe": make_adapter(base, tmp_path / "pe")}
    fast, plain = (load_engine(*describe(base, adapters, runner=runner)) for runner in ("fast", "plain"))
    expected = reference_logits(base, adapters["pe"], PROMPT)
    ours, theirs = (logit_error(solo_logits(each.runner, "pe", PROMPT), expected) for each in (fast, plain))
    assert ours <= theirs

    way = {"max_new_tokens": 20, "logprobs": 1}
    jobs = [job(prompt_token_ids=PROMPT[: 9 + 25 * n] * 2, stage=("base", "pe")[n % 2], **way) for n in range(5)]
    together = [updates[-1].result for updates in run(fast, *jobs)]
    fast.preparer.drafts, fast.runner.step_tokens = False, 7
    fast.runner.pages.clear()
    assert [fast.generate(each) for each in jobs] == together

    own = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).get_input_embeddings()
    given = job(prompt_embeds=made.tensor_file(own(torch.tensor(jobs[0].prompt_token_ids))), **way)
    assert fast.generate(given) == together[0]


def test_a_multimodal_gemma_sees_by_default_and_batches_its_text_when_asked(tmp_path):
    base = build_tiny_gemma(tmp_path)
    adapters, picture = {"pe": tmp_path / "pe"}, made.noise()
    seeing, asked = (
        load_engine(*describe(base, adapters)),
        job(messages=made.chat(made.image_part(picture)), stage="pe", max_new_tokens=12),
    )
    assert "WORKUP_RUNNER=fast" in seeing.info.runner_note
    wanted = reference_tokens(
        load_reference_model(base, adapters["pe"]), made.chat({"type": "image"}), images=[[picture]]
    )
    assert run(seeing, asked)[0][-1].sequence.tokens == wanted

    fast = load_engine(*describe(base, adapters, runner="fast", quantization="none"))
    with pytest.raises(JobError, match="cannot be given images"):
        fast.prepare(asked)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), adapters["pe"])
    expected = model(input_ids=torch.tensor([PROMPT])).logits[0].detach()
    assert (
        logit_error(solo_logits(fast.runner, "pe", PROMPT), expected)
        < 0.025
        < logit_error(solo_logits(fast.runner, None, PROMPT), expected)
    )
