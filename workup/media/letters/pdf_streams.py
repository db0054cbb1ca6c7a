"""Checks a PDF's streams. PDFium reads a damaged one as far as it can and reports nothing, so text would be missing."""

import re
import zlib
from collections.abc import Iterator

from workup.errors import JobError
from workup.media.letters.content import refusal

_MOST_BYTES = 250_000_000
_PIECE = 16_384
_START = re.compile(rb">>\s*+stream *+(?:\r\n?|\n)")
_DEFLATED = re.compile(rb"/Filter\s*+\[?\s*+/FlateDecode")
_ZLIB_HEADERS = (b"x\x01", b"x\x9c", b"x\xda")
# Some programs end a stream with this, in place of its last block.
_FLUSHED = b"\0\0\xff\xff"


def check(data: bytes) -> None:
    """For a PDF that is not encrypted. Raises `JobError` or `zlib.error`."""
    size = 0
    for dictionary, stream in _streams(data):
        if not _DEFLATED.search(dictionary):
            if stream.startswith(_ZLIB_HEADERS) and not re.search(rb"/Filter\s*+[\[\d]|/Image", dictionary):
                raise _damaged()
            continue
        inflater = zlib.decompressobj()
        for start in range(0, len(stream), _PIECE):
            size += 0 if inflater.eof else len(inflater.decompress(stream[start : start + _PIECE]))
            if size > _MOST_BYTES:
                raise JobError("media_too_large", f"it has more than the limit of {_MOST_BYTES:,} bytes when unpacked")
        if not (inflater.eof or stream.isspace() or not stream or stream.rstrip().endswith(_FLUSHED)):
            raise _damaged()


def _streams(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while found := _START.search(data, at):
        before, end = data[at : found.start()], data.find(b"endstream", found.end())
        # Outside a stream, only a palette of colours has many zeros in a row.
        if end < 0 or b"endstream" in before or (bytes(32) in before and b"/Indexed" not in before):
            raise _damaged()
        yield before.rpartition(b"endobj")[2], data[found.end() : end]
        at = end + len(b"endstream")
    if b"endstream" in data[at:]:
        raise _damaged()


def _damaged() -> JobError:
    return refusal("it is damaged, so get it again from its sender")
