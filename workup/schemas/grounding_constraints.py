"""The quotes and list entries that one job's marked strings may take, and the check of an output against them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workup.errors import JobError
from workup.schemas.marks import LIST_KEYWORD, QUOTE_KEYWORD, Mark, Marks
from workup.schemas.phrases import AllowedValues, PhraseTrie, json_encoded
from workup.schemas.quotes import AllowedQuotes, Checkpoint, Corpus, QuoteIndex
from workup.schemas.traversal import JsonPath, json_pointer
from workup.types import Letter, Quote, QuoteLocation, QuoteSource, limits


class UngroundedString(Exception):
    """The string at this path is not a quote from the sources, or is not an entry of its list."""

    def __init__(self, path: JsonPath, mark: Mark) -> None:
        super().__init__()
        self.path, self.mark = path, mark


class GroundingConstraints:
    def __init__(self, marks: Marks, sources: Sequence[QuoteSource | Letter], lists: Mapping[str, PhraseTrie]) -> None:
        """`lists` maps a list's name to its entries. Raises `JobError` if the sources are too long."""
        if (length := sum(len(source.text) for source in sources)) > limits.QUOTE_SOURCES:
            raise JobError(
                "invalid_request",
                f"{QUOTE_KEYWORD} can quote from {limits.QUOTE_SOURCES:,} characters, and the job's texts have "
                f"{length:,}.",
            )
        self.marks, self._sources, self._lists = marks, sources, lists
        self._kinds = {mark.value for mark in marks.all if mark.keyword == QUOTE_KEYWORD}
        self._indexes: dict[str, QuoteIndex] = {}
        self._quotes: dict[Mark, AllowedQuotes] = {}

    def indexes(self, checkpoint: Checkpoint = lambda: None) -> dict[str, QuoteIndex]:
        """An index for each kind of quote (`words`, `sentence`) that the schema uses. The first call builds them."""
        if self._kinds and not self._indexes:
            corpus = Corpus([source.text for source in self._sources], checkpoint)
            self._indexes = {kind: QuoteIndex(corpus, kind, checkpoint) for kind in self._kinds}
        return self._indexes

    def values(self, mark: Mark) -> AllowedValues:
        return self._lists[mark.value] if mark.keyword == LIST_KEYWORD else self._quotes_for(mark)

    def ungrounded(self, value: Any) -> Iterator[UngroundedString]:
        for path, text, mark in self._marked(value):
            if not self.values(mark).count(json_encoded(text)):
                yield UngroundedString(path, mark)

    def quotes(self, value: Any) -> list[Quote]:
        """Where each quote occurs in the sources.

        Raises `UngroundedString`, or `JobError` if the result would be too large.
        """
        for error in self.ungrounded(value):
            raise error
        quoted = [
            (path, json_encoded(text), mark)
            for path, text, mark in self._marked(value)
            if mark.keyword == QUOTE_KEYWORD
        ]
        counts = [self.values(mark).count(text) for _, text, mark in quoted]
        share = _fair_share(counts, limits.QUOTE_PLACES)
        known = {
            (text, mark): [self._sources[at].place(*span) for at, *span in self._quotes_for(mark).places(text, share)]
            for text, mark in {(text, mark) for _, text, mark in quoted}
        }
        found, listed = [], _within_answer_limit([known[text, mark] for _, text, mark in quoted])
        for (path, _, _), count, places in zip(quoted, counts, listed, strict=True):
            omitted = count - len(places) or None
            found.append(Quote(path=json_pointer(*path), places=places, places_omitted=omitted, **dict(places[0])))
        return found

    def _quotes_for(self, mark: Mark) -> AllowedQuotes:
        if mark not in self._quotes:
            self._quotes[mark] = AllowedQuotes(self.indexes()[mark.value], mark.min_length, mark.max_length)
        return self._quotes[mark]

    def _marked(self, value: Any) -> Iterator[tuple[JsonPath, str, Mark]]:
        return ((path, text, mark) for path, text in _strings(value, ()) if (mark := self.marks.at(path)[0]))


def _fair_share(counts: list[int], total: int) -> int:
    """The largest cap on each count that keeps their sum within `total` (max-min fairness). It is at least 1."""
    return max(1, bisect_right(range(1, total + 1), total, key=lambda cap: sum(min(each, cap) for each in counts)))


def _within_answer_limit(quotes: list[list[QuoteLocation]]) -> list[list[QuoteLocation]]:
    """Shortens each quote's list of locations, since a location in a question repeats its possibly long answer."""

    def length(cap: int) -> int:
        return sum(len(place.answer or "") for places in quotes for place in places[:cap])

    longest = max(map(len, quotes), default=1)
    if not (cap := bisect_right(range(1, longest + 1), limits.QUOTE_ANSWERS, key=length)):
        raise JobError(
            "invalid_request",
            f"The answers to the quoted questions have {length(1):,} characters, and a result may hold "
            f"{limits.QUOTE_ANSWERS:,}. Quote fewer questions.",
        )
    return [places[:cap] for places in quotes]


def _strings(value: Any, path: JsonPath) -> Iterator[tuple[JsonPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(member, (*path, step))
