"""Chooses a job's next token from a row of logits. Its randomness is a function of the seed and the position."""

import hashlib
import math

import numpy as np
from llguidance import LLMatcher

from workup.errors import JobError
from workup.generation import Generation, Logprob, TokenLogprob
from workup_worker.engine.decode.vocabulary import Vocabulary

_FLOOR = 1e-5


class Sampler:
    """`generation` has its `top_k` and `repetition_penalty` filled in. `choose` changes nothing; `accept` does."""

    def __init__(
        self, generation: Generation, vocabulary: Vocabulary, prompt: list[int], matcher: LLMatcher | None
    ) -> None:
        self._generation = generation
        self._vocabulary = vocabulary
        self._matcher = matcher
        self._eos_window = generation.min_new_tokens if generation.format == "json" and matcher is None else 0
        self._position = 0
        self._written: set[int] = set()
        self._repetition = np.float32(generation.repetition_penalty or 1)
        self._seen = np.unique([token for token in prompt if token < vocabulary.size]).astype(np.intp)
        self._bias = None
        if generation.logit_bias or generation.frequency_penalty or generation.presence_penalty:
            self._bias = np.zeros(vocabulary.size, np.float32)
            for key, bias in generation.logit_bias.items():
                if not (key.isascii() and key.isdigit() and len(key) < 10 and int(key) < vocabulary.size):
                    raise JobError("invalid_request", f"logit_bias takes token ids from 0 to {vocabulary.size - 1}.")
                self._bias[int(key)] = bias

    def choose(self, logits: np.ndarray) -> int:
        scores = self._adjusted(logits[: self._vocabulary.size])
        if self._matcher is not None:
            # The best token is nearly always allowed, and asking about one is far cheaper than a mask.
            if not self._generation.do_sample:
                best = _best(scores)
                if self._vocabulary.pieces[best] and self._matcher.validate_tokens([best]):
                    return best
            allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(scores)]
            self._check_matcher()
            scores = np.where(allowed, scores, np.float32(-np.inf))
        best = _best(scores)
        return self._draw(scores, scores[best]) if self._generation.do_sample else best

    def accept(self, token: int) -> None:
        self._position += 1
        first = token not in self._written
        self._written.add(token)
        if self._bias is not None:
            self._bias[token] -= self._generation.frequency_penalty + first * self._generation.presence_penalty
        if first and self._repetition != 1:
            self._seen = np.append(self._seen, token)
        if self._matcher is not None and token not in self._vocabulary.eos:
            self._matcher.consume_token(token)
            self._check_matcher()

    def describe(self, logits: np.ndarray, token: int) -> TokenLogprob:
        """The model's own probabilities, before any penalty, grammar or temperature."""
        shifted = logits[: self._vocabulary.size].astype(np.float64)
        shifted -= shifted.max()
        logprobs = np.maximum(shifted - np.log(np.exp(shifted).sum()), -9999)

        def entry(each: int) -> Logprob:
            piece = self._vocabulary.pieces[each]
            text = (piece or self._vocabulary.guidance.decode_bytes([each])).decode(errors="backslashreplace")
            return Logprob(token=text, bytes=list(piece), logprob=float(logprobs[each]))

        count = self._generation.logprobs or 0
        likeliest = _ranked(logprobs, _top(logprobs, count))[:count] if count else np.empty(0)
        return TokenLogprob(**dict(entry(token)), top_logprobs=[entry(int(each)) for each in likeliest])

    def _adjusted(self, scores: np.ndarray) -> np.ndarray:
        barred = self._position < self._eos_window
        if self._repetition == 1 and self._bias is None and not barred:
            return scores
        scores = scores.copy()
        if self._repetition != 1:
            seen = scores[self._seen]
            scores[self._seen] = np.where(seen < 0, seen * self._repetition, seen / self._repetition)
        if self._bias is not None:
            scores += self._bias
        if barred:
            scores[self._vocabulary.eos] = -np.inf
        return scores

    def _draw(self, scores: np.ndarray, highest: float) -> int:
        generation = self._generation
        tokens = _top(scores, generation.top_k or len(scores))
        if generation.top_p < 1:
            tokens = _ranked(scores, tokens)
        weights = np.exp((scores[tokens].astype(np.float64) - highest) / max(generation.temperature, _FLOOR))
        totals = weights.cumsum()
        if generation.top_p < 1:
            totals = totals[: totals.searchsorted(max(generation.top_p, _FLOOR) * totals[-1]) + 1]
        digest = hashlib.sha256(f"{generation.seed} {self._position}".encode()).digest()
        uniform = ((int.from_bytes(digest[:8]) >> 11) + 1) / 2**53  # in (0, 1], so a weight of 0 is never drawn
        return int(tokens[totals.searchsorted(uniform * totals[-1])])

    def _check_matcher(self) -> None:
        if self._matcher is not None and self._matcher.is_error():
            raise JobError(
                "invalid_schema",
                "The schema is too complex to follow, or allows no way on. Simplify its patterns, lengths and anyOf.",
            )


def _best(scores: np.ndarray) -> int:
    best = int(scores.argmax())  # It finds a NaN, if there is one.
    if not math.isfinite(scores[best]):
        raise JobError("generation_failed", "The model's scores are not finite numbers. Check its weights and adapter.")
    return best


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    """The best `count` tokens and those that tie with the last, as in transformers, in order of id."""
    lowest = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    return np.flatnonzero((scores >= lowest) & (scores > -np.inf))


def _ranked(scores: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return tokens[np.argsort(-scores[tokens], kind="stable")]
