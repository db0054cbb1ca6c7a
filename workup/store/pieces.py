"""The files of releases' adapters, in pieces by their hashes, so that any worker can have them. They hold no text."""

import hashlib
from collections.abc import Iterable

from workup.errors import SetupError, WorkupError
from workup.store import keys, room
from workup.store.database import Database

# How long a piece waits for the release that it was sent for.
_UNCLAIMED_SECONDS = 3_600


def missing(db: Database, hashes: Iterable[str]) -> list[str]:
    pipe, hashes = db.redis.pipeline(), list(hashes)
    for each in hashes:
        pipe.exists(keys.PIECE + each)
    return [each for each, is_there in zip(hashes, pipe.execute(), strict=True) if not is_there]


def put(db: Database, sha256: str, piece: bytes) -> None:
    if hashlib.sha256(piece).hexdigest() != sha256:
        raise WorkupError("invalid_request", "The piece does not have the SHA-256 that it was sent under.")
    if no_room := room.measure(db).refusal:
        raise no_room
    db.binary.set(keys.PIECE + sha256, piece, ex=_UNCLAIMED_SECONDS, nx=True)


def get(db: Database, sha256: str) -> bytes:
    if (piece := db.binary.get(keys.PIECE + sha256)) is None:
        raise SetupError("Its files are no longer in Redis. Add it again.")
    return bytes(piece)
