"""Files as content parts. A file's suffix gives its type, and only the server looks inside."""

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

# The highest WORKUP_MAX_MEDIA_BYTES. No server takes more, so more is not read into memory.
_MOST_BYTES = 200_000_000

# Python's own table, which unlike the system's is the same on every machine, and what it lacks or has wrong.
_TYPES = mimetypes.MimeTypes()
_TYPES.types_map[True].update(
    {".webp": "image/webp", ".jfif": "image/jpeg", ".hif": "image/heif"}
    | {".m4a": "audio/mp4", ".flac": "audio/flac", ".ogg": "audio/ogg", ".oga": "audio/ogg", ".weba": "audio/webm"}
    | {".amr": "audio/amr", ".caf": "audio/x-caf"}
    | {".m4v": "video/mp4", ".mkv": "video/x-matroska", ".ogv": "video/ogg", ".3gp": "video/3gpp"}
    | {".docx": DOCX_TYPE, **TEXT_TYPES}
)
_OTHER_DOCUMENTS = (".doc", ".rtf", ".odt", ".pages")


def attach(
    text: str | Sequence[Message | dict[str, Any]], files: AnyPath | Iterable[AnyPath], encoding: str | None = None
) -> list[Message]:
    """A text, which may be empty, or a chat, with letters, images, video or audio in the user's last message.

    Give the result as a request's `case` or `messages`. Each file's name is sent too, without its folder.
    `encoding` is that of the text files. By default the server detects it.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(each) for each in files]
    check_size(sum(size_of(path, str(path)) for path in paths))
    parts = [_part(path, encoding) for path in paths]
    turns = [Message(role="user", content=text)] if isinstance(text, str) else list(map(Message.model_validate, text))
    if not parts:
        return turns
    last = max((place for place, turn in enumerate(turns) if turn.role == "user"), default=None)
    if last is None:
        return [*turns, Message(role="user", content=parts)]
    if isinstance(said := turns[last].content, list):
        content = [*said, *parts]
    else:
        # Before the text, as a stage's template has them.
        content = [*parts, {"type": "text", "text": said}] if said else parts
    turns[last] = turns[last].model_copy(update={"content": content})
    return turns


def is_binary_attachment(path: Path) -> bool:
    return _type_of(path).startswith(("image/", "video/", "audio/", "application/pdf", DOCX_TYPE))


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in TEXT_TYPES


def size_of(path: Path, name: str) -> int:
    """Raises for a file that cannot be attached, and calls it `name`."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise _refusal(name, "it is a folder, or no plain file")
        path.open("rb").close()
    except OSError as error:
        raise _refusal(name, error.strerror) from None
    if (suffix := path.suffix.lower()) in _OTHER_DOCUMENTS:
        raise _refusal(name, f"{suffix} files are not read, so save it as DOCX or PDF")
    if not (is_binary_attachment(path) or _is_text(path)):
        raise _refusal(name, "its suffix is not that of a PDF, a DOCX or text file, an image, a video or audio")
    if not size:
        raise _refusal(name, "it is empty")
    return size


def check_size(size: int) -> None:
    if size > _MOST_BYTES:
        message = f"The files have {size:,} bytes, and no server takes more than {_MOST_BYTES:,}."
        raise WorkupError("media_too_large", message)


def _part(path: Path, encoding: str | None) -> dict[str, Any]:
    try:
        charset = f";charset={codec_name(encoding)}" if encoding and _is_text(path) else ""
    except ValueError as error:
        raise _refusal(str(path), str(error)) from None
    url = f"data:{_type_of(path)}{charset};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "file", "file": {"filename": os.fsencode(path.name).decode(errors="replace"), "file_data": url}}


def _type_of(path: Path) -> str:
    return _TYPES.guess_type(f"file{path.suffix.lower()}")[0] or ""


def _refusal(name: str, cause: str | None) -> WorkupError:
    return WorkupError("invalid_media", f"Cannot attach {name}: {cause}.")
