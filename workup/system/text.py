"""Reads a text file as people really save it."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import chardet

from workup.errors import SetupError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_FENCED = re.compile(r"\s*```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)
_warn_once = cache(logging.getLogger(__name__).warning)


def not_text(path: Path | str) -> SetupError:
    return SetupError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 plain text.")


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """A failure in the block is told as that file's."""
    try:
        yield
    except UnicodeError:
        raise not_text(path) from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def encoding_of(path: Path | str, content: bytes) -> str:
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False)
    if found["encoding"] is None:
        raise not_text(path)
    # Another code page, or UTF-8 with a damaged byte, looks the same.
    if found["encoding"] == "cp1252" and not content.isascii():
        _warn_once("%r is not UTF-8, so it is read as Windows-1252. Check its accented letters.", str(path))
    return found["encoding"]


def read_text(path: Path | str, source: Callable[[], bytes] | None = None) -> str:
    """With every kind of line ending as a newline. It is read once, so it may be a pipe."""
    with reading(path):
        content = source() if source else Path(path).read_bytes()
        text = content.decode(encoding_of(path, content))
    if "\0" in text:
        raise not_text(path)
    return re.sub("\r\n?", "\n", text)


def unfenced(text: str) -> str:
    """Without the code fence that comes along when it is copied from a chat. Lines keep their numbers."""
    found = _FENCED.fullmatch(text)
    return found[1] if found else text


def tidy(text: str) -> str:
    """Without the differences that nobody can see, but which would give the model other tokens."""
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").rstrip("\0").strip().split("\n")
    return "\n".join(line.rstrip(" \t\r") for line in lines)
