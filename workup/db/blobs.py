"""Content-addressed storage for bytes that hold no patient text: chunks of adapter files and long lists of choices."""

import hashlib
from collections.abc import Iterable

from workup.db.transaction import Transaction

# An uploaded chunk is deleted if no release claims it within this time.
_UNCLAIMED_TTL_MS = 3_600_000


def missing(tx: Transaction, hashes: Iterable[str]) -> list[str]:
    wanted = list(hashes)
    found = set(tx.column("SELECT sha256 FROM wu_blobs WHERE sha256 IN :hashes", hashes=wanted))
    return [each for each in wanted if each not in found]


def put(tx: Transaction, content: bytes) -> str:
    """Stores the content and returns its SHA-256. A new blob is deleted after an hour unless `claim` is called."""
    sha256 = hashlib.sha256(content).hexdigest()
    if missing(tx, [sha256]):
        tx.insert("wu_blobs", sha256=sha256, content=content)
        tx.insert("wu_unclaimed_blobs", sha256=sha256, due=tx.now + _UNCLAIMED_TTL_MS)
    return sha256


def get(tx: Transaction, sha256: str) -> bytes | None:
    found: bytes | None = tx.value("SELECT content FROM wu_blobs WHERE sha256 = :sha256", sha256=sha256)
    return found


def claim(tx: Transaction, hashes: Iterable[str]) -> None:
    """Marks the blobs as in use, so that they are not deleted."""
    tx.run("DELETE FROM wu_unclaimed_blobs WHERE sha256 IN :hashes", hashes=list(hashes))


def unclaim(tx: Transaction, hashes: Iterable[str]) -> None:
    """Schedules the blobs for deletion. `delete_due` removes a few at a time, which keeps transactions short."""
    sql = "INSERT INTO wu_unclaimed_blobs VALUES (:sha256, 0) ON CONFLICT (sha256) DO UPDATE SET due = 0"
    tx.run_many(sql, ({"sha256": each} for each in hashes))


def due_for_deletion(tx: Transaction) -> list[str]:
    return tx.column("SELECT sha256 FROM wu_unclaimed_blobs WHERE due <= :now LIMIT 4", now=tx.now)


def delete_due(tx: Transaction) -> None:
    tx.run("DELETE FROM wu_blobs WHERE sha256 IN :hashes", hashes=(hashes := due_for_deletion(tx)))
    claim(tx, hashes)
