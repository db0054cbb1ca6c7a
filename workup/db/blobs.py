"""Bytes that hold no patient text, stored once by their hash: chunks of adapters' files, and long lists of choices."""

import hashlib
from collections.abc import Iterable

from workup.db.transaction import Transaction

# How long a chunk waits for the release that it was sent for.
_UNCLAIMED_MS = 3_600_000


def missing(tx: Transaction, hashes: Iterable[str]) -> list[str]:
    wanted = list(hashes)
    found = set(tx.column("SELECT sha256 FROM wu_blobs WHERE sha256 IN :hashes", hashes=wanted))
    return [each for each in wanted if each not in found]


def put(tx: Transaction, content: bytes) -> str:
    """Returns its hash. A new one is deleted after an hour, unless it is claimed."""
    sha256 = hashlib.sha256(content).hexdigest()
    if missing(tx, [sha256]):
        tx.insert("wu_blobs", sha256=sha256, content=content)
        tx.insert("wu_unclaimed_blobs", sha256=sha256, due=tx.now + _UNCLAIMED_MS)
    return sha256


def get(tx: Transaction, sha256: str) -> bytes | None:
    found: bytes | None = tx.value("SELECT content FROM wu_blobs WHERE sha256 = :sha256", sha256=sha256)
    return found


def claim(tx: Transaction, hashes: Iterable[str]) -> None:
    tx.run("DELETE FROM wu_unclaimed_blobs WHERE sha256 IN :hashes", hashes=list(hashes))


def release(tx: Transaction, hashes: Iterable[str]) -> None:
    """`delete_due` then deletes them a few at a time, so that no transaction is long."""
    sql = "INSERT INTO wu_unclaimed_blobs VALUES (:sha256, 0) ON CONFLICT (sha256) DO UPDATE SET due = 0"
    tx.run_many(sql, ({"sha256": each} for each in hashes))


def due(tx: Transaction) -> list[str]:
    return tx.column("SELECT sha256 FROM wu_unclaimed_blobs WHERE due <= :now LIMIT 4", now=tx.now)


def delete_due(tx: Transaction) -> None:
    tx.run("DELETE FROM wu_blobs WHERE sha256 IN :hashes", hashes=(hashes := due(tx)))
    claim(tx, hashes)
