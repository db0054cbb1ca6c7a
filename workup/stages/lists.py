"""A stage file's lists, such as a table of codes. `x-list` restricts a string to the entries of one."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from workup.schemas.marks import LIST_KEYWORD, Mark
from workup.schemas.phrases import PhraseTrie
from workup.types import hash_text, limits
from workup.types.requests import Choice

Entries = Annotated[list[Choice], Field(min_length=1, max_length=limits.LIST_ENTRIES, fail_fast=True)]


@dataclass(frozen=True, slots=True)
class Coding:
    code: Choice
    description: Annotated[str, Field(max_length=limits.CHOICE_LENGTH)]

    def text(self, description_first: bool = False) -> str:
        """The entry as the model writes it."""
        return (f"{self.description} {self.code}" if description_first else f"{self.code} {self.description}").strip()


@dataclass(frozen=True)
class CodeList:
    """A list whose entries have a separate code and description. Iterating gives the text that the model may write."""

    entries: Annotated[list[Coding], Field(min_length=1, max_length=limits.LIST_ENTRIES, fail_fast=True)]
    description_first: bool = False
    # The URI of the code system, for FHIR.
    system: str | None = None

    def __iter__(self) -> Iterator[str]:
        return (entry.text(self.description_first) for entry in self.entries)


class CompiledList(NamedTuple):
    sha256: str
    phrases: PhraseTrie

    @classmethod
    def of(cls, entries: Iterable[str]) -> "CompiledList":
        phrases = PhraseTrie(entries)
        return cls(hash_text(b"\n".join(phrases.values(b"")).decode()), phrases)


def missing_list_message(marks: set[Mark], known: Collection[str]) -> str | None:
    """An error message, if the marks name a list that is not in `known`."""
    missing = {mark.value for mark in marks if mark.keyword == LIST_KEYWORD} - set(known)
    return (
        f"{LIST_KEYWORD} names {min(missing)[:64]!r}, which is not among the stage file's lists." if missing else None
    )
