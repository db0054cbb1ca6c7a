"""Penalties, grammar masks and sampling for a whole step, on the device. It must match `decode/sampler.py`.

Nothing is sorted: the top-k and top-p thresholds are found by bisecting the scores. Probabilities are integer weights,
so their sums do not depend on the order of adding.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
import triton
import triton.language as tl

from workup_worker.engine.decode import sampling_batch
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.decode.sampling_batch import SamplingBatch

from .sums import NO_FP_FUSION

_SEEN, _BIAS, _REPETITION, _TOP_K, _TEMPERATURE, _TOP_P, _UNIFORM = map(tl.constexpr, sampling_batch.COLUMNS)
_RULES = tl.constexpr(len(sampling_batch.COLUMNS))
# The weight of the best token. A vocabulary of two million such tokens would still fit in 63 bits.
_BEST_WEIGHT = tl.constexpr(2.0**40)
_INFINITY, _LN_2 = tl.constexpr(math.inf), tl.constexpr(math.log(2))
_BLOCK = 2048


@triton.jit
def _bit(words: tl.tensor, token: tl.tensor, live: tl.tensor) -> tl.tensor:
    return (tl.load(words + token // 32, live, 0) >> (token % 32)) & 1 != 0


@triton.jit
def _integer_weight(score: tl.tensor, counted: tl.tensor, best: tl.tensor, sharpness: tl.tensor) -> tl.tensor:
    """With a sharpness of 0, every counted token weighs the same."""
    return tl.where(counted, tl.exp2(tl.where(counted, score - best, 0.0) * sharpness) * _BEST_WEIGHT, 0.0).to(tl.int64)


@triton.jit
def _scan_scores(
    scores: tl.tensor, padded: tl.tensor, level: tl.tensor, best: tl.tensor, sharpness: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Returns the weight of the scores from `level` up, the least of those scores, and the greatest of the rest."""
    weight = tl.zeros((BLOCK,), tl.int64)
    above, below = tl.full((BLOCK,), _INFINITY, tl.float32), tl.full((BLOCK,), -_INFINITY, tl.float32)
    for start in range(0, padded, BLOCK):
        score = tl.load(scores + start + tl.arange(0, BLOCK))
        weight += _integer_weight(score, score >= level, best, sharpness)
        above = tl.minimum(above, tl.where(score >= level, score, _INFINITY))
        below = tl.maximum(below, tl.where(score >= level, -_INFINITY, score))
    return tl.sum(weight), tl.min(above), tl.max(below)


@triton.jit
def _bisect_threshold(
    scores: tl.tensor,
    padded: tl.tensor,
    low: tl.tensor,
    best: tl.tensor,
    sharpness: tl.tensor,
    wanted: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Returns the highest score at which the weight reaches `wanted`, or else `low`, and the weight above it."""
    high, over = best, tl.zeros((), tl.int64)
    while low < high:
        middle = 0.5 * low + 0.5 * high
        middle = tl.where((middle > low) & (middle < high), middle, high)
        weight, above, below = _scan_scores(scores, padded, middle, best, sharpness, BLOCK)
        low = tl.where(weight >= wanted, above, low)
        high, over = tl.where(weight >= wanted, high, below), tl.where(weight >= wanted, over, weight)
    return low, over


@triton.jit
def _fraction_of(fraction: tl.tensor, weight: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.ceil(fraction * weight.to(tl.float64)).to(tl.int64), weight)


@triton.jit
def _draw(
    scores: tl.tensor, padded: tl.tensor, rule: tl.tensor, low: tl.tensor, best: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    top_k, top_p, uniform = tl.load(rule + _TOP_K), tl.load(rule + _TOP_P), tl.load(rule + _UNIFORM)
    sharpness = (1 / (tl.load(rule + _TEMPERATURE) * _LN_2)).to(tl.float32)
    low, _ = _bisect_threshold(scores, padded, low, best, 0.0, (top_k * _BEST_WEIGHT).to(tl.int64), BLOCK)
    total, _, _ = _scan_scores(scores, padded, low, best, sharpness, BLOCK)
    high, wanted = best, _fraction_of(uniform, total)
    if top_p < 1:
        # Of the tokens that tie at the threshold, only as many are kept as are needed to reach it.
        wanted = _fraction_of(top_p, total)
        low, over = _bisect_threshold(scores, padded, low, best, sharpness, wanted, BLOCK)
        each = _integer_weight(low, low <= best, best, sharpness)
        wanted = _fraction_of(uniform, over + (wanted - over + each - 1) // each * each)
        low, over = _bisect_threshold(scores, padded, low, best, sharpness, wanted, BLOCK)
        high, wanted = low, wanted - over
    # The first token, among those from `low` to `high`, at which the running weight reaches what is wanted.
    token = tl.zeros((), tl.int32)
    for start in range(0, padded, BLOCK):
        if wanted > 0:
            score = tl.load(scores + start + tl.arange(0, BLOCK))
            weight = _integer_weight(score, (score >= low) & (score <= high), best, sharpness)
            token += tl.sum((tl.cumsum(weight, 0) < wanted).to(tl.int32))
            wanted -= tl.sum(weight)
    return token


@triton.jit(do_not_specialize=["size", "words"])
def _sample(
    logits: tl.tensor,
    masks: tl.tensor,
    rules: tl.tensor,
    penalties: tl.tensor,
    scratch: tl.tensor,
    tokens: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    padded: tl.tensor,
    words: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    rule, scores = rules + row * _RULES, scratch + row * padded
    seen, bias = tl.load(rule + _SEEN).to(tl.int32), tl.load(rule + _BIAS).to(tl.int32)
    repetition = tl.load(rule + _REPETITION).to(tl.float32)
    tops, lows = tl.full((BLOCK,), -_INFINITY, tl.float32), tl.full((BLOCK,), _INFINITY, tl.float32)
    firsts, unmasked = tl.zeros((BLOCK,), tl.int32), tl.full((BLOCK,), -_INFINITY, tl.float32)
    for start in range(0, padded, BLOCK):
        token = start + tl.arange(0, BLOCK)
        live = token < size
        score = tl.load(logits + row * stride + token, live, 0.0)
        if seen >= 0:
            lowered = tl.where(score < 0, score * repetition, tl.div_rn(score, repetition))
            score = tl.where(_bit(penalties + seen, token, live), lowered, score)
        if bias >= 0:
            score += tl.load(penalties + bias + token, live, 0).to(tl.float32, bitcast=True)
        unmasked = tl.where(live & (score > unmasked), score, unmasked)
        score = tl.where(_bit(masks + row * words, token, live), score, -_INFINITY)
        score = tl.where(score == score, score, _INFINITY)
        tl.store(scores + token, score)
        firsts, tops = tl.where(score > tops, token, firsts), tl.maximum(tops, score)
        lows = tl.minimum(lows, tl.where(score > -_INFINITY, score, _INFINITY))
    tl.debug_barrier()
    best = tl.max(tops)
    picked = tl.min(tl.where(tops == best, firsts, size))
    if tl.abs(best) == _INFINITY:
        picked = tl.full((), -1, tl.int32)
    elif tl.load(rule + _TOP_K) > 0:
        picked = _draw(scores, padded, rule, tl.min(lows), best, BLOCK)
    tl.store(tokens + 2 * row, picked)
    tl.store(tokens + 2 * row + 1, (tl.max(unmasked) > best).to(tl.int32))


def sample_into(logits: torch.Tensor, batch: SamplingBatch, scratch: torch.Tensor, tokens: torch.Tensor) -> None:
    """Writes `tokens` [rows, 2]: each row's token or -1, and whether its mask excluded a better token.

    `scratch` is float32 [rows, `padded(batch.size)`].
    """
    arrays = batch.masks, batch.rules, batch.penalties
    tensors = (torch.from_numpy(each).to(logits.device, non_blocking=True) for each in arrays)
    sizes = logits.stride(0), batch.size, scratch.shape[1], batch.masks.shape[1]
    _sample[(len(logits),)](logits, *tensors, scratch, tokens, *sizes, _BLOCK, num_warps=16, **NO_FP_FUSION)


def padded(size: int) -> int:
    return size + -size % _BLOCK


def sample(logits: torch.Tensor, batch: SamplingBatch) -> list[Iterable[SampledToken]]:
    found = logits.new_empty(len(logits), 2, dtype=torch.int32)
    sample_into(logits, batch, logits.new_empty(len(logits), padded(batch.size)), found)
    # In most steps, this is the one copy to the host.
    tokens, masked = found.cpu().T.tolist()
    batch.report_masked_best(masked)
    return batch.picks(tokens, logits[batch.reported].cpu().numpy() if batch.reported else np.empty(0))
