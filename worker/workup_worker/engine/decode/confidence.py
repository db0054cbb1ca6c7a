"""The model's confidence in each value: the probability of that value's text, among what the grammar allowed."""

from collections import defaultdict
from typing import Any

import numpy as np

from workup.schemas.traversal import JsonPath, has_path, json_pointer
from workup_worker.engine.decode.cursor import JsonCursor
from workup_worker.engine.decode.vocabulary import Vocabulary

# Tokens that are less likely than this are not checked for whether they would have written the same text.
_MIN_PROBABILITY = 1e-4


class ConfidenceTracker:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._cursor = vocabulary, JsonCursor()
        self._probabilities = defaultdict[JsonPath, float](lambda: 1.0)
        self._values: dict[JsonPath, None] = {}
        # The last byte was a digit of a number, which only the next token ends.
        self._in_number = False

    def observe(self, logits: np.ndarray, allowed: np.ndarray, picked: int) -> None:
        """Tokens that differ only in spacing, or in what follows the value, count as one."""
        tokens = np.flatnonzero(allowed[: self._vocabulary.size])
        scores = logits[tokens].astype(np.float64)
        probabilities = np.exp(scores - scores.max())
        probabilities /= probabilities.sum()
        written, cursor = self._value_bytes(picked)
        likely = (probabilities >= _MIN_PROBABILITY) | (tokens == picked)
        alternatives = [self._value_bytes(token)[0] for token in tokens[likely].tolist()] if written else []
        for path, text in written.items():
            self._probabilities[path] *= float(
                probabilities[likely][[each.get(path, b"") == text for each in alternatives]].sum()
            )
        self._cursor = cursor
        self._values |= dict.fromkeys(path for path, text in written.items() if text)
        self._in_number = cursor.string is None and self._vocabulary.pieces[picked][-1:].isdigit()

    def by_pointer(self, value: Any) -> dict[str, float]:
        return {
            json_pointer(*path): round(self._probabilities[path], 4) for path in self._values if has_path(value, path)
        }

    def _value_bytes(self, token: int) -> tuple[dict[JsonPath, bytes], JsonCursor]:
        """Returns the bytes that the token adds to each value, and the cursor after it."""
        cursor = self._cursor
        # Writing a space, or ending a number, is also a choice about the value.
        decides = self._in_number or (self._vocabulary.pieces[token].isspace() and not cursor.at_key)
        written = {cursor.path: b""} if decides else {}
        for byte in self._vocabulary.pieces[token]:
            if cursor.is_value(byte):
                written[cursor.path] = written.get(cursor.path, b"") + bytes([byte])
            cursor = cursor.after(byte)
        return written, cursor
