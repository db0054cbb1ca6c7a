"""Checks all the media of one request against the limits, and decodes them afterwards."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from PIL import Image

from workup.errors import JobError
from workup.media import pdf, pictures, recordings
from workup.system import Settings
from workup.types import MediaPart, limits

_LOW_DETAIL_SIDE = 512
_FORMATS = {"image": pictures.FORMATS, "pdf": ["PDF"], "audio": recordings.FORMATS, "video": recordings.FORMATS}


@dataclass(repr=False)
class DecodedMedia:
    pictures: list[Image.Image] = field(default_factory=list)
    # Float32, one channel.
    samples: bytes = b""

    def sha256(self) -> str:
        """Hashes the decoded data, since the same file can give different pixels on a machine with different fonts."""
        digest = hashlib.sha256(self.samples)
        for picture in self.pictures:
            digest.update(f"{picture.width}x{picture.height}\n".encode())
            digest.update(picture.tobytes())
        return digest.hexdigest()


def check(media: list[MediaPart], settings: Settings) -> None:
    """Raises `JobError`.

    It reads only headers, so damaged data and invalid embeddings are found later by the worker.
    """
    _check_limit(len(media), limits.MEDIA, "media")
    size = count = length = 0.0
    for index, part in enumerate(media):
        with _explain_attachment_errors(index, part):
            data = part.data
        _check_limit(size := size + len(data), settings.max_media_bytes, "bytes of media")
        with _explain_attachment_errors(index, part):
            more, seconds = _measure(part, data, settings)
        _check_limit(count := count + more, limits.PICTURES, "pictures, pages and frames")
        _check_limit(length := length + seconds, limits.MEDIA_SECONDS, "seconds of audio and video")


def decode(index: int, part: MediaPart, settings: Settings, audio_rate: int) -> DecodedMedia:
    """The part must have passed `check`, and not be a prompt embedding. `index` is its index in the request's media."""
    with _explain_attachment_errors(index, part):
        if part.kind == "audio":
            return DecodedMedia(samples=recordings.read_audio(part.data, audio_rate))
        if part.kind == "video":
            return DecodedMedia(recordings.read_frames(part.data, settings.video_frames))
        if part.kind == "pdf":
            return DecodedMedia(pdf.read_pages(part.data))
        return DecodedMedia(pictures.read_images(part.data, _LOW_DETAIL_SIDE if part.coarse else pictures.LONGEST_SIDE))


def _measure(part: MediaPart, data: bytes, settings: Settings) -> tuple[int, float]:
    """Returns the number of pictures and the number of seconds."""
    if part.kind in ("audio", "video"):
        seconds = recordings.duration_seconds(data, part.kind)
        return recordings.count_frames(seconds, settings.video_frames) if part.kind == "video" else 0, seconds
    if part.kind in ("embeddings", "docx", "text"):
        return 0, 0
    return pdf.count_pages(data) if part.kind == "pdf" else pictures.count_images(data), 0


def _check_limit(amount: float, limit: int, what: str) -> None:
    if round(amount) > limit:
        raise JobError("media_too_large", f"The request has {round(amount)} {what} or more, and the limit is {limit}.")


@contextmanager
def _explain_attachment_errors(index: int, part: MediaPart) -> Iterator[None]:
    which = f"Attachment {index + 1} ({part.kind}) is refused"
    try:
        yield
    except JobError as error:
        raise JobError(error.code, f"{which}: {error.message}.") from None
    except MemoryError:
        raise
    except Exception:  # A decoder may raise anything, and its message may quote the file.
        formats = ", ".join(_FORMATS[part.kind]).upper()
        raise JobError("invalid_media", f"{which}: it is damaged, or in none of these formats: {formats}.") from None
