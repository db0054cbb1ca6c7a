"""Idempotency keys, by which a request that is sent again gets what it made the first time."""

from dataclasses import dataclass

from workup.db import Transaction
from workup.errors import WorkupError
from workup.types import hash_text

_KEPT_MS = 30 * 86_400_000


@dataclass(frozen=True)
class Idempotency:
    # With its caller's name.
    key: str
    body_sha256: str

    def earlier(self, tx: Transaction) -> str | None:
        """The id of the job or work-up that this request has already made or changed."""
        for row in tx.rows("SELECT * FROM wu_idempotency WHERE key_sha256 = :key", key=hash_text(self.key)):
            if row["body_sha256"] != self.body_sha256:
                raise WorkupError("idempotency_conflict", "This Idempotency-Key was used with another request.")
            return str(row["id"])
        return None

    def record(self, tx: Transaction, made: str) -> None:
        key = hash_text(self.key)
        tx.insert("wu_idempotency", key_sha256=key, body_sha256=self.body_sha256, id=made, due=tx.now + _KEPT_MS)
