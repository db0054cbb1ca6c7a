"""Whole jobs through the real scheduler, sampler and grammar, with no prefix caching."""

import json
import time
from dataclasses import dataclass

from workup.types import Generation
from workup_worker.engine import Engine

from .testbed import STAGES, Results, Testbed

# No job gets to the end of this, so each writes until its limit.
_FINDING = {
    "type": "object",
    "properties": {"finding": {"type": "string", "maxLength": 80}, "severity": {"enum": ["mild", "severe"]}},
    "required": ["finding", "severity"],
    "additionalProperties": False,
}
_SCHEMA = {"type": "object", "properties": {"all": {"type": "array", "items": _FINDING, "minItems": 50}}}
KINDS = {
    "greedy text": {},
    "sampled JSON": {
        **{"format": "json", "json_schema": json.dumps(_SCHEMA | {"required": ["all"]})},
        **{"do_sample": True, "temperature": 0.8, "top_p": 0.95},
    },
}


@dataclass(frozen=True)
class RunResult:
    outputs: list[list[int]]
    prompt_tokens: int
    seconds: float
    # Over the steps in which every job was writing.
    tokens_a_second: float | None
    # The tokens for each job and step. It is above 1 when drafts were accepted, which on random weights says nothing
    # about a real model.
    tokens_a_step: float | None


def make(testbed: Testbed, count: int, kind: str, prompt: int, output: int) -> list[Generation]:
    """Makes jobs that use the four adapters in turn."""
    options = {"max_new_tokens": output, **KINDS[kind]}
    return [
        Generation(stage=STAGES[seed % len(STAGES)], raw_prompt=testbed.prompt(seed, prompt), seed=seed, **options)
        for seed in range(count)
    ]


def run(engine: Engine, jobs: list[Generation]) -> RunResult:
    sequences, steady = [engine.prepare(job) for job in jobs], []
    for sequence in sequences:
        engine.add(sequence)
    began, written = time.perf_counter(), 0
    while engine.busy:
        before, at = [each.generated_tokens for each in sequences], time.perf_counter()
        for update in engine.step():
            if update.error and update.error.code != "incomplete_json":
                raise update.error
        if all(each.generated_tokens > count > 0 for each, count in zip(sequences, before, strict=True)):
            steady.append(time.perf_counter() - at)
            written += sum(each.generated_tokens for each in sequences) - sum(before)
    return RunResult(
        [each.tokens[each.prompt_tokens :] for each in sequences],
        sum(each.prompt_tokens for each in sequences),
        time.perf_counter() - began,
        written / sum(steady) if steady else None,
        written / len(jobs) / len(steady) if steady else None,
    )


def decode(testbed: Testbed) -> Results:
    """As a worker runs by default, and then without each technique where it applies."""
    for kind in KINDS:
        run(testbed.engine(1), make(testbed, 1, kind, testbed.scale.prompt, 2))
        for count in testbed.scale.jobs:
            variants = {"": (True, True), ", no drafts": (False, True)}
            if count == max(testbed.scale.jobs):
                variants[", no drafts, host work in series"] = False, False
            for name, (drafts, overlaps) in variants.items():
                engine = testbed.engine(count, drafts, overlaps)
                result = run(engine, make(testbed, count, kind, testbed.scale.prompt, testbed.scale.output))
                if name == ", no drafts":
                    testbed.rates[kind, count] = result.tokens_a_second or 0
                yield f"{count} jobs, {kind}{name}", _figures(result)


def _figures(result: RunResult) -> dict[str, float]:
    return {
        "tokens_a_second": round(result.tokens_a_second or 0, 1),
        "tokens_a_step": round(result.tokens_a_step or 0, 2),
        "seconds_with_prompts": round(result.seconds, 2),
        "tokens": sum(map(len, result.outputs)),
    }


def prefill(testbed: Testbed) -> Results:
    jobs = make(testbed, len(STAGES), "greedy text", testbed.scale.long_prompt, 1)
    run(testbed.engine(1), jobs[:1])
    result = run(testbed.engine(1), jobs)
    rate = testbed.rates["prefill", 1] = result.prompt_tokens / result.seconds
    yield "one prompt at a time", {"tokens_a_second": round(rate, 1), "tokens": result.prompt_tokens}
