"""Content parts that are no text, in OpenAI's and vLLM's shapes. They hold their data, and never an address."""

import base64
import re
from dataclasses import dataclass
from typing import Any, Literal

from workup.errors import JobError

MediaKind = Literal["image", "pdf", "video", "audio", "embeddings"]
NOUNS: dict[MediaKind, str] = {
    "image": "images",
    "pdf": "PDFs",
    "video": "video",
    "audio": "audio",
    "embeddings": "prompt embeddings",
}

# For each type of part: its kind, and the key that holds its data.
_PARTS: dict[str, tuple[MediaKind, str]] = {
    "image_url": ("image", "url"),
    "video_url": ("video", "url"),
    "audio_url": ("audio", "url"),
    "input_audio": ("audio", "data"),
    "file": ("pdf", "file_data"),
    "prompt_embeds": ("embeddings", "data"),
}
_FILES: dict[str, MediaKind] = {"image": "image", "video": "video", "audio": "audio"}
_DATA_URL = re.compile(r"data:([^,/;]{0,40})[^,]{0,200};base64,")
_ADDRESS = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]{0,30}:")


@dataclass(frozen=True, repr=False)
class Medium:
    kind: MediaKind
    # As it was sent: base64, bare or in a data URL.
    payload: str
    # OpenAI's `detail` of "low".
    coarse: bool = False

    @property
    def data(self) -> bytes:
        """Raises `JobError`."""
        try:
            return base64.b64decode("".join(self.payload.rpartition(",")[2].split()), validate=True)
        except ValueError:
            raise JobError("invalid_media", "its data is not base64") from None


def medium_of(part: dict[str, Any]) -> Medium | None:
    """None for text. Raises `ValueError`, which quotes nothing, for what is no content part."""
    name = part.get("type")
    if name == "text" and isinstance(part.get("text"), str):
        return None
    if not isinstance(name, str) or name not in _PARTS:
        raise ValueError(f'a content part is {{"type": "text", "text": ...}}, or of the type {", ".join(_PARTS)}')
    kind, key = _PARTS[name]
    held = part if kind == "embeddings" else part.get(name)
    held = held if isinstance(held, dict) else {key: held}
    if not isinstance(payload := held.get(key), str) or not payload:
        raise ValueError(f"the part {name} needs `{key}`, which holds its data as base64")
    if not (url := _DATA_URL.match(payload)) and (key == "url" or _ADDRESS.match(payload)):
        raise ValueError(f"{name} takes a URL of the form data:TYPE;base64,DATA. No address is ever fetched")
    if name == "file" and url:
        kind = _FILES.get(url[1].lower(), kind)
    return Medium(kind, payload, held.get("detail") == "low")


def check_kinds(media: list[Medium], taken: list[MediaKind]) -> None:
    """Raises `JobError` for a kind that an engine does not take."""
    for medium in media:
        if medium.kind not in taken:
            others = ", ".join(["text", *(NOUNS[kind] for kind in taken)])
            raise JobError("unsupported_media", f"This model cannot be given {NOUNS[medium.kind]}. It takes: {others}.")
