"""Reads users' text files, whatever their encoding, byte-order mark and line endings."""

import codecs
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import chardet

from workup.errors import SetupError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS = (*(f"cp{page}" for page in range(1250, 1259)), "cp874", "cp932", "gb18030", "cp949", "big5hkscs")
# chardet mistakes a short text such as `5 µg ± 2` for Thai, but gives such guesses a very low confidence.
_MIN_CONFIDENCE = 0.05
_FENCE = re.compile(r"\s*```\w*\s*")
_FENCED = re.compile(r"\s*```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)
_warn_once = cache(logging.getLogger(__name__).warning)


def not_text_error(path: Path | str, cause: str) -> SetupError:
    return SetupError(f"{path} is not text that can be read: {cause}. Save it as UTF-8 plain text, or give --encoding.")


@contextmanager
def explain_read_errors(path: Path | str) -> Iterator[None]:
    """Turns a read or decoding error in the block into a `SetupError` that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise not_text_error(path, f"it is not valid {getattr(error, 'encoding', 'in its encoding')}") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def codec_name(typed: str) -> str:
    """Python's name for an encoding that a user has named. Raises `ValueError` if there is none."""
    try:
        "a".encode(typed)
    except (LookupError, ValueError):
        raise ValueError("no such encoding. Give one such as utf-8, cp1251 or mac-roman") from None
    return codecs.lookup(typed).name


def detect_encoding(path: Path | str, content: bytes) -> str:
    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE + _WINDOWS,
        no_match_encoding=None,
        compat_names=False,
    )
    encoding, kind = found["encoding"], found["mime_type"]
    if encoding is None and kind == "application/octet-stream":
        raise not_text_error(path, "it has many control characters, such as a terminal's colour codes or binary data")
    if encoding is None:
        raise not_text_error(path, f"it looks like {kind}")
    if encoding in _WINDOWS and not content.isascii():
        if found["confidence"] < _MIN_CONFIDENCE and content.decode(encoding) != content.decode("cp1252", "replace"):
            raise not_text_error(path, "it is not UTF-8, and its encoding cannot be told (Western Windows uses cp1252)")
        _warn_once("%r is not UTF-8, so it is read as %s. If that is wrong, save it as UTF-8.", str(path), encoding)
    return encoding


def read_text(path: Path | str, source: Callable[[], bytes] | None = None, *, encoding: str | None = None) -> str:
    """Converts every kind of line ending to a newline. The file is read only once, so it may be a pipe."""
    with explain_read_errors(path):
        content = source() if source else Path(path).read_bytes()
        encoding = encoding or detect_encoding(path, content)
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
            raise not_text_error(path, f"line {line} is not valid {encoding}") from None
    if "\0" in text:
        raise not_text_error(path, "it holds a null character")
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))


def numbered_lines(path: Path, file: IO[str], longest: int) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
        if len(line.removesuffix("\n")) > longest:
            raise SetupError(f"{path}, line {number}: over {longest:,} characters. Shorten or remove it.")
        # Files that were concatenated keep their byte-order marks.
        yield number, line.removeprefix("\ufeff")


def is_code_fence(line: str) -> bool:
    return bool(_FENCE.fullmatch(line))


def strip_code_fence(text: str) -> str:
    """Removes the Markdown code fence around text that was copied from a chat. Line numbers do not change."""
    found = _FENCED.fullmatch(text)
    return found[1] if found else text


def normalize_text(text: str) -> str:
    """Removes invisible differences, such as trailing spaces, that would give the model different tokens."""
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").rstrip("\0").strip().split("\n")
    return "\n".join(line.rstrip(" \t\r") for line in lines)
