"""The signed head: an Ed25519 signature over the ledger's length, last hash and Merkle root."""

from datetime import UTC, datetime
from typing import Literal

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ConfigDict, Field

from workup.audit import checkpoints
from workup.audit.entries import FORMAT, ChainLink, LedgerError, timestamp
from workup.audit.keyfile import is_valid_signature
from workup.types import limits

# Whether a head is the ledger's or the access log's. The signature covers this, so that neither hash chain can be
# passed off as the other.
HeadKind = Literal["head", "access_head"]


class Head(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: HeadKind = Field("head", description="`head` for the ledger, and `access_head` for the access log.")
    format: int = Field(FORMAT, ge=1, le=limits.EXACT_INTEGER, description="The format of the entries.")
    count: int = Field(ge=0, le=limits.EXACT_INTEGER, description="The number of entries.")
    hash: str = Field(description="The hash of the last entry.")
    time: str = Field(description="When the head was signed.")
    public_key: str | None = Field(
        None, description="The Ed25519 public key, in hex. An export from an earlier version may have none."
    )
    checkpoint: str | None = Field(
        None, exclude_if=lambda value: value is None, description="The ledger's Merkle root, as a C2SP checkpoint."
    )
    signature: str | None = Field(None, description="The signature in hex, over the RFC 8785 form of the other fields.")

    @property
    def link(self) -> ChainLink:
        return ChainLink(self.count, self.hash)

    @property
    def signed_bytes(self) -> bytes:
        return rfc8785.dumps(self.model_dump(exclude={"signature"}))

    def is_signed_by(self, public_key: str) -> bool:
        return is_valid_signature(self.signature, self.signed_bytes, public_key)

    def root(self, public_key: str | None = None) -> bytes:
        """Returns the ledger's Merkle root. Raises `LedgerError` unless `public_key`, or the head's own, signed it."""
        if not self.checkpoint:
            raise LedgerError("The head has no checkpoint, so only an export can be checked against it.")
        found = checkpoints.verify_note(self.checkpoint, key := public_key or self.public_key or "")
        if not (found and found.size == self.count and self.is_signed_by(key)):
            raise LedgerError("The head was changed, or was not signed with this key.")
        return found.root


def make_head(link: ChainLink, key: Ed25519PrivateKey, kind: HeadKind = "head", root: bytes | None = None) -> Head:
    head = Head(kind=kind, count=link.count, hash=link.hash, time=timestamp(datetime.now(UTC)))
    head.public_key = key.public_key().public_bytes_raw().hex()
    head.checkpoint = checkpoints.sign(checkpoints.Checkpoint(link.count, root), key) if root else None
    head.signature = key.sign(head.signed_bytes).hex()
    return head
