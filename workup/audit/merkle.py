"""The Merkle tree of RFC 9162, section 2.1. Leaves count from 0, and a range leaves out its end."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

# A function that returns the hash of a range of leaves.
Subtree = Callable[[int, int], bytes]
EMPTY = hashlib.sha256().digest()


def leaf_hash(leaf: bytes) -> bytes:
    return hashlib.sha256(b"\0" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def split(start: int, end: int) -> int:
    """Returns where the right subtree begins: after the largest power of two that is less than the range's size."""
    return start + (1 << (end - start - 1).bit_length() - 1)


class Frontier:
    """The roots of a tree's perfect subtrees, largest first. They are enough to append to it."""

    def __init__(self, size: int = 0, subtree: Subtree | None = None) -> None:
        self.size, self._roots = size, [subtree(*each) for each in _perfect_ranges(size)] if subtree else []

    def append(self, leaf: bytes) -> None:
        self._roots.append(leaf_hash(leaf))
        self.size += 1
        for _ in range((self.size & -self.size).bit_length() - 1):
            self._roots[-2:] = [node_hash(*self._roots[-2:])]

    @property
    def root(self) -> bytes:
        found = self._roots[-1] if self._roots else EMPTY
        for left in reversed(self._roots[:-1]):
            found = node_hash(left, found)
        return found


def inclusion_proof(index: int, size: int, subtree: Subtree) -> list[bytes]:
    return [subtree(*sibling) for sibling in _descend(index + 1, size, to_leaf=True)[1]]


def consistency_proof(earlier: int, size: int, subtree: Subtree) -> list[bytes]:
    """Proves that the tree of `size` leaves begins with the tree of `earlier` leaves."""
    if earlier in (0, size):
        return []
    start, siblings = _descend(earlier, size, to_leaf=False)
    return [subtree(*each) for each in [(start, earlier)] * bool(start) + siblings]


def proves_inclusion(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size:
        return False
    return _climb(leaf_hash(leaf), index, _descend(index + 1, size, to_leaf=True)[1], proof)[1] == root


def proves_consistency(earlier: int, earlier_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if earlier in (0, size):
        return not proof and earlier_root == (root if earlier else EMPTY)
    if not (0 < earlier < size and proof):
        return False
    start, siblings = _descend(earlier, size, to_leaf=False)
    first, *rest = proof if start else [earlier_root, *proof]
    return _climb(first, start, siblings, rest) == (earlier_root, root)


def _descend(boundary: int, size: int, to_leaf: bool) -> tuple[int, list[tuple[int, int]]]:
    """Walks from the root to the largest subtree that ends at `boundary`, or on to that subtree's last leaf.

    Returns where the node that it reached begins, and the ranges of the siblings on the way, lowest first.
    """
    start, end, siblings = 0, size, []
    while end - start > 1 and (to_leaf or end != boundary):
        if boundary <= (middle := split(start, end)):
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return start, siblings[::-1]


def _climb(
    node: bytes, start: int, siblings: list[tuple[int, int]], proof: Sequence[bytes]
) -> tuple[bytes, bytes] | tuple[None, None]:
    """Hashes up from a node. Returns the root of the leaves up to the node's end, and the root of the whole tree."""
    if len(proof) != len(siblings):
        return None, None
    before = whole = node
    for (begins, _), sibling in zip(siblings, proof, strict=True):
        if begins < start:
            before, whole = node_hash(sibling, before), node_hash(sibling, whole)
        else:
            whole = node_hash(whole, sibling)
    return before, whole


def _perfect_ranges(size: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < size:
        yield start, (start := start + (1 << (size - start).bit_length() - 1))
