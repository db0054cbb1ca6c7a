"""What one job's marked strings are held to, and the check of an output against that."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Any

from workup.errors import JobError
from workup.schemas.marks import LIST, QUOTE, Mark, Marks
from workup.schemas.parts import Path, pointer
from workup.schemas.phrases import Phrases, Values, spelt
from workup.schemas.quotes import Checkpoint, Corpus, QuoteIndex, Quotes
from workup.types import Place, Quote, Source, limits


class Ungrounded(Exception):
    """The string at this path is no quote, or is not on its list."""

    def __init__(self, path: Path, mark: Mark) -> None:
        super().__init__()
        self.path, self.mark = path, mark


class Grounds:
    def __init__(self, marks: Marks, sources: list[Source], lists: Mapping[str, Phrases]) -> None:
        """`lists` are by name. Raises JobError if the sources are too long."""
        if (length := sum(len(source.text) for source in sources)) > limits.QUOTE_SOURCES:
            raise JobError(
                "invalid_request",
                f"{QUOTE} can quote from {limits.QUOTE_SOURCES:,} characters, and the job's texts have {length:,}.",
            )
        self.marks, self._sources, self._lists = marks, sources, lists
        self._kinds = {mark.value for mark in marks.all if mark.keyword == QUOTE}
        self._indexes: dict[str, QuoteIndex] = {}
        self._quotes: dict[Mark, Quotes] = {}

    def indexes(self, checkpoint: Checkpoint = lambda: None) -> dict[str, QuoteIndex]:
        """For `words` and `sentence`, as far as the schema has them. The first call builds them."""
        if self._kinds and not self._indexes:
            corpus = Corpus([source.text for source in self._sources], checkpoint)
            self._indexes = {kind: QuoteIndex(corpus, kind, checkpoint) for kind in self._kinds}
        return self._indexes

    def values(self, mark: Mark) -> Values:
        return self._lists[mark.value] if mark.keyword == LIST else self._quotes_for(mark)

    def ungrounded(self, value: Any) -> Iterator[Ungrounded]:
        for path, text, mark in self._marked(value):
            if not self.values(mark).count(spelt(text)):
                yield Ungrounded(path, mark)

    def quotes(self, value: Any) -> list[Quote]:
        """Where each quote stands in the sources. Raises `Ungrounded`."""
        for error in self.ungrounded(value):
            raise error
        quoted = [(path, spelt(text), mark) for path, text, mark in self._marked(value) if mark.keyword == QUOTE]
        counts = [self.values(mark).count(text) for _, text, mark in quoted]
        share = _fair_share(counts, limits.QUOTE_PLACES)
        found, known = [], dict[tuple[bytes, Mark], list[Place]]()
        for (path, text, mark), count in zip(quoted, counts, strict=True):
            if (text, mark) not in known:
                known[text, mark] = [
                    Place(source=self._sources[source].name, turn=self._sources[source].turn, start=start, end=end)
                    for source, start, end in self._quotes_for(mark).places(text, share)
                ]
            places = known[text, mark]
            omitted = count - len(places) or None
            found.append(Quote(path=pointer(*path), places=places, places_omitted=omitted, **dict(places[0])))
        return found

    def _quotes_for(self, mark: Mark) -> Quotes:
        if mark not in self._quotes:
            self._quotes[mark] = Quotes(self.indexes()[mark.value], mark.least, mark.most)
        return self._quotes[mark]

    def _marked(self, value: Any) -> Iterator[tuple[Path, str, Mark]]:
        return ((path, text, mark) for path, text in _strings(value, ()) if (mark := self.marks.at(path)[0]))


def _fair_share(counts: list[int], total: int) -> int:
    """The most that each may have, for their sum to stay within the total. It is at least 1."""
    return max(1, bisect_right(range(1, total + 1), total, key=lambda most: sum(min(each, most) for each in counts)))


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(member, (*path, step))
