"""Checks a ledger export, in one pass and constant memory, and says what the check leaves unproven."""

import json
from collections.abc import Callable, Iterable
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationError

from workup.audit import entries, merkle
from workup.audit.entries import LedgerError
from workup.audit.heads import Head, HeadKind
from workup.audit.narrative import ReviewerTally

NO_PUBLIC_KEY = "Who made this export. Without the public key, anyone could have written and signed all of it."
_HASH_CHAIN_NAMES = {"head": "the ledger", "access_head": "the access log"}


class Verdict(BaseModel):
    ok: bool = Field(description="Whether every check passed.")
    entries: int = Field(description="How many ledger entries the check covered.")
    problem: str | None = Field(default=None, description="The first problem that was found.")
    first_bad_entry: int | None = Field(default=None, description="The first entry that cannot be trusted, if known.")
    head: Head | None = Field(default=None, description="The signed head that was checked.")
    unproven: list[str] = Field(default=[], description="What this check does not prove, in plain sentences.")
    people: list[str] = Field(
        default=[], description="Who amended, signed and rejected: totals for a ledger, and each step for evidence."
    )


def verify(
    lines: Iterable[str],
    public_key: str | None = None,
    known_head: Head | None = None,
    on_entry: Callable[[dict[str, Any]], None] = lambda entry: None,
    kind: HeadKind = "head",
) -> Verdict:
    """Verifies an export. Take `public_key` and `known_head` from elsewhere, as a forger could re-sign an export."""
    link, head, tally, tree = entries.GENESIS, None, ReviewerTally(), merkle.Frontier()
    try:
        for line in filter(str.strip, lines):
            entry = entries.parse(line)
            if head:
                raise LedgerError(f"Entry {link.count + 1} comes after the head, which must be last.", link.count + 1)
            if entry and entry.get("kind") in get_args(HeadKind) and "seq" not in entry:
                head = _parse_head(entry)
                if head.kind != kind:
                    raise LedgerError(
                        f"This is an export of {_HASH_CHAIN_NAMES[head.kind]}, and not of {_HASH_CHAIN_NAMES[kind]}."
                    )
                continue
            link = entries.verify_next(link, entry)
            tree.append(entries.leaf_of(entry))
            on_entry(entry or {})
            tally.add(entry or {})
            if known_head and known_head.count == link.count and known_head.hash != link.hash:
                raise LedgerError(f"The ledger was rewritten at or before entry {link.count}: the known head differs.")
        _check_end(link, head, public_key, known_head)
        if head and head.checkpoint and head.root() != tree.root:
            raise LedgerError("The head's checkpoint is not the root of these entries.")
    except LedgerError as error:
        return Verdict(ok=False, entries=link.count, problem=error.message, first_bad_entry=error.seq, head=head)

    unproven = []
    if not public_key:
        unproven.append(NO_PUBLIC_KEY)
    if not known_head:
        unproven.append(
            "That this is the latest ledger, and that the key's holder never rewrote it. Give a known head."
        )
    elif known_head.count < link.count:
        unproven.append(f"That the key's holder never rewrote the entries after {known_head.count}, the known head.")
    return Verdict(ok=True, entries=link.count, head=head, unproven=unproven, people=tally.sentences())


def _parse_head(fields: dict[str, Any]) -> Head:
    try:
        return Head.model_validate_json(json.dumps(fields), strict=True)
    except ValidationError:
        raise LedgerError("The head was changed: it is not in the documented form.") from None


def _check_end(link: entries.ChainLink, head: Head | None, public_key: str | None, known_head: Head | None) -> None:
    following = link.count + 1
    if head is None:
        raise LedgerError(f"The export was cut: it has no head, and entry {following} on may be missing.", following)
    if (key := public_key or head.public_key) and not head.is_signed_by(key):
        raise LedgerError("The head was changed, or was not signed with this key.")
    if (expected := max(head.count, known_head.count if known_head else 0)) > link.count:
        raise LedgerError(f"Entry {following} on was cut from the end: the head counts {expected}.", following)
    if head.count < link.count:
        raise LedgerError(f"Entry {head.count + 1} was added: the head counts {head.count}.", head.count + 1)
    if head.hash != link.hash:
        raise LedgerError(
            f"Entry {link.count} or one before was changed and hashed again: the head differs.", link.count
        )
