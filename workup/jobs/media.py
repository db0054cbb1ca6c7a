"""Keeps each medium of a job or a work-up once, as a part of the text of the first job that has it.

So it is encrypted, expires and is erased as that text is. Stored JSON names it by that job and its hash.
"""

import json

from workup.db import Transaction, texts
from workup.types import Medium, hash_text

# JSON text never holds a control character.
_FENCE = "\x02"


class MediaDeduplicator:
    """Knows which job holds each medium of a submission."""

    def __init__(self, held_by: str | None = None) -> None:
        """With `held_by`, that job holds them all already."""
        self._held_by = held_by
        self._jobs: dict[str, str] = {}

    def detach(self, job_id: str, name: str, text: str, media: list[Medium]) -> dict[str, str]:
        """The parts to store for this JSON text: itself without its media, and those that no job holds yet."""
        parts = {}
        for medium in media:
            quoted, part = json.dumps(medium.payload), texts.MEDIA + hash_text(medium.payload)
            if not self._held_by and part not in self._jobs:
                self._jobs[part], parts[part] = job_id, quoted
            text = text.replace(quoted, f"{_FENCE}{self._held_by or self._jobs[part]} {part}{_FENCE}")
        return {name: text, **parts}


def with_media(tx: Transaction, stored: str | None) -> str | None:
    """The text with its media put back, or None if one has gone."""
    if stored is None or _FENCE not in stored:
        return stored
    pieces = stored.split(_FENCE)
    found = texts.get_media(tx, [reference.partition(" ")[::2] for reference in pieces[1::2]])
    if None in found:
        return None
    pieces[1::2] = map(str, found)
    return "".join(pieces)
