"""The values that a marked string may take, JSON-encoded and sorted so that they can be searched like a trie."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator
from typing import Protocol


def json_encoded(text: str) -> bytes:
    """The bytes between the quotation marks of the text's JSON form. DEL is escaped, as the grammar requires."""
    return json.dumps(text, ensure_ascii=False)[1:-1].replace("\x7f", "\\u007f").encode()


class AllowedValues(Protocol):
    """The values that one mark allows. A value may occur more than once."""

    def count(self, value: bytes) -> int: ...

    def count_beginning(self, prefix: bytes) -> int: ...

    def continuations(self, prefix: bytes, among: Container[bytes]) -> Iterable[bytes]:
        """The members of `among` that extend `prefix` towards an allowed value, including the empty one.

        `among` must contain every prefix of each of its members.
        """

    def is_too_long(self, prefix: bytes) -> bool:
        """Whether a value could start with `prefix` if there were no length limit."""


class PhraseTrie:
    """A fixed set of values."""

    def __init__(self, values: Iterable[str]) -> None:
        self._sorted = sorted(set(map(json_encoded, values)))

    def _range(self, prefix: bytes) -> range:
        # The byte 0xFF never occurs in UTF-8, so it sorts after every continuation.
        return range(bisect_left(self._sorted, prefix), bisect_left(self._sorted, prefix + b"\xff"))

    def values(self, prefix: bytes) -> Iterator[bytes]:
        """The values that start with `prefix`."""
        return (self._sorted[at] for at in self._range(prefix))

    def count(self, value: bytes) -> int:
        return int(next(self.values(value), None) == value)

    def count_beginning(self, prefix: bytes) -> int:
        return len(self._range(prefix))

    def continuations(self, prefix: bytes, among: Container[bytes]) -> Iterator[bytes]:
        pending = [b""]
        while pending:
            yield (head := pending.pop())
            pending += [more for byte in self._next_bytes(prefix + head) if (more := head + byte) in among]

    def is_too_long(self, prefix: bytes) -> bool:
        return False

    def _next_bytes(self, prefix: bytes) -> Iterator[bytes]:
        at = bisect_right(self._sorted, prefix)
        while at < len(self._sorted) and (value := self._sorted[at]).startswith(prefix):
            yield (byte := value[len(prefix) : len(prefix) + 1])
            at = bisect_left(self._sorted, prefix + byte + b"\xff", at)
