"""Drafts for speculative decoding: guesses at the next tokens, which one step verifies. They never change a token.

Guesses come from the grammar, from JSON's punctuation, and from what followed the same n-gram in the prompt or the
output. Each kind of guess has a moving average of its acceptance rate, and a draft ends where it becomes too unlikely.
"""

from collections.abc import Iterator

from llguidance import LLMatcher

from workup_worker.engine.decode.scanner import JsonScanner
from workup_worker.engine.decode.vocabulary import Vocabulary

MAX_DRAFT_TOKENS = 16
_NGRAM_SIZES = (3, 2, 1)
_LONGEST_MATCH = 6
_RATE_WINDOW = 32

# The kind of a guess: a name, or the number of tokens that a look-up matched.
GuessKind = str | int
_INITIAL_RATES: dict[GuessKind, float] = {
    "forced": 0.9,
    "punctuation": 0.8,
    1: 0.2,
    2: 0.4,
    3: 0.55,
    4: 0.65,
    5: 0.7,
    6: 0.8,
}


class AcceptanceRates(dict[GuessKind, float]):
    """The recent acceptance rate of each kind of guess. The jobs of a stage share one instance, which holds no text."""

    def __init__(self) -> None:
        super().__init__(_INITIAL_RATES)

    def record(self, kind: GuessKind, right: bool) -> None:
        self[kind] += (right - self[kind]) / _RATE_WINDOW


class Drafter:
    def __init__(self, vocabulary: Vocabulary, prompt: list[int], rates: AcceptanceRates) -> None:
        self._vocabulary = vocabulary
        self._rates = rates
        self._matcher: LLMatcher | None = None
        self._scanner: JsonScanner | None = None
        self._tokens: list[int] = []
        self._normalized: list[int] = []
        # Maps each n-gram to the position after its last occurrence.
        self._index: dict[tuple[int, ...], int] = {}
        self._guesses: list[tuple[int, GuessKind]] = []
        for token in prompt:
            self._append(token)
        # How many tokens the matcher has consumed. It catches up only when a draft is asked for.
        self._matcher_position = len(prompt)

    def begin_answer(self, matcher: LLMatcher | None, scanner: JsonScanner | None) -> None:
        """`matcher` must be separate from the job's own, so that drafting cannot disturb that one."""
        self._matcher, self._scanner, self._matcher_position = matcher, scanner, len(self._tokens)

    def accept(self, token: int) -> None:
        if self._guesses:
            guess, kind = self._guesses.pop(0)
            self._rates.record(kind, guess == token)
            if guess != token:
                self._guesses.clear()
        self._append(token)

    def propose(self, most: int, min_probability: float) -> list[tuple[int, float]]:
        """Returns up to `most` tokens, each with the probability that the draft is right as far as that token."""
        if self._matcher is not None and not self._matcher.consume_tokens(self._tokens[self._matcher_position :]):
            self._matcher = None
        self._matcher_position = len(self._tokens)
        draft: list[tuple[int, float]] = []
        probability = 1.0
        self._guesses = []
        for token, kind in self._guess():
            # A guess that is not proposed is still scored, so that a kind whose rate has fallen can recover.
            self._guesses.append((token, kind))
            probability *= self._rates[kind]
            if len(draft) >= min(most, MAX_DRAFT_TOKENS) or probability < min_probability or not self._allows(token):
                break
            draft.append((token, probability))
        if self._matcher is not None and draft:
            self._matcher.rollback(len(draft))
        return draft

    def _append(self, token: int) -> None:
        end = len(self._tokens)
        for length in _NGRAM_SIZES:
            if length <= end:
                self._index[tuple(self._normalized[end - length :])] = end
        self._tokens.append(token)
        self._normalized.append(self._vocabulary.normalized_ids[token])

    def _allows(self, token: int) -> bool:
        if token >= self._vocabulary.size or not self._vocabulary.pieces[token]:
            return False
        return self._matcher is None or self._matcher.try_consume_tokens([token]) == 1

    def _guess(self) -> Iterator[tuple[int, GuessKind]]:
        """Each guess assumes that those before it were right, and that the matcher has consumed them."""
        recent = self._normalized[-_LONGEST_MATCH:]
        scanner = self._scanner.fork() if self._scanner else None
        at = matched = 0
        while True:
            if run := self._structural_tokens(scanner):
                at = 0
            else:
                if not 0 < at < len(self._tokens):
                    at, matched = self._look_up(recent)
                if not at:
                    return
                run = [(self._tokens[at], min(matched, _LONGEST_MATCH))]
                at, matched = at + 1, matched + 1
            for token, kind in run:
                yield token, kind
                recent.append(self._vocabulary.normalized_ids[token])
                if scanner:
                    scanner.feed(self._vocabulary.pieces[token])
                    if scanner.done:
                        return

    def _look_up(self, recent: list[int]) -> tuple[int, int]:
        """Returns the position after the best earlier match, and how many tokens match there."""
        for length in _NGRAM_SIZES:
            if length <= len(recent) and (at := self._index.get(tuple(recent[-length:]))):
                while length < min(at, len(recent)) and self._normalized[at - length - 1] == recent[-length - 1]:
                    length += 1
                return at, length
        return 0, 0

    def _structural_tokens(self, scanner: JsonScanner | None) -> list[tuple[int, GuessKind]]:
        """Returns the tokens of the text that the grammar forces, and of the punctuation up to the next value."""
        if (matcher := self._matcher) is None:
            return []
        tokenize = self._vocabulary.grammar_tokenizer.tokenize_bytes
        forced = matcher.compute_ff_bytes()
        text = forced
        if scanner is not None and (forced or not scanner.in_string):
            scanner, more, consumed = scanner.fork(), forced, 0
            while True:
                scanner.feed(more)
                consumed += matcher.try_consume_tokens(tokenize(more))
                more = b"" if len(text) > 200 else matcher.compute_ff_bytes() or self._punctuation(matcher, scanner)
                if not more:
                    break
                text += more
            matcher.rollback(consumed)
            if text == forced and scanner.in_string is False and not scanner.done:
                # The closing quote of a value usually shares its token with what follows, which is not known.
                text = text.removesuffix(b'"')
        run: list[tuple[int, GuessKind]] = []
        length = 0
        for token in tokenize(text) if text else ():
            length += len(self._vocabulary.pieces[token])
            run.append((token, "forced" if length < len(forced) else "punctuation"))
        return run

    def _punctuation(self, matcher: LLMatcher, scanner: JsonScanner) -> bytes:
        """Returns the first punctuation that the grammar allows here, after the output's usual whitespace."""
        if scanner.in_string or scanner.done:
            return b""
        if scanner.last_symbol == ord('"') and scanner.in_key:
            marks = b":"
        elif scanner.last_symbol in b"\0{[,:":
            marks = b'"{[' if scanner.last_symbol else b"{"
        else:
            return b""
        gap = scanner.likely_whitespace()
        gap = gap[len(scanner.whitespace) :] if gap.startswith(scanner.whitespace) else b""
        for mark in marks:
            tokens = self._vocabulary.grammar_tokenizer.tokenize_bytes(text := gap + bytes([mark]))
            if tokens and matcher.validate_tokens(tokens) == len(tokens):
                return text
        return b""
