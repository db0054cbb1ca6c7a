"""The values that a marked string may take, as JSON spells them, in an order that makes them a trie."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator
from typing import Protocol


def spelt(text: str) -> bytes:
    """Between its quotation marks. The grammar takes no raw DEL."""
    return json.dumps(text, ensure_ascii=False)[1:-1].replace("\x7f", "\\u007f").encode()


class Values(Protocol):
    """What one mark allows. A value may be there several times."""

    def count(self, value: bytes) -> int: ...

    def count_beginning(self, begun: bytes) -> int: ...

    def continuations(self, begun: bytes, among: Container[bytes]) -> Iterable[bytes]:
        """Those with which some value goes on, the empty one included. `among` holds each prefix of its members."""

    def is_too_long(self, begun: bytes) -> bool:
        """Whether a value could begin so if there were no limit to its length."""


class Phrases:
    """A fixed set of values."""

    def __init__(self, values: Iterable[str]) -> None:
        self._sorted = sorted(set(map(spelt, values)))

    def _range(self, begun: bytes) -> range:
        # No UTF-8 has that byte.
        return range(bisect_left(self._sorted, begun), bisect_left(self._sorted, begun + b"\xff"))

    def values(self, begun: bytes) -> Iterator[bytes]:
        """Those that begin so."""
        return (self._sorted[at] for at in self._range(begun))

    def count(self, value: bytes) -> int:
        return int(next(self.values(value), None) == value)

    def count_beginning(self, begun: bytes) -> int:
        return len(self._range(begun))

    def continuations(self, begun: bytes, among: Container[bytes]) -> Iterator[bytes]:
        pending = [b""]
        while pending:
            yield (head := pending.pop())
            pending += [more for byte in self._next_bytes(begun + head) if (more := head + byte) in among]

    def is_too_long(self, begun: bytes) -> bool:
        return False

    def _next_bytes(self, begun: bytes) -> Iterator[bytes]:
        at = bisect_right(self._sorted, begun)
        while at < len(self._sorted) and (value := self._sorted[at]).startswith(begun):
            yield (byte := value[len(begun) : len(begun) + 1])
            at = bisect_left(self._sorted, begun + byte + b"\xff", at)
