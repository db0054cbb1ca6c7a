"""The logits against float32 transformers and PEFT, and the same tokens however the jobs are run."""

import dataclasses

import torch

from workup_worker.engine.runners.paged import selfcheck

from . import jobs
from .testbed import STAGES, Results, Testbed


def logits(testbed: Testbed) -> Results:
    """The check that a worker runs at its first start."""
    tokens, stages = selfcheck.self_check_tokens(testbed.spec.vocabulary, testbed.device), [None, *STAGES]
    expected = testbed.reference.logits(tokens, stages, selfcheck.COMPARED_TOKENS)
    yield "tiles that give other bytes", [dataclasses.asdict(tile) for tile in testbed.backend.multiply.rejected_tiles]
    verdict = selfcheck.run_self_check(testbed.runner, stages, tokens, expected)
    yield "self-check", dataclasses.asdict(verdict)
    yield "an adapter changes the logits by", selfcheck.logit_error(expected[1], expected[0])
    if testbed.device.type == "cuda":
        yield "gib_in_use", round(torch.cuda.memory_allocated() / 2**30, 2)
    if verdict.fault:
        yield "fault", verdict.fault


def same_bytes(testbed: Testbed) -> Results:
    most, scale = max(testbed.scale.jobs), testbed.scale
    each = [jobs.make(testbed, most // 2, kind, scale.prompt, max(4, scale.output // 4)) for kind in jobs.KINDS]
    # Prompts of many lengths, so that steps mix them with decoding.
    mixed = [
        job.model_copy(update={"raw_prompt": testbed.prompt(index, scale.prompt * (index + 1) // most)})
        for index, job in enumerate(job for pair in zip(*each, strict=True) for job in pair)
    ]
    expected = jobs.run(testbed.engine(1), mixed).outputs
    yield "jobs", {"in all": most, "with outputs of their own": len(set(map(tuple, expected)))}
    for slots in scale.jobs:
        found = jobs.run(testbed.engine(slots, drafts=True), mixed[::-1]).outputs[::-1]
        same = sum(first == second for first, second in zip(found, expected, strict=True))
        yield f"the same at {slots} slots, with drafts, in reverse", same
        if same < most:
            yield "fault", f"{most - same} jobs have other tokens at {slots} slots"
