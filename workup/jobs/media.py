"""Stores each medium (an image, for example) once, as a text part of the first job that has it.

The medium is therefore encrypted, expired and erased with that job's text. Stored JSON refers to it by the job's id and
the medium's hash.
"""

import json

from workup.db import Transaction, texts
from workup.types import MediaPart, hash_text

# Delimits a reference to a medium. JSON text never contains a raw control character.
_DELIMITER = "\x02"


class MediaDeduplicator:
    """Tracks which job stores each medium of one submission."""

    def __init__(self, held_by: str | None = None) -> None:
        """`held_by` is a job that already stores all the media, if there is one."""
        self._held_by = held_by
        self._jobs: dict[str, str] = {}

    def detach(self, job_id: str, name: str, text: str, media: list[MediaPart]) -> dict[str, str]:
        """Returns the parts to store: the JSON text with references in place of its media, and each new medium."""
        parts = {}
        for medium in media:
            quoted, part = json.dumps(medium.payload), texts.MEDIA_PREFIX + hash_text(medium.payload)
            if not self._held_by and part not in self._jobs:
                self._jobs[part], parts[part] = job_id, quoted
            text = text.replace(quoted, f"{_DELIMITER}{self._held_by or self._jobs[part]} {part}{_DELIMITER}")
        return {name: text, **parts}


def attach_media(tx: Transaction, stored: str | None) -> str | None:
    """Replaces the references in stored JSON with their media. Returns None if a medium was erased or has expired."""
    if stored is None or _DELIMITER not in stored:
        return stored
    pieces = stored.split(_DELIMITER)
    found = texts.get_media(tx, [reference.partition(" ")[::2] for reference in pieces[1::2]])
    if None in found:
        return None
    pieces[1::2] = map(str, found)
    return "".join(pieces)
