"""Detects cut values: those that a schema's limit ended while the model would have continued.

Only the positions where the grammar forbids the model's best token are examined. A second matcher, without length
limits, then gives what the model would have written. The first byte of that which the real grammar forbids identifies
the value that was cut.
"""

import json
import re
from collections.abc import Callable
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from workup.schemas.traversal import JsonPath, has_path, json_pointer
from workup_worker.engine.decode.constraint import NO_FORCING, GrammarConstraint, make_matcher
from workup_worker.engine.decode.scanner import JsonScanner
from workup_worker.engine.decode.vocabulary import Vocabulary

_STRUCTURE = re.compile(rb'"(?:\\.|[^"\\])*+"?|[][{},:]')
_IN_NUMBER = b"0123456789."


class Cut(NamedTuple):
    pointer: str
    is_list: bool


class CutDetector:
    def __init__(
        self, vocabulary: Vocabulary, constraint: GrammarConstraint, scanner: JsonScanner, unlimited: str | None
    ) -> None:
        self._vocabulary, self._constraint, self._scanner = vocabulary, constraint, scanner
        self._unlimited = make_matcher(vocabulary, NO_FORCING + unlimited) if unlimited else None
        # The second matcher catches up only when it is needed.
        self._followed = 0
        self._found: dict[JsonPath, None] = {}
        # The lists whose first item was a quote that was too long.
        self._lists_with_cut_first_item: dict[JsonPath, None] = {}

    def observe(self, scores: np.ndarray, picked: int) -> None:
        """Call this before the constraint and the scanner accept the sampled token."""
        self.observe_with(
            lambda among: int((scores if among is None else np.where(among, scores, -np.inf)).argmax()), picked
        )

    def observe_with(self, best_of: Callable[[np.ndarray | None], int], picked: int) -> None:
        """Like `observe`, but `best_of` returns the model's best token among those of a mask, or among all for None."""
        best, size = best_of(None), self._vocabulary.size
        if best != picked and (grounding := self._constraint.grounding):
            self._record_cut_quote(grounding.cut_path(best))
        if best == picked or self._allows([best]):
            return
        self._record_cut(best, numbers_only=True)
        if (allowed := self._allowed_without_limits()) is None:
            return
        allowed = allowed[:size] != 0
        self._record_cut(best_of(allowed))
        if self._scanner.in_string and b'"' in self._vocabulary.pieces[picked]:
            # The token that closes a string may close its list too, where the model would have added an item.
            self._record_cut(best_of(allowed & self._vocabulary.closes_string[:size]))

    def found_in(self, value: Any) -> list[Cut]:
        """Returns the cut values that are present in the final output."""
        held = [path for path in self._found if has_path(value, path)]
        cuts = [Cut(json_pointer(*path), isinstance(reduce(getitem, path, value), list)) for path in held]
        # These lists are not full, so they count as cut values. Left empty or null, they would wrongly claim that there
        # was nothing to quote.
        empty = [
            path
            for path in self._lists_with_cut_first_item
            if has_path(value, path) and reduce(getitem, path, value) in ([], None)
        ]
        return cuts + [Cut(json_pointer(*path), is_list=False) for path in empty]

    def _record_cut_quote(self, path: JsonPath | None) -> None:
        if path is not None:
            self._found[path] = None
            if path[-1:] == (0,):
                self._lists_with_cut_first_item[path[:-1]] = None

    def _allows(self, tokens: list[int]) -> bool:
        return self._constraint.matcher.validate_tokens(tokens) == len(tokens)

    def _allowed_without_limits(self) -> np.ndarray | None:
        if self._unlimited is None:
            return None
        self._unlimited.consume_tokens(self._constraint.tokens[self._followed :])
        self._followed = len(self._constraint.tokens)
        allowed = np.frombuffer(self._unlimited.compute_logit_bias(), np.uint8)
        # If the second matcher fails, every token that the grammar forbids counts, so that no cut goes unreported.
        return np.ones_like(allowed) if self._unlimited.is_error() else allowed

    def _record_cut(self, token: int, numbers_only: bool = False) -> None:
        piece, spell = self._vocabulary.pieces[token], self._vocabulary.grammar_tokenizer.tokenize_bytes
        stop = next((at for at in range(len(piece)) if not self._allows(spell(piece[: at + 1]))), None)
        if stop is None:
            return
        there = self._scanner.fork()
        there.feed(piece[:stop])
        text = self._scanner.data + piece[:stop]
        if there.in_string:
            if not (numbers_only or there.in_key):
                self._found[_path_at_end(text)] = None
        elif text and text[-1] in _IN_NUMBER and piece[stop] in _IN_NUMBER:
            self._found[_path_at_end(text)] = None
        elif not numbers_only and there.closers.startswith(b"]") and piece[stop] not in b"] \t\r\n":
            self._found[_path_at_end(text)[:-1]] = None


def _path_at_end(text: bytearray) -> JsonPath:
    """Returns the path of the value that is being written where this JSON text ends."""
    path: list[str | int] = []
    string = b""
    for part in map(bytes, _STRUCTURE.findall(text)):
        if part in (b"[", b"{"):
            path.append(0 if part == b"[" else "")
        elif part in (b"]", b"}"):
            path.pop()
        elif part == b":":
            path[-1] = json.loads(string)
        elif part != b",":
            string = part
        elif isinstance(path[-1], int):
            path[-1] += 1
    return tuple(path)
