"""Keeps each medium of a job or a work-up once, as a part of the text of the first job that has it.

So it is encrypted, expires and is erased as that text is. Stored JSON names it by that job and its hash.
"""

import json
from collections.abc import Callable, Mapping

from workup.types import Medium, hash_text

PREFIX = "media:"
# JSON text never holds a control character.
_FENCE = "\x02"


class Shelf:
    """Knows which job holds each medium of a submission."""

    def __init__(self, holder: str | None = None) -> None:
        """With a `holder`, that job holds them all already."""
        self._holder = holder
        self._holders: dict[str, str] = {}

    def detach(self, job_id: str, name: str, text: str, media: list[Medium]) -> dict[str, str]:
        """The parts to store for this JSON text: itself without its media, and those that no job holds yet."""
        parts = {}
        for medium in media:
            quoted, part = json.dumps(medium.payload), PREFIX + hash_text(medium.payload)
            if not self._holder and part not in self._holders:
                self._holders[part], parts[part] = job_id, quoted
            text = text.replace(quoted, f"{_FENCE}{self._holder or self._holders[part]} {part}{_FENCE}")
        return {name: text, **parts}


def whole(stored: str, read: Callable[[str, list[str]], Mapping[str, str]]) -> str | None:
    """The text with its media, or None if one has gone. `read` takes a job, and the names of some of its parts."""
    pieces = stored.split(_FENCE)
    wanted = [reference.partition(" ")[::2] for reference in pieces[1::2]]
    held = {holder: read(holder, [name for job, name in wanted if job == holder]) for holder in dict(wanted)}
    if any(name not in held[holder] for holder, name in wanted):
        return None
    pieces[1::2] = [held[holder][name] for holder, name in wanted]
    return "".join(pieces)
