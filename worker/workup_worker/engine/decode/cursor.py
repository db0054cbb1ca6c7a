"""The current position in a JSON text. A cursor is immutable, so trying a token needs no copy."""

import json
from typing import NamedTuple

from workup.schemas.traversal import JsonPath

QUOTE, COMMA, _BACKSLASH, _COLON = b'",\\:'
_SPACE = b" \t\r\n"


class JsonCursor(NamedTuple):
    """The text must be one that a JSON grammar allows."""

    # The path of the value that is being written, or that would come next.
    path: JsonPath = ()
    # What has been written of the open string or key. None outside one.
    string: bytes | None = None
    escaped: bool = False
    # Whether the open string, or else the next string, is a key.
    at_key: bool = False

    @property
    def in_value(self) -> bool:
        return self.string is not None and not self.at_key

    def closes(self, byte: int) -> bool:
        return self.string is not None and byte == QUOTE and not self.escaped

    def is_value(self, byte: int) -> bool:
        """Whether the byte would be a part of a string, a number, a boolean or a null."""
        return not self.at_key and (self.string is not None or byte not in _SPACE + b"{}[],")

    def after(self, byte: int) -> "JsonCursor":
        path = self.path
        if self.closes(byte):
            return JsonCursor((*path[:-1], _key(self.string)) if self.at_key else path, at_key=self.at_key)
        if self.string is not None:
            return JsonCursor(path, self.string + bytes([byte]), byte == _BACKSLASH and not self.escaped, self.at_key)
        if byte == QUOTE:
            return JsonCursor(path, b"", at_key=self.at_key)
        if byte in b"{[":
            return JsonCursor((*path, 0)) if byte == ord("[") else JsonCursor((*path, ""), at_key=True)
        if byte in b"}]":
            return JsonCursor(path[:-1])
        if byte == COMMA and path:
            return (
                JsonCursor((*path[:-1], path[-1] + 1)) if isinstance(path[-1], int) else JsonCursor(path, at_key=True)
            )
        return JsonCursor(path) if byte == _COLON else self


def _key(spelt: bytes | None) -> str:
    try:
        return str(json.loads(b'"' + (spelt or b"") + b'"'))
    except ValueError:  # The key is invalid, and the grammar will refuse its token.
        return ""
