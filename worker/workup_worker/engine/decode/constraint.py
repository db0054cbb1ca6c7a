"""Constrains one job's tokens to its grammar."""

import numpy as np
from llguidance import LLMatcher

from workup.errors import JobError
from workup.schemas.grammar import PARSER_LIMITS, Grammar
from workup.schemas.grounding_constraints import GroundingConstraints
from workup_worker.engine.decode.grounding import GroundingFilter
from workup_worker.engine.decode.vocabulary import Vocabulary

# By default llguidance also dictates how forced text is split into tokens, which can give the model a split that it
# would not have chosen and so change what it writes next.
NO_FORCING = '%llguidance {"no_forcing": true}\n'


def make_matcher(vocabulary: Vocabulary, rules: str) -> LLMatcher:
    return LLMatcher(vocabulary.grammar_tokenizer, rules, log_level=0, limits=PARSER_LIMITS)


class GrammarConstraint:
    def __init__(self, vocabulary: Vocabulary, grammar: Grammar, grounds: GroundingConstraints | None = None) -> None:
        self.grounding = GroundingFilter(vocabulary, grounds) if grounds else None
        self._vocabulary, self._grammar = vocabulary, grammar
        self.matcher = make_matcher(vocabulary, NO_FORCING + grammar.rules)
        self.tokens: list[int] = []
        # Whether masks have been computed for draft tokens, and whether that is still allowed.
        self.looked_ahead, self.may_look_ahead = False, True
        self.recover()

    def allowed(self) -> np.ndarray:
        """Returns a byte for each token, which is 0 if the grammar forbids it."""
        allowed = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8)
        if self.recover():
            return self.allowed()
        return self.grounding.narrow(self.grounding.state, allowed) if self.grounding else allowed

    def allows(self, token: int) -> bool:
        """Checking one token is far cheaper than computing a mask."""
        if not self.matcher.validate_tokens([token]):
            return False
        return self.grounding is None or self.grounding.after(self.grounding.state, token) is not None

    def accept(self, token: int) -> None:
        if not self.matcher.consume_token(token) and self.recover():
            self.accept(token)
            return
        self.tokens.append(token)
        if self.grounding:
            self.grounding.accept(token)

    def recover(self) -> bool:
        """Rebuilds the matcher if it has failed, and returns whether it did. Raises JobError if no grammar is left.

        A rejected draft uses up some of llguidance's limits but must not change the output, so the same grammar is
        tried again without drafts. If the job's own tokens are the cause, the simpler grammar takes over.
        """
        if not self.matcher.is_error():
            return False
        if not self.looked_ahead:
            if self._grammar.fallback is None:
                raise JobError("invalid_schema", "The grammar is too complex to follow. Use fewer or shorter choices.")
            self._grammar = Grammar(self._grammar.fallback)
        self.matcher = make_matcher(self._vocabulary, NO_FORCING + self._grammar.rules)
        self.looked_ahead = self.may_look_ahead = False
        for token in self.tokens:
            self.matcher.compute_bitmask()
            self.matcher.consume_token(token)
        return True
