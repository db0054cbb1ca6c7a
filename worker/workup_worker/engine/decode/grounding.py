"""Holds marked strings to quotes and lists. It narrows what the JSON grammar allows, to which they are any string.

A token is allowed only if its string can still end as a value, so the model never has to stop in mid-word.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from workup.errors import JobError
from workup.schemas.grounds import Grounds
from workup.schemas.parts import Path
from workup.schemas.phrases import Phrases
from workup_worker.engine.decode.cursor import COMMA, Cursor
from workup_worker.engine.decode.vocabulary import Vocabulary


class State(NamedTuple):
    cursor: Cursor = Cursor()
    # The values so far in each array that takes no repeats, with the array's path.
    taken: frozenset[tuple[Path, bytes]] = frozenset()


class _Tokens:
    """The vocabulary as a trie, and the tokens that can begin or end a string."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # Tokens by what they hold before any quotation mark: those with none, and those with one.
        self.whole, self.quoted = defaultdict[bytes, list[int]](list), defaultdict[bytes, list[int]](list)
        pieces = vocabulary.pieces[: vocabulary.size]
        for token, piece in enumerate(pieces):
            head, quote, _ = piece.partition(b'"')
            if piece:
                (self.quoted if quote else self.whole)[head].append(token)
        self.begun = {head[:size] for head in (*self.whole, *self.quoted) for size in range(len(head) + 1)}
        self.leading_on = np.flatnonzero([b'"' in piece or b"," in piece for piece in pieces])
        self.leading_out = np.flatnonzero([b'"' in piece[:-1] for piece in pieces])


_tokens_of = cache(_Tokens)


class Grounding:
    def __init__(self, vocabulary: Vocabulary, grounds: Grounds) -> None:
        self._pieces, self._tokens, self._grounds = vocabulary.pieces, _tokens_of(vocabulary), grounds
        self._places: dict[Path, tuple[Phrases | None, bool]] = {}
        self._first_tokens: dict[Phrases, tuple[list[int], list[int]]] = {}
        self.state = State()

    def after(self, state: State, token: int) -> State | None:
        """None if the token is not allowed."""
        cursor, taken = state
        for byte in self._pieces[token]:
            if cursor.in_value and cursor.closes(byte):
                phrases, unique = self._at(cursor.path)
                value = cursor.path[:-1], cursor.string or b""
                if phrases and (value in taken or not phrases.has(value[1])):
                    return None
                taken |= {value} if unique else set()
            cursor = cursor.after(byte)
            # An array must not go on when none of its values is left.
            if byte == COMMA and cursor.string is None and not cursor.at_key and not self._can_end(cursor, taken):
                return None
        return State(cursor, taken) if not cursor.in_value or self._can_end(cursor, taken) else None

    def accept(self, token: int) -> None:
        self.state = self.after(self.state, token) or self.state

    def narrow(self, state: State, allowed: np.ndarray) -> np.ndarray:
        """From what the grammar allows, as a byte for each token. Raises JobError if nothing is left."""
        cursor = state.cursor
        if cursor.in_value and (phrases := self._at(cursor.path)[0]):
            begun = cursor.string or b""
            sure, doubtful = self._going_on(phrases, begun)
            if taken := [value for path, value in state.taken if path == cursor.path[:-1] and value.startswith(begun)]:
                repeating = (value[len(begun) : end] for value in taken for end in range(len(begun), len(value) + 1))
                doubtful = [*doubtful, *(token for head in repeating for token in self._tokens.whole.get(head, ()))]
            narrowed = np.zeros_like(allowed)
            narrowed[sure] = allowed[sure]
        else:
            tokens = self._tokens.leading_on if cursor.string is None else self._tokens.leading_out
            narrowed, doubtful = allowed.copy(), tokens[allowed[tokens] != 0].tolist()
        for token in doubtful:
            narrowed[token] = allowed[token] if allowed[token] and self.after(state, token) else 0
        if not narrowed.any():
            message = "A string with x-quote or x-list has no value left to take. Let it be null, or widen its limits."
            raise JobError("schema_violation", message)
        return narrowed

    def is_cut(self, token: int) -> bool:
        """Whether only its length keeps the open quote from going on with that token."""
        cursor = self.state.cursor
        if not (cursor.in_value and (phrases := self._at(cursor.path)[0])):
            return False
        begun, more = cursor.string or b"", self._pieces[token].partition(b'"')[0]
        return bool(more) and not any(phrases.values(begun + more)) and phrases.is_too_long(begun, more)

    def _at(self, path: Path) -> tuple[Phrases | None, bool]:
        if path not in self._places:
            mark, unique = self._grounds.marks.at(path)
            self._places[path] = self._grounds.phrases[mark] if mark else None, unique
        return self._places[path]

    def _can_end(self, cursor: Cursor, taken: frozenset[tuple[Path, bytes]]) -> bool:
        phrases, array = self._at(cursor.path)[0], cursor.path[:-1]
        return not phrases or any((array, value) not in taken for value in phrases.values(cursor.string or b""))

    def _going_on(self, phrases: Phrases, begun: bytes) -> tuple[list[int], list[int]]:
        """The tokens that go on with some value, and those that do so up to a quotation mark."""
        if not begun and phrases in self._first_tokens:
            return self._first_tokens[phrases]
        heads = list(self._heads(phrases, begun))
        sure, doubtful = (
            [token for head in heads for token in tokens.get(head, ())]
            for tokens in (self._tokens.whole, self._tokens.quoted)
        )
        if not begun:
            self._first_tokens[phrases] = sure, doubtful
        return sure, doubtful

    def _heads(self, phrases: Phrases, begun: bytes) -> Iterator[bytes]:
        pending = [b""]
        while pending:
            yield (head := pending.pop())
            pending += [
                more for byte in phrases.next_bytes(begun + head) if (more := head + byte) in self._tokens.begun
            ]
