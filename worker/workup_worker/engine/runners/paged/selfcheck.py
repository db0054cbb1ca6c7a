"""Proves at each start, on the worker's own device, that the fast runner is right and invariant."""

import itertools
from dataclasses import dataclass

import torch

from workup_worker.engine.backends.interface import PAGE
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.types import Chunk

# Rounding to bfloat16 gives about 0.01. A misplaced weight or a wrong angle gives about 1.
TOLERANCE = 0.08
_PROBE_TOKENS = 8


@dataclass(frozen=True)
class Verdict:
    # Root mean square of the logits' error, over their standard deviation: the worst of any adapter.
    error: float
    invariant: bool

    @property
    def fault(self) -> str | None:
        if not self.error <= TOLERANCE:
            return f"its logits differ from the plain model's by {self.error:.1%} of their spread"
        return None if self.invariant else "its logits change with the batch on this device"


def probe_tokens(vocabulary: int, count: int = _PROBE_TOKENS) -> list[int]:
    return [(300 + 37 * index * index) % min(vocabulary, 4001) for index in range(count)]


def logit_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """A shift of a whole row changes no probability, so it does not count."""
    found, expected = (each - each.mean(-1, keepdim=True) for each in (found.cpu(), expected.cpu()))
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first.contiguous().view(torch.int32), second.contiguous().view(torch.int32))


def check(runner: FastRunner, stages: list[str | None], expected: torch.Tensor) -> Verdict:
    """`expected` [stages, tokens, vocabulary] are the plain model's logits for `probe_tokens`."""
    tokens = probe_tokens(runner.shape.vocabulary)
    count, errors, invariant = len(tokens), list[float](), True
    for first in range(0, len(stages), runner.pages.count):
        group = stages[first : first + runner.pages.count]
        together = _run(runner, group, tokens, [0, count]).view(len(group), count, -1)
        errors += map(logit_error, together, expected[first:])
        invariant &= same_bytes(_run(runner, group[-1:], tokens, [0, count - 5, count - 1, count]), together[-1])
    invariant &= _same_across_pages(runner, stages[-1])
    return Verdict(float(torch.tensor(errors).max()), invariant)


def _same_across_pages(runner: FastRunner, stage: str | None) -> bool:
    """A step of more than a page and a tile of rows, and then its last tokens again in short steps."""
    tokens = probe_tokens(runner.shape.vocabulary, PAGE + 2)
    # With a prompt of one token, the rest may be written again.
    runner.open(0, stage, tokens[:1], len(tokens))
    whole = runner.forward([Chunk(0, 0, tokens, 4)])
    again = [runner.forward([Chunk(0, at, tokens[at : at + n], n)]) for at, n in ((PAGE - 2, 3), (PAGE + 1, 1))]
    runner.close(0)
    runner.pages.clear()
    return same_bytes(torch.cat(again), whole)


def _run(runner: FastRunner, stages: list[str | None], tokens: list[int], cuts: list[int]) -> torch.Tensor:
    """Logits after every token, when a sequence for each stage is fed from cut to cut."""
    for sequence, stage in enumerate(stages):
        runner.open(sequence, stage, tokens, len(tokens))
    logits = []
    for start, end in itertools.pairwise(cuts):
        rows = end - start
        logits.append(runner.forward([Chunk(each, start, tokens[start:end], rows) for each in range(len(stages))]))
    for sequence in range(len(stages)):
        runner.close(sequence)
    runner.pages.clear()
    return torch.cat(logits)
