"""Idempotency keys, which let a repeated request return the job or work-up that it created the first time."""

import hmac
from dataclasses import dataclass

from workup.db import Transaction, texts
from workup.errors import WorkupError
from workup.jobs import receipts
from workup.types import hash_text

_KEY_TTL_MS = 30 * 86_400_000


@dataclass(frozen=True)
class IdempotencyKey:
    # The Idempotency-Key header together with the caller's name.
    key: str
    body_sha256: str

    def find_existing_id(self, tx: Transaction) -> str | None:
        """Returns the id of the job or work-up that this request has already created or changed, if any.

        After an erasure the body can no longer be compared, so any body counts as a repeat.
        """
        for row in tx.rows("SELECT * FROM wu_idempotency WHERE key_sha256 = :key", key=hash_text(self.key)):
            keys = texts.data_keys(tx, [receipts.key_id(row["id"])]).values()
            if any(row["body_hmac"] != body_hmac(key, self.body_sha256) for key in keys):
                raise WorkupError(
                    "idempotency_conflict", "This Idempotency-Key was used with another request. Use a new one."
                )
            return str(row["id"])
        return None

    def record(self, tx: Transaction, record_id: str) -> None:
        body = body_hmac(receipts.get_or_create_key(tx, record_id), self.body_sha256)
        tx.insert(
            "wu_idempotency", key_sha256=hash_text(self.key), body_hmac=body, id=record_id, due=tx.now + _KEY_TTL_MS
        )


def body_hmac(key: bytes, body_sha256: str) -> str:
    """The body's hash is keyed, because a plain hash would let someone confirm a guess at its text."""
    return hmac.digest(key, body_sha256.encode(), "sha256").hex()
