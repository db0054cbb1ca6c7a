"""The values that a marked string may take, as JSON spells them, in an order that makes them a trie."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from workup.schemas import boundaries

_LISTED_BYTES = 2_000_000


def spelt(text: str) -> bytes:
    """Between its quotation marks. The grammar takes no raw DEL."""
    return json.dumps(text, ensure_ascii=False)[1:-1].replace("\x7f", "\\u007f").encode()


class Span(NamedTuple):
    """In one of the sources, by its place among them."""

    source: int
    start: int
    end: int


class Phrases:
    """A fixed set of values."""

    def __init__(self, values: Iterable[str]) -> None:
        self._sorted: Sequence[bytes] = sorted(set(map(spelt, values)))

    def _range(self, begun: bytes) -> range:
        # No UTF-8 has that byte.
        return range(bisect_left(self._sorted, begun), bisect_left(self._sorted, begun + b"\xff"))

    def values(self, begun: bytes) -> Iterator[bytes]:
        """Those that begin so. One may come several times."""
        return (self._sorted[at] for at in self._range(begun))

    def has(self, value: bytes) -> bool:
        return next(self.values(value), None) == value

    def next_bytes(self, begun: bytes) -> Iterator[bytes]:
        at = bisect_right(self._sorted, begun)
        while at < len(self._sorted) and (value := self._sorted[at]).startswith(begun):
            yield (byte := value[len(begun) : len(begun) + 1])
            at = bisect_left(self._sorted, begun + byte + b"\xff", at)

    def is_too_long(self, begun: bytes, more: bytes) -> bool:
        """Whether a value could go on so if there were no limit to its length."""
        return False

    def find(self, value: bytes) -> list[Span]:
        """A quote's places, in order."""
        return []


class Sentences(Phrases):
    def __init__(self, sources: list[str], least: int, most: int) -> None:
        self._spans: dict[bytes, list[Span]] = {}
        too_long = []
        for source, text in enumerate(sources):
            for start, end in boundaries.sentences(text):
                if end - start > most:
                    too_long.append(text[start:end])
                elif end - start >= least:
                    self._spans.setdefault(spelt(text[start:end]), []).append(Span(source, start, end))
        self._sorted, self._too_long = sorted(self._spans), Phrases(too_long)

    def is_too_long(self, begun: bytes, more: bytes) -> bool:
        return any(self._too_long.values(begun + more))

    def find(self, value: bytes) -> list[Span]:
        return self._spans.get(value, [])


class _Run(NamedTuple):
    """The quotes that begin at one place."""

    source: int
    start: int
    # In bytes of the spelt source: where it begins, and where its longest quote ends.
    first: int
    last: int
    # Its places among the source's ends.
    ends: range


class _Longest(Sequence[bytes]):
    """Each run's longest quote, cut from the source only when it is looked at."""

    def __init__(self, data: list[bytes], runs: list[_Run]) -> None:
        self._data = data
        self.runs = sorted(runs, key=self._of)

    def _of(self, run: _Run) -> bytes:
        return self._data[run.source][run.first : run.last]

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, at: int) -> bytes:  # type: ignore[override]
        return self._of(self.runs[at])


class Words(Phrases):
    """Every run of whole words, with the marks between and around them, but with no space at either end."""

    def __init__(self, sources: list[str], least: int, most: int) -> None:
        # By source: as it is spelt, and where a quote may end, in bytes of that and in characters.
        self._data: list[bytes] = []
        self._ends: list[list[int]] = []
        self._characters: list[list[int]] = []
        self._known = {b"": False}
        runs = [run for source, text in enumerate(sources) for run in self._read(source, text, least, most)]
        self._longest = _Longest(self._data, runs)
        # A list is searched several times as fast.
        is_small = sum(run.last - run.first for run in runs) <= _LISTED_BYTES
        self._sorted = list(self._longest) if is_small else self._longest

    def _read(self, source: int, text: str, least: int, most: int) -> Iterator[_Run]:
        data, ends, characters, place = bytearray(), list[int](), list[int](), 0
        # A start's places in characters and bytes, with the first end at which it holds a word.
        starts: list[tuple[int, int, int]] = []
        waiting = []
        parts = boundaries.segments(text)
        spellings = {part: spelt(part) for part in set(parts)}
        for part in parts:
            if shown := not part.isspace():
                waiting.append((place, len(data)))
            data += spellings[part]
            place += len(part)
            if boundaries.has_word(part):
                starts += [(*each, len(ends)) for each in waiting]
                waiting.clear()
            if shown:
                ends.append(len(data))
                characters.append(place)
        self._data.append(bytes(data))
        self._ends.append(ends)
        self._characters.append(characters)
        for start, first, word in starts:
            if allowed := range(bisect_left(characters, start + least, word), bisect_right(characters, start + most)):
                yield _Run(source, start, first, ends[allowed[-1]], allowed)

    def _ending(self, begun: bytes) -> Iterator[tuple[_Run, range]]:
        """Each run that begins so, with those of its ends that are not before that."""
        for at in self._range(begun):
            run = self._longest.runs[at]
            first = bisect_left(self._ends[run.source], run.first + len(begun), run.ends.start)
            yield run, range(first, run.ends.stop)

    def _spans(self, value: bytes) -> Iterator[Span]:
        for run, ends in self._ending(value):
            if self._ends[run.source][ends[0]] == run.first + len(value):
                yield Span(run.source, run.start, self._characters[run.source][ends[0]])

    def values(self, begun: bytes) -> Iterator[bytes]:
        for run, ends in self._ending(begun):
            yield from (self._data[run.source][run.first : self._ends[run.source][end]] for end in ends)

    def has(self, value: bytes) -> bool:
        # Each of the many tokens that close a string asks the same.
        if value not in self._known:
            self._known[value] = any(self._spans(value))
        return self._known[value]

    def is_too_long(self, begun: bytes, more: bytes) -> bool:
        runs = (run for run, _ in self._ending(begun) if run.ends.stop < len(self._ends[run.source]))
        return any(self._data[run.source].startswith(begun + more, run.first) for run in runs)

    def find(self, value: bytes) -> list[Span]:
        return sorted(self._spans(value))
