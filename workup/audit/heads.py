"""The signed head: an Ed25519 signature over the ledger's length and last hash."""

from datetime import UTC, datetime
from typing import Literal

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field

from workup.audit.entries import FORMAT, Link, timestamp
from workup.types import limits

# The ledger's, or the access record's. The signature covers it, so that neither chain can pass for the other.
HeadKind = Literal["head", "access_head"]


class Head(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: HeadKind = "head"
    format: int = Field(FORMAT, ge=1, le=limits.EXACT_INTEGER)
    count: int = Field(ge=0, le=limits.EXACT_INTEGER)
    hash: str
    time: str
    public_key: str | None = Field(
        None, description="32 bytes in hex. An export from an earlier version may have none."
    )
    signature: str | None = Field(None, description="In hex, over the RFC 8785 form of the other fields.")

    @property
    def link(self) -> Link:
        return Link(self.count, self.hash)

    @property
    def signed_bytes(self) -> bytes:
        return rfc8785.dumps(self.model_dump(exclude={"signature"}))

    def is_signed_by(self, public_key: str) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            key.verify(bytes.fromhex(self.signature or ""), self.signed_bytes)
        except (InvalidSignature, ValueError):
            return False
        return True


def make_head(link: Link, key: Ed25519PrivateKey, kind: HeadKind = "head") -> Head:
    head = Head(kind=kind, count=link.count, hash=link.hash, time=timestamp(datetime.now(UTC)))
    head.public_key = key.public_key().public_bytes_raw().hex()
    head.signature = key.sign(head.signed_bytes).hex()
    return head
