"""Checks without the ledger that a signed head includes an entry, and that it extends an earlier head."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from workup.audit import entries, merkle
from workup.audit.entries import LedgerError
from workup.audit.heads import Head
from workup.audit.verification import NO_PUBLIC_KEY, Verdict

# A tree of 2^64 entries would need no more.
Proof = Annotated[list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]], Field(max_length=65)]


class Consistency(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["consistency"] = "consistency"
    head: Head = Field(description="The ledger's current signed head.")
    proof: Proof = Field(description="The RFC 9162 proof that the tree of `head` begins with the earlier tree.")


def is_included(entry: dict[str, Any], proof: list[str], size: int, root: bytes) -> bool:
    if type(seq := entry.get("seq")) is not int:
        return False
    return merkle.proves_inclusion(entries.leaf_of(entry), seq - 1, size, root, list(map(bytes.fromhex, proof)))


def verify_consistency(earlier: Head, later: Consistency, public_key: str | None = None) -> Verdict:
    """Checks that `later` extends `earlier`.

    `earlier` is the auditor's own copy, so it is checked against its own key, which may have been replaced since.
    """
    head, proof = later.head, list(map(bytes.fromhex, later.proof))
    try:
        before, root = earlier.root(), head.root(public_key or earlier.public_key)
        if not merkle.proves_consistency(earlier.count, before, head.count, root, proof):
            raise LedgerError(f"The ledger was rewritten or cut at or before entry {earlier.count}, the known head.")
    except LedgerError as error:
        return Verdict(ok=False, entries=head.count, problem=error.message)
    return Verdict(ok=True, entries=head.count, head=head, unproven=[] if public_key else [NO_PUBLIC_KEY])
