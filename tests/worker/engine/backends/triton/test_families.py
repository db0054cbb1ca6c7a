"""The families that need more of the kernels than Llama does."""

import pytest
import torch

from tests.support.models import FAMILIES, load, make_base, reference_logits, solo_logits, store_as_nf4, tokens
from tests.worker.engine.backends.triton import guards
from workup_worker.engine.runners.paged import load as loading
from workup_worker.engine.runners.paged.selfcheck import SelfCheckResult, logit_error, same_bytes
from workup_worker.engine.types import Chunk

pytestmark = pytest.mark.cuda
SMALLEST = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 512}


@pytest.mark.parametrize("family", ["gemma2", "gemma3"])
def test_it_agrees_with_float64_and_has_the_same_bytes_in_chunks(tmp_path, family, monkeypatch):
    if guards.DEVICE.type == "cpu":
        # In the interpreter, the self-check would take several times as long as this.
        monkeypatch.setattr(loading, "run_self_check", lambda *_: SelfCheckResult(0, True))
    base, prompt = make_base(tmp_path, FAMILIES[family][0], **FAMILIES[family][1], **SMALLEST), tokens(14)
    runner = load(store_as_nf4(base), {}, f"triton on {guards.DEVICE.type}")
    with guards.guarded():
        whole = solo_logits(runner, None, prompt)
    assert logit_error(whole, reference_logits(base, None, prompt, quantised=False)) < 0.025
    runner.pages.clear()
    runner.open(0, None, prompt)
    pieces = [runner.forward([Chunk(0, at, prompt[at : at + count], count)]) for at, count in ((0, 13), (13, 1))]
    assert same_bytes(torch.cat(pieces).cpu(), whole)
