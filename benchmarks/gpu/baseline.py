"""transformers and PEFT's `generate` on the same shape, adapters and lengths, greedy and with no grammar.

Its weights are bfloat16, so it needs no bitsandbytes and pays for no dequantising.
"""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from workup_worker.engine.loading.adapters import load_adapter, peft_name

from .testbed import STAGES, Results, Testbed


def _load(testbed: Testbed) -> Any:
    torch.backends.cuda.enable_cudnn_sdp(False)
    with testbed.device:
        model = AutoModelForCausalLM.from_config(testbed.scale.config, dtype=torch.bfloat16)
    for stage, adapter in testbed.adapters.items():
        model = load_adapter(model, stage, adapter)
    return model.eval()


def _seconds(testbed: Testbed, model: Any, jobs: int, prompt: int, output: int) -> float:
    """Several jobs are one batch, with an adapter for each row."""
    tokens = torch.randint(3, testbed.spec.vocabulary, (jobs, prompt), device=testbed.device)
    options: dict[str, Any] = {"min_new_tokens": output, "max_new_tokens": output, "do_sample": False}
    if jobs > 1:
        options["adapter_names"] = [peft_name(STAGES[job % len(STAGES)]) for job in range(jobs)]
    began = testbed.now()
    model.generate(input_ids=tokens, attention_mask=torch.ones_like(tokens), pad_token_id=0, **options)
    return testbed.now() - began


def _compared(rate: float, ours: float | None) -> dict[str, float | None]:
    return {"tokens_a_second": round(rate, 1), "workup_is_faster_by": ours and round(ours / rate, 2)}


def generate(testbed: Testbed) -> Results:
    model, scale, steps = _load(testbed), testbed.scale, max(8, testbed.scale.output // 4)
    for jobs in scale.jobs:
        _, first, whole = (_seconds(testbed, model, jobs, scale.prompt, output) for output in (2, 1, 1 + steps))
        yield f"{jobs} jobs", _compared(jobs * steps / (whole - first), testbed.rates.get(("greedy text", jobs)))
    seconds = min(_seconds(testbed, model, 1, scale.long_prompt, 1) for _ in range(3))
    yield "prefill", _compared(scale.long_prompt / seconds, testbed.rates.get(("prefill", 1)))
