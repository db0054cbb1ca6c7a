"""Checks, on the worker's own device, that the fast runner is correct and batch-invariant."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch

from workup.types import Generation
from workup_worker.engine.backends.interface import MAX_STEP_TOKENS, PAGE_TOKENS, pages_for
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampler import Sampler
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.types import Chunk

# Rounding to bfloat16 gives about 0.01. A misplaced weight or a wrong angle gives about 1.
TOLERANCE = 0.08
# The reference's own rounding stays far below this share of the logits.
_MIN_ADAPTER_EFFECT = 0.001
# The logits after this many last tokens of the probe are compared.
COMPARED_TOKENS = 8
# A batch has room for this many, so that one slot is checked as several would be.
MIN_BATCH_SEQUENCES = 16
# A GPU can afford a probe that fills its largest tiles and runs over several pages.
_GPU_PROBE_TOKENS = 330
# The probe is run a second time, split at these distances from its end, to give steps of many sizes.
_SPLITS_FROM_END = (150, 50, 20, 5, 1, 0)


@dataclass(frozen=True)
class SelfCheckResult:
    # The root mean square of the logits' error, divided by their standard deviation, for the worst adapter.
    error: float
    invariant: bool
    samples_alike: bool = True
    applies_adapters: bool = True

    @property
    def fault(self) -> str | None:
        if not self.error <= TOLERANCE:
            return f"its logits differ from the plain model's by {self.error:.1%} of their spread"
        if not self.applies_adapters:
            return "an adapter does not change its logits as it changes the plain model's"
        if not self.invariant:
            return "its logits change with the batch on this device"
        return None if self.samples_alike else "it samples other tokens than the host does"


def probe_tokens(vocabulary: int, count: int) -> list[int]:
    return [(300 + 37 * index * index) % min(vocabulary, 4001) for index in range(count)]


def self_check_tokens(vocabulary: int, device: torch.device) -> list[int]:
    return probe_tokens(vocabulary, _GPU_PROBE_TOKENS if device.type == "cuda" else COMPARED_TOKENS)


def min_cache_tokens(device: torch.device) -> int:
    return max(len(self_check_tokens(1, device)), PAGE_TOKENS + 2)


def _centred(logits: torch.Tensor) -> torch.Tensor:
    """A shift of a whole row changes no probability, so it does not count."""
    return (logits := logits.cpu()) - logits.mean(-1, keepdim=True)


def logit_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    found, expected = _centred(found), _centred(expected)
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def _applies_adapter(found: torch.Tensor, found_base: torch.Tensor, expected: torch.Tensor, base: torch.Tensor) -> bool:
    """An adapter may move the logits by far less than TOLERANCE, so its own effect is compared with the reference's.

    The effect is measured along the reference's direction, in which rounding errors mostly cancel. One that is smaller
    than the rounding must at least change some byte.
    """
    effect, rounding = _centred(expected - base), _centred(found_base.cpu() - base).norm()
    if effect.norm() <= _MIN_ADAPTER_EFFECT * _centred(base).norm():
        return True
    along = (_centred(found - found_base) * effect).sum() / effect.norm()
    is_near = (along - effect.norm()).abs() <= 0.25 * effect.norm() + 0.75 * rounding
    return bool(is_near) and not same_bytes(found, found_base)


def compare_logits(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> SelfCheckResult:
    """Compares logits with the reference model's. Each sequence has the bare base first, and then each adapter."""
    pairs = list(zip(found, expected, strict=True))
    error = float(torch.tensor([logit_error(*pair) for pair in pairs]).max())
    applies = all(_applies_adapter(ours, found[0], theirs, expected[0]) for ours, theirs in pairs[1:])
    return SelfCheckResult(error, invariant=True, applies_adapters=applies)


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first.contiguous().view(torch.int32), second.contiguous().view(torch.int32))


def run_self_check(
    runner: FastRunner, stages: list[str | None], tokens: list[int], expected: torch.Tensor
) -> SelfCheckResult:
    """`expected` [stages, COMPARED_TOKENS, vocabulary] are the reference's logits for `tokens`, the bare base first."""
    count, found, invariant = len(tokens), list[torch.Tensor](), True
    cuts = [0, *(count - back for back in _SPLITS_FROM_END if back < count)]
    most = min(runner.pages.count // pages_for(count), MAX_STEP_TOKENS // count, MIN_BATCH_SEQUENCES)
    for first in range(0, len(stages), most):
        group = stages[first : first + most]
        whole = _run(runner, group, tokens, [0, count])
        found += whole.unbind()
        # The first group's jobs share their short steps. Of the others, one runs alone.
        again = group[-1:] if first else group
        invariant &= same_bytes(_run(runner, again, tokens, cuts), whole[-len(again) :])
    invariant &= _same_across_pages(runner, stages[-1])
    verdict = replace(compare_logits(found, expected.unbind()), invariant=invariant)
    return replace(verdict, samples_alike=verdict.error <= TOLERANCE and _samples_alike(runner, whole[-1]))


def _same_across_pages(runner: FastRunner, stage: str | None) -> bool:
    """Runs a step that is longer than a page and a tile of rows, and then its last tokens again in short steps."""
    tokens = probe_tokens(runner.spec.vocabulary, PAGE_TOKENS + 2)
    # With a prompt of one token, the rest may be written again.
    runner.open(0, stage, tokens[:1])
    runner.grow(0, 0, len(tokens))
    whole = runner.forward([Chunk(0, 0, tokens, 4)])
    again = [
        runner.forward([Chunk(0, at, tokens[at : at + n], n)]) for at, n in ((PAGE_TOKENS - 2, 3), (PAGE_TOKENS + 1, 1))
    ]
    runner.close(0)
    runner.pages.clear()
    return same_bytes(torch.cat(again), whole)


def _run(runner: FastRunner, stages: list[str | None], tokens: list[int], cuts: list[int]) -> torch.Tensor:
    """Returns logits [stages, COMPARED_TOKENS, vocabulary], with each stage's sequence split into chunks at `cuts`."""
    sequences, logits = range(len(stages)), []
    for sequence, stage in enumerate(stages):
        runner.open(sequence, stage, tokens)
        runner.grow(sequence, 0, len(tokens))
    for start, end in itertools.pairwise(cuts):
        wanted = max(0, end - max(start, len(tokens) - COMPARED_TOKENS))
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
