"""Turns files into content parts. A file's type comes from its suffix, and only the server inspects its contents."""

import base64
import mimetypes
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from workup.errors import WorkupError
from workup.system import codec_name
from workup.types import Message
from workup.types.media import DOCX_TYPE, TEXT_TYPES

AnyPath = str | os.PathLike[str]

# The highest value of WORKUP_MAX_MEDIA_BYTES. No server accepts more, so larger files are not read into memory.
_MAX_BYTES = 200_000_000

# Python's built-in table is the same on every machine, unlike the system's. These entries add to it or correct it.
_TYPES = mimetypes.MimeTypes()
_TYPES.types_map[True].update(
    {".webp": "image/webp", ".jfif": "image/jpeg", ".hif": "image/heif"}
    | {".m4a": "audio/mp4", ".flac": "audio/flac", ".ogg": "audio/ogg", ".oga": "audio/ogg", ".weba": "audio/webm"}
    | {".amr": "audio/amr", ".caf": "audio/x-caf"}
    | {".m4v": "video/mp4", ".mkv": "video/x-matroska", ".ogv": "video/ogg", ".3gp": "video/3gpp"}
    | {".docx": DOCX_TYPE, **TEXT_TYPES}
)
_UNSUPPORTED_DOCUMENTS = (".doc", ".rtf", ".odt", ".pages")


def attach(
    text: str | Sequence[Message | dict[str, Any]], files: AnyPath | Iterable[AnyPath], encoding: str | None = None
) -> list[Message]:
    """Attaches letters, images, video or audio to a text (which may be empty) or to the last user message of a chat.

    Give the result as a request's `case` or `messages`. Each file's name is sent too, without its folder. `encoding` is
    the encoding of any text files. By default the server detects it.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(each) for each in files]
    check_total_size(sum(attachment_size(path, str(path)) for path in paths))
    parts = [_content_part(path, encoding) for path in paths]
    turns = [Message(role="user", content=text)] if isinstance(text, str) else list(map(Message.model_validate, text))
    if not parts:
        return turns
    last = max((place for place, turn in enumerate(turns) if turn.role == "user"), default=None)
    if last is None:
        return [*turns, Message(role="user", content=parts)]
    if isinstance(existing := turns[last].content, list):
        content = [*existing, *parts]
    else:
        # The files go before the text, as they do in a stage's prompt.
        content = [*parts, {"type": "text", "text": existing}] if existing else parts
    turns[last] = turns[last].model_copy(update={"content": content})
    return turns


def is_binary_attachment(path: Path) -> bool:
    return _mime_type(path).startswith(("image/", "video/", "audio/", "application/pdf", DOCX_TYPE))


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in TEXT_TYPES


def attachment_size(path: Path, name: str) -> int:
    """Raises `WorkupError` if the file cannot be attached. The message refers to the file as `name`."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise _attach_error(name, "it is a folder or a special file")
        path.open("rb").close()
    except OSError as error:
        raise _attach_error(name, error.strerror) from None
    if (suffix := path.suffix.lower()) in _UNSUPPORTED_DOCUMENTS:
        raise _attach_error(name, f"{suffix} files are not read, so save it as DOCX or PDF")
    if not (is_binary_attachment(path) or _is_text(path)):
        raise _attach_error(name, "its suffix is not that of a PDF, a DOCX or text file, an image, a video or audio")
    if not size:
        raise _attach_error(name, "it is empty")
    return size


def check_total_size(size: int) -> None:
    if size > _MAX_BYTES:
        message = f"The files have {size:,} bytes, and no server takes more than {_MAX_BYTES:,}."
        raise WorkupError("media_too_large", message)


def _content_part(path: Path, encoding: str | None) -> dict[str, Any]:
    try:
        charset = f";charset={codec_name(encoding)}" if encoding and _is_text(path) else ""
    except ValueError as error:
        raise _attach_error(str(path), str(error)) from None
    url = f"data:{_mime_type(path)}{charset};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "file", "file": {"filename": os.fsencode(path.name).decode(errors="replace"), "file_data": url}}


def _mime_type(path: Path) -> str:
    return _TYPES.guess_type(f"file{path.suffix.lower()}")[0] or ""


def _attach_error(name: str, cause: str | None) -> WorkupError:
    return WorkupError("invalid_media", f"Cannot attach {name}: {cause}.")
