"""Tracks the reasoning that a model writes before its answer. No grammar applies to it, and a budget limits it."""

from enum import Enum, auto

from workup.errors import JobError
from workup.types.reasoning import THOUGHT_MARKS, UNABLE
from workup_worker.engine.decode.text import TextStream
from workup_worker.engine.decode.vocabulary import Vocabulary


class Phase(Enum):
    # The model may start thinking, or answer.
    BEFORE = auto()
    INSIDE = auto()
    # The model may write the line break that it was trained to put here, or answer.
    AFTER = auto()
    ANSWER = auto()


class Thought:
    def __init__(self, vocabulary: Vocabulary, prompt: list[int], budget: int) -> None:
        if vocabulary.thought_marks is None:
            raise JobError("invalid_request", UNABLE)
        self._vocabulary, self._budget = vocabulary, budget
        self.opens, self.closes = vocabulary.thought_marks
        # A chat template may open the block itself, or write an empty block to turn thinking off.
        ending = b"".join(map(vocabulary.spelling, prompt[-4:])).rstrip().decode(errors="replace")
        begun, ended = map(ending.endswith, THOUGHT_MARKS)
        self.phase = Phase.INSIDE if begun else Phase.ANSWER if ended else Phase.BEFORE
        self.text = TextStream([], strip=True)
        # The number of tokens between the opening and closing tags, and the number including the tags.
        self._written = self.tokens = 0
        self.cut = False

    @property
    def beside_grammar(self) -> list[int]:
        """The tokens that may come next although the answer's grammar does not have them."""
        if self.phase is Phase.BEFORE:
            return [self.opens]
        return self._vocabulary.line_breaks if self.phase is Phase.AFTER else []

    def is_spent(self, ahead: int = 0) -> bool:
        """Whether the token that comes `ahead` positions after the next one must close the block."""
        return self._written + ahead >= self._budget

    def takes(self, token: int) -> bool:
        """Returns whether the token belongs to this block. If not, it and all later tokens belong to the answer."""
        if self.phase is Phase.INSIDE and token == self.closes:
            self.phase, self.cut = Phase.AFTER, self.is_spent()
            self.text.finish()
        elif self.phase is Phase.INSIDE:
            self._written += 1
            self.text.feed(self._vocabulary.pieces[token])
        elif token in self.beside_grammar:
            self.phase = Phase.INSIDE if self.phase is Phase.BEFORE else Phase.ANSWER
        else:
            self.phase = Phase.ANSWER
            return False
        self.tokens += 1
        return True
