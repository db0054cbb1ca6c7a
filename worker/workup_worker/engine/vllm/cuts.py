"""Finds the values that a schema cut short, from the few log-probabilities that a server gives for each position."""

from typing import Any

import numpy as np

from workup.schemas.grammar import Grammar
from workup_worker.engine.decode.constraint import GrammarConstraint
from workup_worker.engine.decode.cuts import Cut, CutDetector
from workup_worker.engine.decode.sampler import Penalties
from workup_worker.engine.decode.scanner import JsonScanner
from workup_worker.engine.sequence import Sequence
from workup_worker.engine.vllm.parameters import GREEDY
from workup_worker.engine.vllm.scores import Scores, SendRequest

# How many of the likeliest tokens are requested at each position. They nearly always include the one that is needed.
TOP_LOGPROBS = 8
# vLLM accepts at most this many tokens in `allowed_token_ids` or `logit_bias`.
_MAX_LISTED_TOKENS = 1_024


class _Undecided(Exception):
    pass


def are_possible(rules: Grammar, value: Any) -> bool:
    """Only a length limit cuts a string or a list, but any rule may cut a number."""
    return rules.unlimited is not None or _holds_number(value)


def _holds_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and not isinstance(value, bool)


class CutFinder:
    """Replays a finished output through the cut detector that a local engine runs during generation."""

    def __init__(self, sequence: Sequence, rules: Grammar, send: SendRequest) -> None:
        generation, self._vocabulary = sequence.generation, sequence.sampler.vocabulary
        self._send = send
        self._tokens = sequence.tokens[: sequence.prompt_tokens]
        self._constraint = GrammarConstraint(self._vocabulary, rules)
        self._scanner = JsonScanner(generation.json_schema is not None)
        self._cuts = CutDetector(self._vocabulary, self._constraint, self._scanner, rules.unlimited)
        # The repetition penalty is left out, because it scales logits, which cannot be recovered from
        # log-probabilities.
        self._penalties = Penalties(generation.model_copy(update={"repetition_penalty": 1}), self._vocabulary.size, [])

    def find(self, written: list[Scores], value: Any) -> list[Cut] | None:
        """Returns None if the server cannot say what the model would have written."""
        try:
            for self._here in written:
                token = self._here.token
                self._cuts.observe_with(self._best, token)
                if token not in self._vocabulary.eos:
                    self._tokens.append(token)
                    self._penalties.accept(token)
                    self._constraint.accept(token)
                    self._scanner.feed(self._vocabulary.pieces[token])
        except _Undecided:
            return None
        return self._cuts.found_in(value)

    def _best(self, among: np.ndarray | None) -> int:
        size = self._vocabulary.size
        known = {token: logprob for token, logprob in self._here.likeliest.items() if token < size}
        # No other token scores higher than the last of the likeliest.
        scores = np.full(size, np.nextafter(min(self._here.likeliest.values()), -np.inf))
        scores[list(known)] = list(known.values())
        scores = self._penalties.apply(scores)
        best = int((scores if among is None else np.where(among, scores, -np.inf)).argmax())
        if best in known:
            return best
        if among is not None and self._constraint.allowed()[:size][among].all():
            # The grammar allows every candidate, so nothing was cut, whichever of them is best.
            return self._here.token
        return self._ask_for_best(among)

    def _ask_for_best(self, among: np.ndarray | None) -> int:
        body = {**GREEDY, "prompt": list(self._tokens)}
        if among is not None:
            body["allowed_token_ids"] = np.flatnonzero(among).tolist()
        if (bias := self._penalties.bias) is not None:
            body["logit_bias"] = {str(token): float(bias[token]) for token in np.flatnonzero(bias)}
        if max(len(body.get(name, ())) for name in ("allowed_token_ids", "logit_bias")) > _MAX_LISTED_TOKENS:
            raise _Undecided
        if (best := self._send(body).token_ids[0]) >= self._vocabulary.size:
            raise _Undecided
        return best
