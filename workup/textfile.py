"""Reads a text file as people really save it."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from workup.errors import SetupError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK = 1 << 16
# PDF, RTF, and the containers of Office files, old and new.
_DOCUMENTS = (b"%PDF-", b"{\\rtf", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# No Western word has four accented letters in a row. Most words in the code page of another script do.
_OTHER_SCRIPT = re.compile(rb"[\xa1-\xff][\xc0-\xff]{3}")
_UNDECODED = re.compile("[\udc80-\udcff]")
_FENCED = re.compile(r"\s*```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)


def not_text(path: Path | str) -> SetupError:
    return SetupError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 plain text.")


def _encoding(path: Path | str, blocks: Iterable[bytes]) -> str:
    """By its byte-order mark; else UTF-16 by its zero bytes; else UTF-8 or Windows-1252, by what it mostly holds.

    A damaged byte in UTF-8 does not make it Windows-1252, which would garble the rest without a word.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    valid = invalid = 0
    other_script = False
    for place, block in enumerate(blocks):
        if place == 0 and (marked := _by_opening(path, block)):
            return marked
        text = decoder.decode(block, final=len(block) < _BLOCK)
        if not text.isascii():
            invalid += (undecoded := len(_UNDECODED.findall(text)))
            valid += len(text) - len(text.encode("ascii", "ignore")) - undecoded
            other_script = other_script or bool(_OTHER_SCRIPT.search(block))
    if valid * 20 >= invalid:
        return "utf-8"
    if other_script:
        raise not_text(path)
    return "cp1252"


def _by_opening(path: Path | str, block: bytes) -> str | None:
    if block.startswith(_DOCUMENTS):
        raise not_text(path)
    if block.count(0) > len(block) // 4 and not block.startswith(tuple(mark for mark, _ in _MARKS)):
        return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
    return next((name for mark, name in _MARKS if block.startswith(mark)), None)


def file_encoding(path: Path) -> str:
    """In constant memory."""
    with path.open("rb") as file:
        return _encoding(path, iter(lambda: file.read(_BLOCK), b""))


def decode(path: Path | str, content: bytes) -> str:
    """With every kind of line ending as a newline. `path` only names the source in an error."""
    try:
        text = content.decode(_encoding(path, [content]))
    except UnicodeError:
        raise not_text(path) from None
    if "\0" in text:
        raise not_text(path)
    return re.sub("\r\n?", "\n", text)


def read_text(path: Path) -> str:
    """The file is read once, so it may be a pipe."""
    try:
        return decode(path, path.read_bytes())
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def unfenced(text: str) -> str:
    """Without the code fence that comes along when it is copied from a chat. Lines keep their numbers."""
    found = _FENCED.fullmatch(text)
    return found[1] if found else text


def tidy(text: str) -> str:
    """Without the differences that nobody can see, but which would give the model other tokens."""
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").rstrip("\0").strip().split("\n")
    return "\n".join(line.rstrip(" \t\r") for line in lines)
