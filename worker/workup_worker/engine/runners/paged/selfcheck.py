"""Proves at each start, on the worker's own device, that the fast runner is right and invariant."""

import itertools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from workup.types import Generation
from workup_worker.engine.backends.interface import PAGE, ROWS, pages_for
from workup_worker.engine.decode.sampler import Sampler, sample_on_host
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.types import Chunk

# Rounding to bfloat16 gives about 0.01. A misplaced weight or a wrong angle gives about 1.
TOLERANCE = 0.08
# The logits after this many last tokens of the probe are compared.
COMPARED = 8
# A batch has room for this many, so that one slot is checked as several would be.
LEAST_SEQUENCES = 16
# A GPU can afford a probe that fills its largest tiles and runs over several pages.
_GPU_PROBE = 330
# The probe is fed a second time, cut this far from its end, in steps of many sizes.
_CUTS = (150, 50, 20, 5, 1, 0)


@dataclass(frozen=True)
class SelfCheck:
    # Root mean square of the logits' error, over their standard deviation: the worst of any adapter.
    error: float
    invariant: bool
    samples_alike: bool = True

    @property
    def fault(self) -> str | None:
        if not self.error <= TOLERANCE:
            return f"its logits differ from the plain model's by {self.error:.1%} of their spread"
        if not self.invariant:
            return "its logits change with the batch on this device"
        return None if self.samples_alike else "it samples other tokens than the host does"


def probe_tokens(vocabulary: int, count: int) -> list[int]:
    return [(300 + 37 * index * index) % min(vocabulary, 4001) for index in range(count)]


def probe(vocabulary: int, device: torch.device) -> list[int]:
    return probe_tokens(vocabulary, _GPU_PROBE if device.type == "cuda" else COMPARED)


def least_cache_tokens(device: torch.device) -> int:
    return max(len(probe(1, device)), PAGE + 2)


def logit_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """A shift of a whole row changes no probability, so it does not count."""
    found, expected = (each - each.mean(-1, keepdim=True) for each in (found.cpu(), expected.cpu()))
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first.contiguous().view(torch.int32), second.contiguous().view(torch.int32))


def check(runner: FastRunner, stages: list[str | None], tokens: list[int], expected: torch.Tensor) -> SelfCheck:
    """`expected` [stages, COMPARED, vocabulary] are the plain model's logits for the `probe`."""
    count, errors, invariant = len(tokens), list[float](), True
    cuts = [0, *(count - back for back in _CUTS if back < count)]
    most = min(runner.pages.count // pages_for(count), ROWS // count, LEAST_SEQUENCES)
    for first in range(0, len(stages), most):
        group = stages[first : first + most]
        whole = _run(runner, group, tokens, [0, count])
        errors += map(logit_error, whole, expected[first:])
        # The first group's jobs share their short steps. Of the others, one runs alone.
        again = group[-1:] if first else group
        invariant &= same_bytes(_run(runner, again, tokens, cuts), whole[-len(again) :])
    invariant &= _same_across_pages(runner, stages[-1])
    error = float(torch.tensor(errors).max())
    return SelfCheck(error, invariant, error <= TOLERANCE and _samples_alike(runner, whole[-1]))


def _same_across_pages(runner: FastRunner, stage: str | None) -> bool:
    """A step of more than a page and a tile of rows, and then its last tokens again in short steps."""
    tokens = probe_tokens(runner.spec.vocabulary, PAGE + 2)
    # With a prompt of one token, the rest may be written again.
    runner.open(0, stage, tokens[:1])
    runner.grow(0, 0, len(tokens))
    whole = runner.forward([Chunk(0, 0, tokens, 4)])
    again = [runner.forward([Chunk(0, at, tokens[at : at + n], n)]) for at, n in ((PAGE - 2, 3), (PAGE + 1, 1))]
    runner.close(0)
    runner.pages.clear()
    return same_bytes(torch.cat(again), whole)


def _run(runner: FastRunner, stages: list[str | None], tokens: list[int], cuts: list[int]) -> torch.Tensor:
    """Logits [stages, COMPARED, vocabulary], when a sequence for each stage is fed from cut to cut."""
    sequences, logits = range(len(stages)), []
    for sequence, stage in enumerate(stages):
        runner.open(sequence, stage, tokens)
        runner.grow(sequence, 0, len(tokens))
    for start, end in itertools.pairwise(cuts):
        wanted = max(0, end - max(start, len(tokens) - COMPARED))
        rows = runner.forward([Chunk(each, start, tokens[start:end], wanted) for each in sequences])
        logits.append(rows.unflatten(0, (len(stages), wanted)))
    for sequence in sequences:
        runner.close(sequence)
    runner.pages.clear()
    return torch.cat(logits, 1)


def _samples_alike(runner: FastRunner, logits: torch.Tensor) -> bool:
    size, best = logits.shape[1], int(logits[0].argmax())
    vocabulary: Any = SimpleNamespace(size=size, eos=[best], pieces=[b""] * size)
    ways: list[dict[str, Any]] = [
        {"format": "json", "min_new_tokens": 1},
        {"do_sample": True, "temperature": 1.5, "top_k": 50},
        {"do_sample": True, "temperature": 0.8, "top_k": 200, "top_p": 0.9},
        {"repetition_penalty": 2, "logit_bias": {"1": 2}},
    ]
    samplers = [Sampler(Generation(raw_prompt="", **way), vocabulary, list(range(0, size, 2)), None) for way in ways]
    chunks, rows = [Chunk(index, 0, [0], 1, each) for index, each in enumerate(samplers)], logits[: len(ways)]
    both = runner.backend.sample(rows, chunks), sample_on_host(rows.numpy(force=True), chunks)
    found, expected = ([pick.token for picks in each for pick in picks] for each in both)
    return found == expected
