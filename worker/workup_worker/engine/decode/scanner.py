"""Follows a JSON text byte by byte: where it ends, where it could be closed, and how it is spaced."""

import copy

from workup.types import limits

_CLOSERS = {ord("{"): b"}", ord("["): b"]"}
_SPACE = b" \t\r\n"
_QUOTE, _BACKSLASH = b'"\\'


class JsonScanner:
    """It does not check syntax.

    Text before the first `{` is skipped, unless `any_value` allows other kinds of value.
    """

    def __init__(self, any_value: bool) -> None:
        self._any_value = any_value
        self._escaped = False
        self._word_start: int | None = None
        self.data = bytearray()
        self.done = False
        self.too_deep = False
        self.in_string = False
        # Whether the open string, or else the last string, is a key.
        self.in_key = False
        # What would close the brackets that are open, innermost first.
        self.closers = b""
        # The last byte outside a string that is not whitespace, and the whitespace since then.
        self.last_symbol = 0
        self.whitespace = b""
        # The whitespace that most recently followed each such byte, by depth.
        self._whitespace_after: dict[tuple[int, int], bytes] = {}
        # The end of each complete value inside the outermost one, with the closers that it needs.
        self.close_points: list[tuple[int, bytes]] = []

    def feed(self, piece: bytes) -> bytes:
        """Returns the part of the piece that belongs to the text: all of it, unless the value ends inside."""
        start = len(self.data)
        for byte in piece:
            self.data.append(byte)
            if self.in_string:
                self._inside_string(byte)
            elif self.closers:
                self._inside_brackets(byte)
            else:
                self._outside(byte)
            if self.done:
                break
        return bytes(self.data[start:])

    def fork(self) -> "JsonScanner":
        """Returns a copy for trying draft tokens.

        It omits the text so far, so its cost does not grow with the output.
        """
        fork = copy.copy(self)
        fork.data, fork.close_points, fork._whitespace_after, fork._word_start = (
            bytearray(),
            [],
            dict(self._whitespace_after),
            None,
        )
        return fork

    def likely_whitespace(self) -> bytes:
        """Returns the whitespace that is likely to follow `last_symbol`, judging by the text so far."""
        depth = len(self.closers)
        if (known := self._whitespace_after.get((self.last_symbol, depth))) is not None:
            return known
        if self.last_symbol == ord(","):
            return self._whitespace_after.get((ord("{" if self.closers.startswith(b"}") else "["), depth)) or b" "
        if self.last_symbol in _CLOSERS and b"\n" in (first := self._whitespace_after.get((ord("{"), 1), b"")):
            return b"\n" + first.rpartition(b"\n")[2] * depth
        return self._whitespace_after.get((self.last_symbol, 1), b" ") if self.last_symbol == ord(":") else b""

    def _outside(self, byte: int) -> None:
        if byte == ord("{") or (self._any_value and not self.last_symbol and byte in b'["'):
            self._inside_brackets(byte)
        elif byte not in _SPACE:
            self.last_symbol = byte

    def _inside_string(self, byte: int) -> None:
        if self._escaped or byte == _BACKSLASH:
            self._escaped = not self._escaped
        elif byte == _QUOTE:
            self.in_string = False
            if not self.in_key:
                self._value_ends(len(self.data))

    def _inside_brackets(self, byte: int) -> None:
        if self._word_start is not None and byte in _SPACE + b",]}":
            # Only now is a number known to be whole.
            self._word_start = None
            self._value_ends(len(self.data) - 1)
        if byte in _SPACE:
            self.whitespace = self.whitespace[-63:] + bytes([byte])
            return
        self._whitespace_after[self.last_symbol, len(self.closers)] = self.whitespace
        if byte == _QUOTE:
            self.in_string = True
            self.in_key = self.closers.startswith(b"}") and self.last_symbol in b"{,"
        elif byte in _CLOSERS:
            self.closers = _CLOSERS[byte] + self.closers
            self.done = self.too_deep = len(self.closers) > limits.BODY_DEPTH
        elif byte in b"]}":
            self.closers = self.closers[1:]
            self._value_ends(len(self.data))
        elif byte not in b",:":
            self._word_start = self._word_start or len(self.data) - 1
            if self.data[self._word_start : self._word_start + 6] in (b"true", b"false", b"null"):
                self._word_start = None
                self._value_ends(len(self.data))
        self.last_symbol, self.whitespace = byte, b""

    def _value_ends(self, end: int) -> None:
        if self.closers:
            self.close_points.append((end, self.closers))
        else:
            self.done = True
