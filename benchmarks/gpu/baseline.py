"""transformers and PEFT's `generate` on the same shape, adapters and lengths, greedy and with no grammar.

Its weights are bfloat16, so it needs no bitsandbytes and pays for no dequantising.
"""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from workup_worker.engine.loading.adapters import load_adapter, peft_name

from .rig import STAGES, Results, Rig


def _load(rig: Rig) -> Any:
    torch.backends.cuda.enable_cudnn_sdp(False)
    with rig.device:
        model = AutoModelForCausalLM.from_config(rig.scale.config, dtype=torch.bfloat16)
    for stage, adapter in rig.adapters.items():
        model = load_adapter(model, stage, adapter)
    return model.eval()


def _seconds(rig: Rig, model: Any, jobs: int, prompt: int, output: int) -> float:
    """Several jobs are one batch, with an adapter for each row."""
    tokens = torch.randint(3, rig.spec.vocabulary, (jobs, prompt), device=rig.device)
    options: dict[str, Any] = {"min_new_tokens": output, "max_new_tokens": output, "do_sample": False}
    if jobs > 1:
        options["adapter_names"] = [peft_name(STAGES[job % len(STAGES)]) for job in range(jobs)]
    began = rig.now()
    model.generate(input_ids=tokens, attention_mask=torch.ones_like(tokens), pad_token_id=0, **options)
    return rig.now() - began


def _beside(rate: float, ours: float | None) -> dict[str, float | None]:
    return {"tokens_a_second": round(rate, 1), "workup_is_faster_by": ours and round(ours / rate, 2)}


def generate(rig: Rig) -> Results:
    model, scale, steps = _load(rig), rig.scale, max(8, rig.scale.output // 4)
    for jobs in scale.jobs:
        _, first, whole = (_seconds(rig, model, jobs, scale.prompt, output) for output in (2, 1, 1 + steps))
        yield f"{jobs} jobs", _beside(jobs * steps / (whole - first), rig.rates.get(("greedy text", jobs)))
    seconds = min(_seconds(rig, model, 1, scale.long_prompt, 1) for _ in range(3))
    yield "prefill", _beside(scale.long_prompt / seconds, rig.rates.get(("prefill", 1)))
