"""The ledger's Merkle tree in the database. A leaf is the 32 bytes of an entry's hash.

Only the larger subtrees are stored. The others are computed from the entries.
"""

from workup.audit import entries, merkle
from workup.db import Transaction

# The smallest subtree that is stored.
MIN_STORED_SUBTREE = 64
_NODE = "SELECT hash FROM wu_tree WHERE size = :size AND start = :start"
_LINES = "SELECT seq, line FROM wu_ledger WHERE seq > :start AND seq <= :end"


class StoredTree:
    """Reads and caches subtree hashes within one transaction. Pass its `subtree` to the proofs in `merkle`."""

    def __init__(self, tx: Transaction) -> None:
        self._tx, self._known = tx, dict[tuple[int, int], bytes]()

    def subtree(self, start: int, end: int) -> bytes:
        if (start, end) not in self._known:
            self._known[start, end] = self._find(start, end)
        return self._known[start, end]

    def _find(self, start: int, end: int) -> bytes:
        if (size := end - start) == 1:
            first = start - start % MIN_STORED_SUBTREE
            for row in self._tx.rows(_LINES, start=first, end=first + MIN_STORED_SUBTREE):
                self._known[row["seq"] - 1, row["seq"]] = merkle.leaf_hash(entries.leaf_of(entries.parse(row["line"])))
            return self._known.get((start, end), merkle.EMPTY)
        if (
            size >= MIN_STORED_SUBTREE
            and size.bit_count() == 1
            and (stored := self._tx.value(_NODE, size=size, start=start))
        ):
            return bytes(stored)
        middle = merkle.split(start, end)
        return merkle.node_hash(self.subtree(start, middle), self.subtree(middle, end))


def extend(tx: Transaction, count: int) -> None:
    """Stores the subtrees that the first `count` entries have completed."""
    done = tx.value("SELECT max(start) + :size FROM wu_tree WHERE size = :size", size=MIN_STORED_SUBTREE) or 0
    for end in range(done + MIN_STORED_SUBTREE, count + 1, MIN_STORED_SUBTREE):
        size, tree = MIN_STORED_SUBTREE, StoredTree(tx)
        while end % size == 0:
            tx.insert("wu_tree", size=size, start=end - size, hash=tree.subtree(end - size, end))
            size *= 2
