"""Constrains strings with x-quote or x-list, which the JSON grammar alone treats as any string.

A token is allowed only if its string can still end as a value, so the model never has to stop in mid-word.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from workup.errors import JobError
from workup.schemas.grounding_constraints import GroundingConstraints
from workup.schemas.phrases import AllowedValues
from workup.schemas.quotes import Checkpoint
from workup.schemas.traversal import JsonPath
from workup_worker.engine.decode.cursor import COMMA, JsonCursor
from workup_worker.engine.decode.vocabulary import Vocabulary


class GroundingState(NamedTuple):
    cursor: JsonCursor = JsonCursor()
    # The values written so far in each array that has `uniqueItems`, with the array's path.
    taken: frozenset[tuple[JsonPath, bytes]] = frozenset()


class _TokenIndex:
    """The vocabulary as a trie, and the tokens that can begin or end a string."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # Tokens by their bytes before the first quotation mark: those without a quotation mark, and those with one.
        self.unquoted, self.quoted = defaultdict[bytes, list[int]](list), defaultdict[bytes, list[int]](list)
        pieces = vocabulary.pieces[: vocabulary.size]
        for token, piece in enumerate(pieces):
            head, quote, _ = piece.partition(b'"')
            if piece:
                (self.quoted if quote else self.unquoted)[head].append(token)
        self.prefixes = {head[:size] for head in (*self.unquoted, *self.quoted) for size in range(len(head) + 1)}
        self.with_quote_or_comma = np.flatnonzero([b'"' in piece or b"," in piece for piece in pieces])
        self.continuing_past_quote = np.flatnonzero([b'"' in piece[:-1] for piece in pieces])


_token_index_of = cache(_TokenIndex)


class GroundingFilter:
    def __init__(self, vocabulary: Vocabulary, grounds: GroundingConstraints) -> None:
        self._pieces, self._tokens, self._grounds = vocabulary.pieces, _token_index_of(vocabulary), grounds
        self._values_by_path: dict[JsonPath, tuple[AllowedValues | None, bool]] = {}
        self._first_tokens: dict[AllowedValues, tuple[list[int], list[int]]] = {}
        self.state = GroundingState()

    def prepare(self, checkpoint: Checkpoint) -> None:
        """Builds the quote indexes in advance, so that the first step inside a quote does not wait for them."""
        for index in self._grounds.indexes(checkpoint).values():
            index.branches(b"", self._tokens.prefixes, checkpoint)

    def after(self, state: GroundingState, token: int) -> GroundingState | None:
        """Returns the state after the token, or None if the token is not allowed."""
        cursor, taken = state
        for byte in self._pieces[token]:
            if cursor.in_value and cursor.closes(byte):
                values, unique = self._values_at(cursor.path)
                value = cursor.path[:-1], cursor.string or b""
                if values and (value in taken or not values.count(value[1])):
                    return None
                taken |= {value} if unique else set()
            cursor = cursor.after(byte)
            # An array must not go on when none of its values is left.
            if byte == COMMA and cursor.string is None and not cursor.at_key and not self._can_end(cursor, taken):
                return None
        return GroundingState(cursor, taken) if not cursor.in_value or self._can_end(cursor, taken) else None

    def accept(self, token: int) -> None:
        self.state = self.after(self.state, token) or self.state

    def narrow(self, state: GroundingState, allowed: np.ndarray) -> np.ndarray:
        """Narrows the grammar's mask, which has a byte for each token. Raises JobError if no token is left."""
        cursor = state.cursor
        if cursor.in_value and (values := self._values_at(cursor.path)[0]):
            begun = cursor.string or b""
            valid, unchecked = self._continuing_tokens(values, begun)
            if taken := [value for path, value in state.taken if path == cursor.path[:-1] and value.startswith(begun)]:
                repeating = (value[len(begun) : end] for value in taken for end in range(len(begun), len(value) + 1))
                unchecked = [
                    *unchecked,
                    *(token for head in repeating for token in self._tokens.unquoted.get(head, ())),
                ]
            narrowed = np.zeros_like(allowed)
            narrowed[valid] = allowed[valid]
        else:
            tokens = self._tokens.with_quote_or_comma if cursor.string is None else self._tokens.continuing_past_quote
            narrowed, unchecked = allowed.copy(), tokens[allowed[tokens] != 0].tolist()
        for token in unchecked:
            narrowed[token] = allowed[token] if allowed[token] and self.after(state, token) else 0
        if not narrowed.any():
            if (values := self._values_at(cursor.path)[0]) and values.is_too_long(cursor.string or b""):
                message = (
                    "Every quote that an x-quote string could still use is longer than its limit. Raise maxLength."
                )
                raise JobError("value_cut", message)
            message = "A string with x-quote or x-list has no value left to use. Allow null, or widen its limits."
            raise JobError("schema_violation", message)
        return narrowed

    def cut_path(self, token: int) -> JsonPath | None:
        """Returns the path of the quote that the token would begin or continue, if only a length limit forbids that."""
        cursor = self.state.cursor
        for byte in self._pieces[token]:
            if cursor.in_value and cursor.closes(byte):
                break
            cursor = cursor.after(byte)
        if not (cursor.in_value and (values := self._values_at(cursor.path)[0])):
            return None
        # If no quote fits, it does not matter how the model would have begun.
        begun = (cursor.string or b"") if values.count_beginning(b"") else b""
        return cursor.path if not values.count_beginning(begun) and values.is_too_long(begun) else None

    def _values_at(self, path: JsonPath) -> tuple[AllowedValues | None, bool]:
        if path not in self._values_by_path:
            mark, unique = self._grounds.marks.at(path)
            self._values_by_path[path] = self._grounds.values(mark) if mark else None, unique
        return self._values_by_path[path]

    def _can_end(self, cursor: JsonCursor, taken: frozenset[tuple[JsonPath, bytes]]) -> bool:
        if not (values := self._values_at(cursor.path)[0]):
            return True
        array, begun = cursor.path[:-1], cursor.string or b""
        used = sum(values.count(value) for path, value in taken if path == array and value.startswith(begun))
        return values.count_beginning(begun) > used

    def _continuing_tokens(self, values: AllowedValues, begun: bytes) -> tuple[list[int], list[int]]:
        """Returns the tokens that continue some value, and those that do so up to a quotation mark."""
        if not begun and values in self._first_tokens:
            return self._first_tokens[values]
        heads = list(values.continuations(begun, self._tokens.prefixes))
        valid, unchecked = (
            [token for head in heads for token in tokens.get(head, ())]
            for tokens in (self._tokens.unquoted, self._tokens.quoted)
        )
        if not begun:
            self._first_tokens[values] = valid, unchecked
        return valid, unchecked
