"""Holds one job to its grammar."""

import numpy as np
from llguidance import LLMatcher

from workup.errors import JobError
from workup.schemas.grammar import PARSER_LIMITS
from workup_worker.engine.decode.vocabulary import Vocabulary

# By default llguidance also dictates how forced text is cut into tokens, which pushes a model off its course.
_OWN_BOUNDARIES = '%llguidance {"no_forcing": true}\n'


def make_matcher(vocabulary: Vocabulary, grammar: str) -> LLMatcher:
    matcher = LLMatcher(vocabulary.guidance, grammar, log_level=0, limits=PARSER_LIMITS)
    if matcher.is_error():
        raise JobError("invalid_schema", "The schema is too complex for this model's vocabulary. Simplify it.")
    return matcher


class Constraint:
    def __init__(self, vocabulary: Vocabulary, grammar: str) -> None:
        self._vocabulary, self._grammar = vocabulary, _OWN_BOUNDARIES + grammar
        self.matcher = make_matcher(vocabulary, self._grammar)
        self._tokens: list[int] = []
        # Whether masks have been made for the tokens of a draft, and whether they still may be.
        self.looked_ahead, self.may_look_ahead = False, True

    def allowed(self) -> np.ndarray:
        """A byte for each token, which is 0 if the grammar forbids it."""
        allowed = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8)
        return self.allowed() if self.recover() else allowed

    def accept(self, token: int) -> None:
        if not self.matcher.consume_token(token) and self.recover():
            self.accept(token)
        else:
            self._tokens.append(token)

    def recover(self) -> bool:
        """Whether the matcher had failed, and was made again. Raises JobError if the job's own tokens are the cause.

        A rejected draft uses up some of llguidance's limits, and must not be the reason that a job fails.
        """
        if not self.matcher.is_error():
            return False
        if not self.looked_ahead:
            raise JobError(
                "invalid_schema",
                "The schema is too complex to follow, or allows no way on. Simplify its patterns, lengths and anyOf.",
            )
        self.matcher = make_matcher(self._vocabulary, self._grammar)
        self.looked_ahead = self.may_look_ahead = False
        for token in self._tokens:
            self.matcher.compute_bitmask()
            self.matcher.consume_token(token)
        return True
