"""A running job's text so far. A rescued job writes the same text again, and readers must not see it twice."""

from dataclasses import dataclass

from workup.store import texts
from workup.store.database import STALE, Database, Setup, Text

PART = "stream"
# A reader decrypts each piece, so after this many the text is stored whole again.
_MOST_PIECES = 64


@dataclass(repr=False)
class Stream:
    """One holder's view."""

    job_id: str
    holder: str
    # What readers have been given, by this holder or an earlier one.
    told: str
    pieces: int = 0
    stored_bytes: int = 0
    setup: Setup | None = None


def joined(job_id: str, reasoning: str, text: str) -> str:
    """Reasoning goes first, between two marks that no model can write, since no prompt can know its job's id."""
    mark = f"\0{job_id}"
    return mark + reasoning + (text and mark + text) if reasoning else text


def parted(job_id: str, stream: str) -> tuple[str, str]:
    """The reasoning and the text."""
    if not stream.startswith(mark := f"\0{job_id}"):
        return "", stream
    reasoning, _, text = stream.removeprefix(mark).partition(mark)
    return reasoning, text


def text_of(db: Database, job_id: str, stored: str | None) -> str:
    found = texts.decrypted(db, job_id, {PART: stored}).get(PART, "")
    return "" if found == texts.ALTERED else found


def write(db: Database, written: list[tuple[Stream, str]]) -> list[Stream]:
    """Takes each job's whole text so far. Returns the streams whose holders have lost their jobs."""
    changed = [(stream, text) for stream, text in written if not stream.told.startswith(text)]
    if not changed:
        return []
    setup = db.setup
    lengths = db.run_under(setup, "stream", pieces=[_piece(stream, text, setup) for stream, text in changed])
    if lengths is STALE:
        db.adopt()
        return write(db, written)
    for (stream, text), length in zip(changed, lengths, strict=True):
        stream.told, stream.stored_bytes, stream.setup = text, length or 0, setup
        stream.pieces += 1
    return [stream for (stream, _), length in zip(changed, lengths, strict=True) if length is None]


def _piece(stream: Stream, text: str, setup: Setup) -> dict[str, object]:
    goes_on = text.startswith(stream.told)
    # Under a new key the text is stored whole, so that all its pieces have one key.
    appends = goes_on and stream.setup == setup and stream.pieces % _MOST_PIECES
    return {
        "id": stream.job_id,
        "holder": stream.holder,
        "offset": stream.stored_bytes if appends else 0,
        "text": Text(text[len(stream.told) :] if appends else text, f"{stream.job_id} {PART}"),
        "withdraws": not goes_on,
    }
