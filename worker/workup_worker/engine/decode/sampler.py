"""Chooses a job's next token from a row of logits. Its randomness is a function of the seed and the position.

This is the reference implementation, and it runs on the host. A back end that samples on its device reads the same
state through `sampling_batch.py`.
"""

import copy
import hashlib
import math
from typing import NamedTuple

import numpy as np

from workup.errors import JobError
from workup.schemas.grammar import Grammar
from workup.schemas.grounding_constraints import GroundingConstraints
from workup.schemas.quotes import Checkpoint
from workup.types import Generation
from workup_worker.engine.decode.constraint import GrammarConstraint
from workup_worker.engine.decode.thinking import ThinkingBlock, ThinkingPhase
from workup_worker.engine.decode.tool_calls import ToolCallTracker
from workup_worker.engine.decode.vocabulary import Vocabulary

# The sampler's version is part of the fingerprint. Raise it with any change that could sample another token from the
# same logits.
VERSION = 3
_MIN_TEMPERATURE_AND_TOP_P = 1e-5


class SampledToken(NamedTuple):
    token: int
    # The logits that the token was sampled from. They are present at least when the job reports log-probabilities, or
    # when the mask excluded the best token.
    logits: np.ndarray | None = None


def not_finite_error() -> JobError:
    return JobError("generation_failed", "The model's scores are not finite numbers. Check its weights and adapter.")


class Penalties:
    """What a job's earlier tokens, and its `logit_bias`, do to the scores."""

    def __init__(self, generation: Generation, size: int, prompt: list[int]) -> None:
        self._frequency, self._presence = generation.frequency_penalty, generation.presence_penalty
        self._written: set[int] = set()
        self.repetition = np.float32(generation.repetition_penalty or 1)
        # For each token, whether the repetition penalty applies, and what is then added. None if there is no such rule.
        self.seen: np.ndarray | None = None
        self.bias: np.ndarray | None = None
        if self.repetition != 1:
            self.seen = np.zeros(size, bool)
            self.seen[[token for token in prompt if token < size]] = True
        if generation.logit_bias or self._frequency or self._presence:
            self.bias = np.zeros(size, np.float32)
            for key, bias in generation.logit_bias.items():
                if not (key.isascii() and key.isdigit() and len(key) < 10 and int(key) < size):
                    raise JobError("invalid_request", f"logit_bias takes token ids from 0 to {size - 1}.")
                self.bias[int(key)] = bias

    def accept(self, token: int) -> None:
        if self.seen is not None:
            self.seen[token] = True
        if self.bias is not None:
            self.bias[token] -= self._frequency + (token not in self._written) * self._presence
            self._written.add(token)

    def after(self, token: int) -> "Penalties":
        """Returns a copy of the penalties as they would be after the token."""
        later = copy.copy(self)
        later.seen, later.bias, later._written = copy.copy(self.seen), copy.copy(self.bias), set(self._written)
        later.accept(token)
        return later

    def apply(self, scores: np.ndarray) -> np.ndarray:
        if self.seen is not None:
            scores, seen = scores.copy(), scores[self.seen]
            scores[self.seen] = np.where(seen < 0, seen * self.repetition, seen / self.repetition)
        return scores if self.bias is None else scores + self.bias


class Sampler:
    """`choose` has no side effects, and `accept` advances the state.

    `generation` must have its `top_k` and `repetition_penalty` filled in.
    """

    def __init__(
        self,
        generation: Generation,
        vocabulary: Vocabulary,
        prompt: list[int],
        grammar: Grammar | None,
        grounds: GroundingConstraints | None = None,
    ) -> None:
        self.generation = generation
        self.vocabulary = vocabulary
        self.constraint = GrammarConstraint(vocabulary, grammar, grounds) if grammar else None
        budget, tools = generation.reasoning_tokens, generation.hold_calls and generation.tools
        self.thinking = None if budget is None else ThinkingBlock(vocabulary, prompt, budget)
        self.tool_calls = ToolCallTracker(vocabulary, tools) if tools and not grammar else None
        self.penalties = Penalties(generation, vocabulary.size, prompt)
        self.temperature, self.top_p = (
            max(generation.temperature, _MIN_TEMPERATURE_AND_TOP_P),
            max(generation.top_p, _MIN_TEMPERATURE_AND_TOP_P),
        )
        self.top_k = min(generation.top_k or vocabulary.size, vocabulary.size)
        # EOS is suppressed before this position.
        self.eos_from = generation.min_new_tokens if generation.format == "json" and not grammar else 0
        self.position = 0

    def index_sources(self, checkpoint: Checkpoint) -> None:
        """Indexes the texts that the job may quote.

        Call it before the job starts, so that no step waits for the index.
        """
        if self.constraint and self.constraint.grounding:
            self.constraint.grounding.prepare(checkpoint)

    def uniform(self, position: int) -> float:
        """Returns a number in (0, 1], so that a token with a weight of 0 is never drawn."""
        digest = hashlib.sha256(f"{self.generation.seed} {position}".encode()).digest()
        return ((int.from_bytes(digest[:8]) >> 11) + 1) / 2**53

    @property
    def is_thinking(self) -> bool:
        return self.thinking is not None and self.thinking.phase is ThinkingPhase.INSIDE

    @property
    def active_constraint(self) -> GrammarConstraint | None:
        """The constraint on the next token: none during thinking, else a tool call's or the job's grammar."""
        return None if self.is_thinking else self.tool_calls.constraint if self.tool_calls else self.constraint

    @property
    def extra_allowed_tokens(self) -> list[int]:
        return self.thinking.extra_allowed_tokens if self.thinking else []

    def forced_token(self, ahead: int = 0) -> int | None:
        """Returns the token that must come `ahead` positions after the next one, if there is no choice."""
        return (
            self.thinking.close_token
            if self.thinking and self.is_thinking and self.thinking.is_over_budget(ahead)
            else None
        )

    def suppresses_eos(self, ahead: int = 0) -> bool:
        return self.is_thinking or self.position + ahead < self.eos_from

    def choose(self, logits: np.ndarray) -> SampledToken:
        if (forced := self.forced_token()) is not None:
            return SampledToken(forced, logits)
        scores = self.penalties.apply(logits[: self.vocabulary.size])
        if self.suppresses_eos():
            scores = scores.copy()
            scores[self.vocabulary.eos] = -np.inf
        if constraint := self.active_constraint:
            # The best token is nearly always allowed.
            if not self.generation.do_sample:
                best = _finite_argmax(scores)
                if self.vocabulary.pieces[best] and constraint.allows(best):
                    return SampledToken(best, logits)
            beside, free = self.extra_allowed_tokens, scores
            scores = np.where(constraint.allowed()[: len(scores)], scores, np.float32(-np.inf))
            scores[beside] = free[beside]
        best = _finite_argmax(scores)
        return SampledToken(self._draw(scores, scores[best]) if self.generation.do_sample else best, logits)

    def accept(self, token: int) -> None:
        """Accepts a token of the answer."""
        self.position += 1
        self.penalties.accept(token)
        if (constraint := self.active_constraint) and token not in self.vocabulary.eos:
            constraint.accept(token)
        if self.tool_calls:
            self.tool_calls.accept(token)

    def accept_if_thinking(self, token: int) -> bool:
        """Returns False if the token belongs to the answer, in which case `accept` must still be called."""
        if not (self.thinking and self.thinking.accept(token)):
            return False
        self.position += 1
        self.eos_from += 1
        self.penalties.accept(token)
        return True

    def _draw(self, scores: np.ndarray, highest: float) -> int:
        tokens = top_k_tokens(scores, self.top_k)
        if self.top_p < 1:
            tokens = sorted_by_score(scores, tokens)
        totals = np.exp((scores[tokens].astype(np.float64) - highest) / self.temperature).cumsum()
        if self.top_p < 1:
            totals = totals[: totals.searchsorted(self.top_p * totals[-1]) + 1]
        return int(tokens[totals.searchsorted(self.uniform(self.position) * totals[-1])])


def _finite_argmax(scores: np.ndarray) -> int:
    best = int(scores.argmax())  # argmax returns a NaN's index if there is one.
    if not math.isfinite(scores[best]):
        raise not_finite_error()
    return best


def top_k_tokens(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the best `count` tokens and any that tie with the last, as transformers does, in order of id."""
    lowest = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    return np.flatnonzero((scores >= lowest) & (scores > -np.inf))


def sorted_by_score(scores: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return tokens[np.argsort(-scores[tokens], kind="stable")]
