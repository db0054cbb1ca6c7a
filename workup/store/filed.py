"""What the store asks of the archive, which `workup.archive` provides. A read asks Redis first, and then this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

import redis

from workup.errors import WorkupError

Kind = Literal["job", "workup"]


class ArchiveAway(WorkupError, redis.RedisError):
    """An outage like Redis's, of all that has left Redis."""

    def __init__(self, message: str) -> None:
        super().__init__("archive_unavailable", message)


@dataclass(repr=False)
class Filed:
    """An ended job or work-up, on its way to or from the archive."""

    # Its record, as Redis's hash holds it.
    fields: dict[str, str]
    # Decrypted. It is empty once it has expired or been erased.
    text: dict[str, str] = field(default_factory=dict)
    expires: int | None = None
    # What was made from its text.
    copies: list[str] = field(default_factory=list)


class Archive(Protocol):
    """Each method raises `ArchiveAway` if the database cannot be used."""

    def find(self, kind: Kind, ids: list[str], with_media: bool = False) -> dict[str, Filed]:
        """A job's media are large, so they are among its text only if asked for."""

    def places(
        self, kind: Kind, cursor: int | None, most: int | None, oldest_first: bool, **facets: str | None
    ) -> dict[str, int]:
        """Ids with their places in the lists. Within a group, only the owner and the review are sure to be applied."""

    def lines(self, chain: str, first: int, last: int) -> Iterator[str]: ...

    def reads_of(self, job_id: str, after: int, most: int) -> list[int]:
        """The numbers of the access record's entries about this job, oldest first."""
