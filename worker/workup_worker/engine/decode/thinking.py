"""Tracks the reasoning that a model writes before its answer. No grammar applies to it, and a budget limits it."""

from enum import Enum, auto

from workup.errors import JobError
from workup.types.reasoning import REASONING_TAGS, REASONING_UNSUPPORTED
from workup_worker.engine.decode.text import TextStream
from workup_worker.engine.decode.vocabulary import Vocabulary


class ThinkingPhase(Enum):
    # The model may start thinking, or answer.
    BEFORE = auto()
    INSIDE = auto()
    # The model may write the line break that it was trained to put here, or answer.
    AFTER = auto()
    ANSWER = auto()


class ThinkingBlock:
    def __init__(self, vocabulary: Vocabulary, prompt: list[int], budget: int) -> None:
        if vocabulary.thought_marks is None:
            raise JobError("invalid_request", REASONING_UNSUPPORTED)
        self._vocabulary, self._budget = vocabulary, budget
        self.open_token, self.close_token = vocabulary.thought_marks
        # A chat template may open the block itself, or write an empty block to turn thinking off.
        ending = b"".join(map(vocabulary.spelling, prompt[-4:])).rstrip().decode(errors="replace")
        begun, ended = map(ending.endswith, REASONING_TAGS)
        self.phase = ThinkingPhase.INSIDE if begun else ThinkingPhase.ANSWER if ended else ThinkingPhase.BEFORE
        self.text = TextStream([], strip=True)
        # The number of tokens between the opening and closing tags, and the number including the tags.
        self._written = self.tokens = 0
        self.cut = False

    @property
    def extra_allowed_tokens(self) -> list[int]:
        """The tokens that may come next although the answer's grammar does not have them."""
        if self.phase is ThinkingPhase.BEFORE:
            return [self.open_token]
        return self._vocabulary.line_breaks if self.phase is ThinkingPhase.AFTER else []

    def is_over_budget(self, ahead: int = 0) -> bool:
        """Whether the token that comes `ahead` positions after the next one must close the block."""
        return self._written + ahead >= self._budget

    def accept(self, token: int) -> bool:
        """Returns whether the token belongs to this block. If not, it and all later tokens belong to the answer."""
        if self.phase is ThinkingPhase.INSIDE and token == self.close_token:
            self.phase, self.cut = ThinkingPhase.AFTER, self.is_over_budget()
            self.text.finish()
        elif self.phase is ThinkingPhase.INSIDE:
            self._written += 1
            self.text.feed(self._vocabulary.pieces[token])
        elif token in self.extra_allowed_tokens:
            self.phase = ThinkingPhase.INSIDE if self.phase is ThinkingPhase.BEFORE else ThinkingPhase.ANSWER
        else:
            self.phase = ThinkingPhase.ANSWER
            return False
        self.tokens += 1
        return True
