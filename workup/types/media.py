"""Content parts that are media, in OpenAI's and vLLM's formats.

They always contain their data, never a URL to fetch.
"""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from workup.errors import JobError

MediaKind = Literal["image", "pdf", "video", "audio", "embeddings", "docx", "text"]
_KIND_NAMES: dict[MediaKind, str] = {
    "image": "images",
    "pdf": "PDFs",
    "video": "video",
    "audio": "audio",
    "embeddings": "prompt embeddings",
    "docx": "DOCX files",
    "text": "text files",
}
DOCX_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
TEXT_TYPES = {".txt": "text/plain", ".md": "text/markdown", ".csv": "text/csv", ".tsv": "text/tab-separated-values"}
_NAME_LENGTH = 255

# For each type of content part: its kind of media, and the key that holds its data.
_PARTS: dict[str, tuple[MediaKind, str]] = {
    "image_url": ("image", "url"),
    "video_url": ("video", "url"),
    "audio_url": ("audio", "url"),
    "input_audio": ("audio", "data"),
    "file": ("pdf", "file_data"),
    "prompt_embeds": ("embeddings", "data"),
}
_KINDS_BY_MIME_TYPE: dict[str, MediaKind] = {"image": "image", "video": "video", "audio": "audio"}
# The magic numbers, in base64, of PDF, ZIP, OLE (.doc and encrypted DOCX files) and RTF.
_SIGNATURES: dict[str, MediaKind] = {"JVBER": "pdf", "UEsDB": "docx", "0M8R4": "docx", "e1xydG": "docx"}
_DATA_URL = re.compile(r"data:([^,/;]{0,40})[^,]{0,200};base64,")
_CHARSET = re.compile(r';\s*charset="?([^;,"]+)', re.IGNORECASE)
_ADDRESS = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]{0,30}:")


@dataclass(frozen=True, repr=False)
class MediaPart:
    kind: MediaKind
    # The data as it was sent: base64, either bare or in a data URL.
    payload: str
    # True if OpenAI's `detail` is "low", which asks for a lower resolution.
    coarse: bool = False
    # The file's name. Treat it as patient text.
    name: str | None = None
    charset: str | None = None

    @property
    def data(self) -> bytes:
        """The decoded bytes. Raises `JobError` if the payload is not base64."""
        try:
            return base64.b64decode("".join(self.payload.rpartition(",")[2].split()), validate=True)
        except ValueError:
            raise JobError("invalid_media", "its data is not base64") from None


def parse_media_part(part: dict[str, Any]) -> MediaPart | None:
    """Returns None for a text part. Raises `ValueError`, without quoting the part, if it is not a valid one."""
    name = part.get("type")
    if name == "text" and isinstance(part.get("text"), str):
        return None
    if not isinstance(name, str) or name not in _PARTS:
        raise ValueError(f'a content part is {{"type": "text", "text": ...}}, or of the type {", ".join(_PARTS)}')
    kind, key = _PARTS[name]
    body = part if kind == "embeddings" else part.get(name)
    body = body if isinstance(body, dict) else {key: body}
    if not isinstance(payload := body.get(key), str) or not payload:
        raise ValueError(f"the part {name} needs `{key}`, which holds its data as base64")
    if not (url := _DATA_URL.match(payload)) and (key == "url" or _ADDRESS.match(payload)):
        raise ValueError(f"{name} takes a URL of the form data:TYPE;base64,DATA. No address is ever fetched")
    coarse = body.get("detail") == "low"
    if name != "file":
        return MediaPart(kind, payload, coarse)
    filename = given[-_NAME_LENGTH:] if isinstance(given := body.get("filename"), str) else ""
    header = url[0] if url else ""
    kind = (url and _KINDS_BY_MIME_TYPE.get(url[1].lower())) or _document_kind(payload, header, filename.lower())
    charset = _CHARSET.search(header)
    return MediaPart(kind, payload, coarse, filename or None, charset[1] if charset else None)


def _document_kind(payload: str, header: str, filename: str) -> MediaKind:
    """Decided by the file's first bytes, then its stated type, then its name. `header` is the start of its data URL."""
    for signature, kind in _SIGNATURES.items():
        if payload.startswith(signature, len(header)):
            return kind
    stated = header.lower().removeprefix("data:")
    if stated.startswith("application/pdf"):
        return "pdf"
    if stated.startswith("text/") or filename.endswith(tuple(TEXT_TYPES)):
        return "text"
    return "docx" if stated.startswith(DOCX_TYPE) or filename.endswith(".docx") else "pdf"


def letter_kinds(supported: Sequence[MediaKind]) -> list[MediaKind]:
    """The kinds of file whose text is extracted, for a model that accepts the `supported` kinds directly."""
    return ["docx", "text"] if "pdf" in supported else ["pdf", "docx", "text"]


def check_media_kinds(media: list[MediaPart], supported: list[MediaKind]) -> None:
    """Raises `JobError` if any of the media is of a kind that the model does not support."""
    for medium in media:
        if medium.kind not in supported:
            others = ", ".join(["text", *(_KIND_NAMES[kind] for kind in supported)])
            raise JobError(
                "unsupported_media", f"This model cannot be given {_KIND_NAMES[medium.kind]}. It takes: {others}."
            )
