"""Checks a PDF's streams for damage. PDFium silently reads only part of a damaged stream, so text would be lost."""

import re
import zlib
from collections.abc import Iterator

from workup.errors import JobError
from workup.media.letters.content import invalid_media_error

_MAX_BYTES = 250_000_000
_CHUNK_BYTES = 16_384
_START = re.compile(rb">>\s*+stream *+(?:\r\n?|\n)")
_DEFLATED = re.compile(rb"/Filter\s*+\[?\s*+/FlateDecode")
_ZLIB_HEADERS = (b"x\x01", b"x\x9c", b"x\xda")
# Some programs end a stream with this sync-flush marker instead of a final block.
_FLUSHED = b"\0\0\xff\xff"


def check(data: bytes) -> None:
    """The PDF must not be encrypted. Raises `JobError` or `zlib.error`."""
    size = 0
    for dictionary, stream in _streams(data):
        if not _DEFLATED.search(dictionary):
            if stream.startswith(_ZLIB_HEADERS) and not re.search(rb"/Filter\s*+[\[\d]|/Image", dictionary):
                raise _damaged()
            continue
        inflater = zlib.decompressobj()
        for start in range(0, len(stream), _CHUNK_BYTES):
            size += 0 if inflater.eof else len(inflater.decompress(stream[start : start + _CHUNK_BYTES]))
            if size > _MAX_BYTES:
                raise JobError("media_too_large", f"it has more than the limit of {_MAX_BYTES:,} bytes when unpacked")
        if not (inflater.eof or stream.isspace() or not stream or stream.rstrip().endswith(_FLUSHED)):
            raise _damaged()


def _streams(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while found := _START.search(data, at):
        before, end = data[at : found.start()], data.find(b"endstream", found.end())
        # Outside a stream, a long run of zero bytes is damage, unless it is in a colour palette.
        if end < 0 or b"endstream" in before or (bytes(32) in before and b"/Indexed" not in before):
            raise _damaged()
        yield before.rpartition(b"endobj")[2], data[found.end() : end]
        at = end + len(b"endstream")
    if b"endstream" in data[at:]:
        raise _damaged()


def _damaged() -> JobError:
    return invalid_media_error("it is damaged, so get it again from its sender")
