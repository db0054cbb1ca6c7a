"""What one job's marked strings are held to, and the check of an output against that."""

from collections.abc import Iterator, Mapping
from typing import Any

from workup.schemas.marks import LIST, Mark, Marks
from workup.schemas.parts import Path, pointer
from workup.schemas.phrases import Phrases, Sentences, Words, spelt
from workup.types import Place, Quote, Source


class Ungrounded(Exception):
    """The string at this path is no quote, or is not on its list."""

    def __init__(self, path: Path, mark: Mark) -> None:
        super().__init__()
        self.path, self.mark = path, mark


class Grounds:
    def __init__(self, marks: Marks, sources: list[Source], lists: Mapping[str, Phrases]) -> None:
        """`lists` are by name."""
        self.marks, self._sources = marks, sources
        texts = [source.text for source in sources]
        self.phrases: dict[Mark, Phrases] = {
            mark: lists[mark.value]
            if mark.keyword == LIST
            else (Words if mark.value == "words" else Sentences)(texts, mark.least, mark.most)
            for mark in marks.all
        }

    def ungrounded(self, value: Any) -> Iterator[Ungrounded]:
        for path, text, mark in self._marked(value):
            if not self.phrases[mark].has(spelt(text)):
                yield Ungrounded(path, mark)

    def quotes(self, value: Any) -> list[Quote]:
        """Where each quote stands in the sources. Raises `Ungrounded`."""
        for error in self.ungrounded(value):
            raise error
        found = []
        for path, text, mark in self._marked(value):
            places = [
                Place(source=self._sources[source].name, turn=self._sources[source].turn, start=start, end=end)
                for source, start, end in self.phrases[mark].find(spelt(text))
            ]
            if places:
                found.append(Quote(path=pointer(*path), places=places, **dict(places[0])))
        return found

    def _marked(self, value: Any) -> Iterator[tuple[Path, str, Mark]]:
        return ((path, text, mark) for path, text in _strings(value, ()) if (mark := self.marks.at(path)[0]))


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(member, (*path, step))
