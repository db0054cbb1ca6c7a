"""Ledger entries, which form a hash chain: each includes the hash of the entry before it."""

import json
from datetime import datetime
from typing import Any, NamedTuple

import rfc8785

from workup.errors import WorkupError
from workup.types import hash_structure

FORMAT = 1


class ChainLink(NamedTuple):
    """A position in a hash chain: the number of entries so far, and the hash of the last one."""

    count: int  # type: ignore[assignment]
    hash: str


GENESIS = ChainLink(0, "0" * 64)


class LedgerError(WorkupError):
    """`seq` is the first entry that cannot be trusted, where one can be named."""

    def __init__(self, message: str, seq: int | None = None) -> None:
        super().__init__("ledger_broken", message)
        self.seq = seq


def timestamp(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def append(head: ChainLink, time: datetime, facts: dict[str, Any]) -> tuple[str, ChainLink]:
    """Returns the line of the entry that follows `head`, and the new head."""
    entry = {"format": FORMAT, "seq": head.count + 1, "prev": head.hash, "time": timestamp(time), **facts}
    link = ChainLink(head.count + 1, hash_structure(entry))
    return rfc8785.dumps({**entry, "hash": link.hash}).decode(), link


def parse(line: str) -> dict[str, Any] | None:
    """Returns None unless the line is one JSON object. A duplicate key is refused, since parsers disagree about it."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    try:
        value = json.loads(line, object_pairs_hook=unique)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def hash_matches(entry: dict[str, Any]) -> bool:
    """Whether the entry's `hash` matches its other fields."""
    try:
        return entry.get("hash") == hash_structure({name: value for name, value in entry.items() if name != "hash"})
    except (ValueError, RecursionError):
        return False


def leaf_of(entry: dict[str, Any] | None) -> bytes:
    """Returns the entry's leaf in the Merkle tree.

    A damaged entry must not stop every job, so it gets a leaf too, which no proof matches.
    """
    try:
        return bytes.fromhex(str((entry or {}).get("hash")))
    except ValueError:
        return b""


def verify_next(head: ChainLink, entry: dict[str, Any] | None) -> ChainLink:
    """Returns the head after this entry. Raises `LedgerError` unless the entry is intact and follows `head`."""
    seq = head.count + 1
    if entry is None or not hash_matches(entry):
        raise LedgerError(f"Entry {seq} was changed: its hash does not match its content.", seq)
    if entry.get("format") != FORMAT:
        raise LedgerError(f"Entry {seq} has a format that this version does not know. Upgrade Workup.", seq)
    if (found := entry.get("seq")) != seq:
        found = found if isinstance(found, int) else "another"
        raise LedgerError(f"Entry {seq} was dropped or reordered: entry {found} is in its place.", seq)
    if entry.get("prev") != head.hash:
        changed = max(1, head.count)
        raise LedgerError(
            f"Entry {changed} was changed and hashed again, or entry {seq} was: they do not link.", changed
        )
    return ChainLink(seq, entry["hash"])
