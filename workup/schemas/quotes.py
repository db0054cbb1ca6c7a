"""An index of everything that a job may quote: a suffix array over the positions at which a quote can begin.

Its size is linear in the sources. Length limits are applied during a search, so all of a job's strings share one index.
A position counts code points in the concatenated sources. An offset counts bytes in their JSON encoding.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterator
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np

from workup.schemas.phrases import json_encoded
from workup.schemas.sentences import sentences
from workup.schemas.words import boundaries, has_word
from workup.types import limits

# A callback that slow work calls often. It raises an exception to cancel that work.
Checkpoint = Callable[[], None]


class Corpus:
    """The concatenated sources, with the data that the word index and the sentence index share."""

    def __init__(self, texts: list[str], checkpoint: Checkpoint) -> None:
        self.texts, whole = texts, "".join(texts)
        # The position at which each source begins, followed by the position at which the last one ends.
        self.edges = np.array([0, *accumulate(map(len, texts))], np.int32)
        self.data = json_encoded(whole)
        points = np.frombuffer(whole.encode("utf-32-le"), np.uint32)
        used = np.flatnonzero(np.bincount(points))
        encodings = {}
        for character in map(chr, used.tolist()):
            checkpoint()
            encodings[character] = json_encoded(character)
        # No character's encoding is a prefix of another's, so sorting by encoded characters equals sorting by bytes.
        self._alphabet = sorted(encodings, key=encodings.__getitem__)
        numbers = np.zeros(points.max(initial=0) + 1, np.int32)
        numbers[list(map(ord, self._alphabet))] = np.arange(len(used))
        self._letters = numbers[points]
        self.offsets = np.zeros(len(whole) + 1, np.int32)
        np.cumsum(self.map(lambda character: len(encodings[character]), np.int32), out=self.offsets[1:])
        self.ranks = _suffix_ranks(self._letters, checkpoint)

    def map(self, function: Callable[[str], int], dtype: type = bool) -> np.ndarray:
        """The function's value at each position. The function is called once for each distinct character."""
        return np.array(list(map(function, self._alphabet)), dtype)[self._letters]


def _suffix_ranks(letters: np.ndarray, checkpoint: Checkpoint) -> np.ndarray:
    """Ranks each position by the suffix that starts there, up to the longest quote. It uses prefix doubling."""
    # 0 stands for the end of the text.
    ranks, width = letters.astype(np.int64) + 1, 1
    while width <= limits.QUOTE_LENGTH:
        checkpoint()
        if ranks.max(initial=0) >= 2**31:
            different, ranks = np.unique(ranks, return_inverse=True)
            ranks += 1
            if len(different) == len(ranks):
                break
        doubled = ranks * (ranks.max(initial=0) + 1)
        doubled[:-width] += ranks[width:]
        ranks, width = doubled, 2 * width
    return ranks


class _Starts(NamedTuple):
    """Where quotes begin, and the first and last positions at which each may end."""

    at: np.ndarray
    first_end: np.ndarray
    last_end: np.ndarray

    def take(self, which: slice | np.ndarray) -> "_Starts":
        return _Starts(*(each[which] for each in self))


def _word_bounds(corpus: Corpus, checkpoint: Checkpoint) -> tuple[_Starts, np.ndarray]:
    """Where a quote of whole words may start and end. It may include punctuation, but no space at either end."""
    is_boundary = np.zeros(corpus.edges[-1] + 1, bool)
    for edge, text in zip(corpus.edges.tolist(), corpus.texts, strict=False):
        for at in boundaries(text):
            checkpoint()
            is_boundary[edge + at] = True
    is_visible = ~corpus.map(str.isspace)
    starts, ends = np.flatnonzero(is_boundary[:-1] & is_visible), np.flatnonzero(is_boundary[1:] & is_visible) + 1
    letters = np.append(np.flatnonzero(corpus.map(has_word)), corpus.edges[-1])
    source_ends = corpus.edges[corpus.edges.searchsorted(starts, "right")]
    return _Starts(starts, letters[letters.searchsorted(starts)] + 1, source_ends), ends


def _sentence_bounds(corpus: Corpus, checkpoint: Checkpoint) -> tuple[_Starts, np.ndarray]:
    sources = zip(corpus.edges.tolist(), corpus.texts, strict=False)
    found = (edge + at for edge, text in sources for span in sentences(text, checkpoint) for at in span)
    starts, ends = np.fromiter(found, np.int32).reshape(-1, 2).T
    return _Starts(starts, ends, ends), ends


class _Branches(NamedTuple):
    """The different ways in which the sources continue after a prefix."""

    texts: list[bytes]
    # For each text, the half-open range of its starts among the starts of the prefix. The ranges are in ascending
    # order, which keeps `reduceat` linear.
    ranges: np.ndarray


class QuoteIndex:
    def __init__(self, corpus: Corpus, kind: str, checkpoint: Checkpoint) -> None:
        """`kind` is `words` or `sentence`."""
        self.edges, self.offsets, self._data = corpus.edges, corpus.offsets, corpus.data
        starts, ends = (_word_bounds if kind == "words" else _sentence_bounds)(corpus, checkpoint)
        self._starts = _Starts(*(each.astype(np.int32) for each in starts)).take(corpus.ranks[starts.at].argsort())
        self._start_offsets = self.offsets[self._starts.at].data
        self.ends = ends.astype(np.int32)
        # For each position, the number of ends before it.
        self.ends_before = np.cumsum(np.bincount(ends + 1, minlength=len(self.offsets) + 1), dtype=np.int32)
        self._first_branches: tuple[Container[bytes], _Branches] | None = None

    def find(self, prefix: bytes) -> tuple[_Starts, int]:
        """The starts at which the sources match `prefix`, and its length in characters, counting a partial one."""
        low, high = self._range(prefix)
        starts = self._starts.take(slice(low, high))
        if low == high:
            return starts, 0
        return starts, bisect_left(self.offsets.data, self._start_offsets[low] + len(prefix)) - int(starts.at[0])

    def count_ends(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """How many ends lie in each inclusive range of positions."""
        return np.maximum(self.ends_before[last + 1] - self.ends_before.take(first, mode="clip"), 0)

    def branches(self, prefix: bytes, among: Container[bytes], checkpoint: Checkpoint = lambda: None) -> _Branches:
        """The members of `among` that follow `prefix` in the sources, ignoring where quotes end.

        `among` must contain every prefix of each of its members.
        """
        if not prefix and self._first_branches and self._first_branches[0] is among:
            return self._first_branches[1]
        texts, ranges = [], []
        first, after = self._range(prefix)
        pending = [(b"", first, after)] if first < after else []
        while pending:
            checkpoint()
            text, low, high = pending.pop()
            texts.append(text)
            ranges.append((low - first, high - first))
            children = self._by_next_byte(len(prefix) + len(text), low, high)
            pending += reversed([(text + byte, lo, hi) for byte, lo, hi in children if byte and text + byte in among])
        found = _Branches(texts, np.array(ranges, np.intp))
        if not prefix:
            self._first_branches = among, found
        return found

    def _reader(self, skip: int, size: int) -> Callable[[int], bytes]:
        return lambda offset: self._data[offset + skip : offset + skip + size]

    def _range(self, prefix: bytes) -> tuple[int, int]:
        read = self._reader(0, len(prefix))
        low = bisect_left(self._start_offsets, prefix, key=read)
        return low, bisect_right(self._start_offsets, prefix, low, key=read)

    def _by_next_byte(self, depth: int, low: int, high: int) -> Iterator[tuple[bytes, int, int]]:
        read = self._reader(depth, 1)
        while low < high:
            byte = read(self._start_offsets[low])
            after = bisect_right(self._start_offsets, byte, low + 1, high, key=read)
            yield byte, low, after
            low = after


class AllowedQuotes:
    """The quotes of an index whose length is within the given limits. It implements `AllowedValues`."""

    def __init__(self, index: QuoteIndex, min_length: int, max_length: int) -> None:
        self._index, self._min_length, self._max_length = index, min_length, max_length
        # Counts are cached because many tokens make the same query, such as all those that close a string.
        self._counts: dict[bytes, int] = {}
        self._counts_beginning: dict[bytes, int] = {}

    def count(self, value: bytes) -> int:
        if value not in self._counts:
            self._counts[value] = len(self._occurrences(value)[0])
        return self._counts[value]

    def count_beginning(self, prefix: bytes) -> int:
        if prefix not in self._counts_beginning:
            self._counts_beginning[prefix] = int(self._index.count_ends(*self._bounds(*self._index.find(prefix))).sum())
        return self._counts_beginning[prefix]

    def continuations(self, prefix: bytes, among: Container[bytes]) -> list[bytes]:
        index = self._index
        starts, length = index.find(prefix)
        first, last = self._bounds(starts, length)
        if not (fits := index.count_ends(first, last) > 0).any():
            return []
        # The bytes left in the longest quote from each start. `reduceat` needs one extra element at the end.
        left = np.full(len(fits) + 1, -1, np.int32)
        longest = index.ends[index.ends_before[last[fits] + 1] - 1]
        left[:-1][fits] = index.offsets[longest] - index.offsets[starts.at[fits]] - len(prefix)
        texts, ranges = index.branches(prefix, among)
        most_left = np.maximum.reduceat(left, ranges.ravel())[::2]
        return list(compress(texts, (most_left >= list(map(len, texts))).tolist()))

    def is_too_long(self, prefix: bytes) -> bool:
        starts, length = self._index.find(prefix)
        first = np.maximum(starts.at + length, starts.first_end)
        within_limit = self._index.count_ends(first, self._bounds(starts, length)[1])
        return bool(self._index.count_ends(first, starts.last_end)[within_limit == 0].any())

    def places(self, value: bytes, limit: int) -> Iterator[tuple[int, int, int]]:
        """The first `limit` occurrences, each as its source's number and its start and end in that source."""
        starts, length = self._occurrences(value)
        starts = np.sort(starts)[:limit]
        sources = self._index.edges.searchsorted(starts, "right") - 1
        starts -= self._index.edges[sources]
        return zip(sources.tolist(), starts.tolist(), (starts + length).tolist(), strict=True)

    def _bounds(self, starts: _Starts, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The first and last positions at which a quote from each start may end, given at least `length` characters."""
        first = np.maximum(starts.at + max(length, self._min_length), starts.first_end)
        return first, np.minimum(starts.at + self._max_length, starts.last_end)

    def _occurrences(self, value: bytes) -> tuple[np.ndarray, int]:
        starts, length = self._index.find(value)
        (first, last), ends, offsets = self._bounds(starts, length), starts.at + length, self._index.offsets
        if len(ends) and offsets[ends[0]] - offsets[starts.at[0]] != len(value):
            # The value ends in the middle of a character.
            return ends[:0], length
        return starts.at[self._index.count_ends(first, np.minimum(ends, last)) > 0], length
