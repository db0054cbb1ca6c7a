"""The logits against float32 transformers and PEFT, and the same tokens however the jobs are run."""

import dataclasses

import torch

from workup_worker.engine.runners.paged import selfcheck

from . import jobs
from .rig import STAGES, Results, Rig


def logits(rig: Rig) -> Results:
    """The check that a worker runs at its first start."""
    tokens, stages = selfcheck.self_check_tokens(rig.spec.vocabulary, rig.device), [None, *STAGES]
    expected = rig.reference.logits(tokens, stages, selfcheck.COMPARED_TOKENS)
    yield "tiles that give other bytes", [dataclasses.asdict(tile) for tile in rig.backend.multiply.rejected_tiles]
    verdict = selfcheck.run_self_check(rig.runner, stages, tokens, expected)
    yield "self-check", dataclasses.asdict(verdict)
    yield "an adapter changes the logits by", selfcheck.logit_error(expected[1], expected[0])
    if rig.device.type == "cuda":
        yield "gib_in_use", round(torch.cuda.memory_allocated() / 2**30, 2)
    if verdict.fault:
        yield "fault", verdict.fault


def same_bytes(rig: Rig) -> Results:
    most, scale = max(rig.scale.jobs), rig.scale
    each = [jobs.make(rig, most // 2, kind, scale.prompt, max(4, scale.output // 4)) for kind in jobs.KINDS]
    # Prompts of many lengths, so that steps mix them with decoding.
    mixed = [
        job.model_copy(update={"raw_prompt": rig.prompt(index, scale.prompt * (index + 1) // most)})
        for index, job in enumerate(job for pair in zip(*each, strict=True) for job in pair)
    ]
    expected = jobs.run(rig.engine(1), mixed).outputs
    yield "jobs", {"in all": most, "with outputs of their own": len(set(map(tuple, expected)))}
    for slots in scale.jobs:
        found = jobs.run(rig.engine(slots, drafts=True), mixed[::-1]).outputs[::-1]
        same = sum(first == second for first, second in zip(found, expected, strict=True))
        yield f"the same at {slots} slots, with drafts, in reverse", same
        if same < most:
            yield "fault", f"{most - same} jobs have other tokens at {slots} slots"
