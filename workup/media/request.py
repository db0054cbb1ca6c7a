"""The media of one request: checked against the limits together, and only then decoded."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from PIL import Image

from workup.errors import JobError
from workup.media import pdf, pictures, recordings
from workup.system import Settings
from workup.types import Medium, limits

_COARSE_SIDE = 512
_FORMATS = {"image": pictures.FORMATS, "pdf": ["PDF"], "audio": recordings.FORMATS, "video": recordings.FORMATS}


@dataclass(repr=False)
class Decoded:
    pictures: list[Image.Image] = field(default_factory=list)
    # Float32, one channel.
    samples: bytes = b""

    def sha256(self) -> str:
        """The same file can give other pixels on another machine, such as one with other fonts."""
        digest = hashlib.sha256(self.samples)
        for picture in self.pictures:
            digest.update(f"{picture.width}x{picture.height}\n".encode())
            digest.update(picture.tobytes())
        return digest.hexdigest()


def check(media: list[Medium], settings: Settings) -> None:
    """Raises `JobError`. Only a worker can tell a file that is damaged behind its headers, or check embeddings."""
    _within(len(media), limits.MEDIA, "media")
    size = count = length = 0.0
    for place, medium in enumerate(media):
        with _blaming(place, medium):
            data = medium.data
        _within(size := size + len(data), settings.max_media_bytes, "bytes of media")
        with _blaming(place, medium):
            more, seconds = _measure(medium, data, settings)
        _within(count := count + more, limits.PICTURES, "pictures, pages and frames")
        _within(length := length + seconds, limits.MEDIA_SECONDS, "seconds of audio and video")


def decode(place: int, medium: Medium, settings: Settings, audio_rate: int) -> Decoded:
    """One that has passed `check`, and is no prompt embedding. `place` is its index among the request's."""
    with _blaming(place, medium):
        if medium.kind == "audio":
            return Decoded(samples=recordings.read_audio(medium.data, audio_rate))
        if medium.kind == "video":
            return Decoded(recordings.read_frames(medium.data, settings.video_frames))
        if medium.kind == "pdf":
            return Decoded(pdf.read_pages(medium.data))
        return Decoded(pictures.read_images(medium.data, _COARSE_SIDE if medium.coarse else pictures.LONGEST_SIDE))


def _measure(medium: Medium, data: bytes, settings: Settings) -> tuple[int, float]:
    """Its pictures and its seconds."""
    if medium.kind in ("audio", "video"):
        seconds = recordings.seconds(data, medium.kind)
        return recordings.count_frames(seconds, settings.video_frames) if medium.kind == "video" else 0, seconds
    if medium.kind in ("embeddings", "docx", "text"):
        return 0, 0
    return pdf.count_pages(data) if medium.kind == "pdf" else pictures.count_images(data), 0


def _within(amount: float, limit: int, what: str) -> None:
    if round(amount) > limit:
        raise JobError("media_too_large", f"The request has {round(amount)} {what} or more, and the limit is {limit}.")


@contextmanager
def _blaming(place: int, medium: Medium) -> Iterator[None]:
    which = f"Attachment {place + 1} ({medium.kind}) is refused"
    try:
        yield
    except JobError as error:
        raise JobError(error.code, f"{which}: {error.message}.") from None
    except MemoryError:
        raise
    except Exception:  # A decoder may raise anything, and its message may quote the file.
        formats = ", ".join(_FORMATS[medium.kind]).upper()
        raise JobError("invalid_media", f"{which}: it is damaged, or in none of these formats: {formats}.") from None
