"""Reads a text file as people really save it."""

import codecs
from pathlib import Path

from workup.errors import SetupError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(path: Path) -> str:
    """By its byte-order mark; else UTF-16 by its zero bytes, UTF-8 if all of it is, or Windows-1252."""
    with path.open("rb") as file:
        block = file.read(1 << 16)
        for mark, name in _MARKS:
            if block.startswith(mark):
                return name
        if block.count(0) > len(block) // 4:
            return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = file.read(1 << 16)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


def read_text(path: Path) -> str:
    """The whole file, with every kind of line ending as a newline."""
    try:
        text = path.read_text(encoding_of(path))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 plain text.")
    return text
