"""Decodes audio and video with FFmpeg's libraries. Measuring a recording reads its packets without decoding them."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.stream import Disposition
from PIL import Image, ImageOps

from workup.errors import JobError
from workup.media.pictures import LONGEST_SIDE, resize_to_fit
from workup.types import limits

FORMATS = ("wav", "mp3", "flac", "ogg", "aac", "aiff", "caf", "amr", "mp4", "webm", "avi", "gif")
# A playlist could make FFmpeg open other files or URLs. These options allow no playlist format and no protocol.
_NO_EXTERNAL_INPUT = {"format_whitelist": ",".join(FORMATS), "protocol_whitelist": "none"}


def duration_seconds(data: bytes, kind: str) -> float:
    """Measured from the packets, since a browser's recording does not state its length."""
    first, last = _time_span(data, kind)
    return last - first


def count_frames(length: float, max_frames: int) -> int:
    """One frame for each second, up to `max_frames`."""
    return max(1, min(max_frames, math.ceil(length)))


def read_audio(data: bytes, rate: int) -> bytes:
    """One channel of float32 samples."""
    resampler, samples = av.AudioResampler("flt", "mono", rate), bytearray()
    with _open_stream(data, "audio") as stream:
        for frame in _with_flush(stream.container.decode(stream)):
            for piece in resampler.resample(frame):
                samples += bytes(piece.planes[0])[: piece.samples * 4]
            if len(samples) > (limits.MEDIA_SECONDS + 1) * rate * 4:
                raise JobError("media_too_large", f"it is longer than the limit of {limits.MEDIA_SECONDS} seconds")
    return bytes(samples)


def read_frames(data: bytes, max_frames: int) -> list[Image.Image]:
    """Takes an upright frame from the middle of each of several equal intervals."""
    first, last = _time_span(data, "video")
    count = count_frames(last - first, max_frames)
    with _open_stream(data, "video") as stream:
        return [_frame_at(stream, first + (last - first) * (place + 0.5) / count) for place in range(count)]


def _frame_at(stream: Any, time: float) -> Image.Image:
    stream.container.seek(int(time / stream.time_base), stream=stream)
    current = next(frames := stream.container.decode(stream))
    for frame in frames:
        if frame.time > time:
            break
        current = frame
    picture = resize_to_fit(current.to_image(), LONGEST_SIDE, float(stream.sample_aspect_ratio or 1))
    if (matrix := current.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = struct.unpack_from("5i", matrix)
        # A negative determinant means that the picture is mirrored, which `rotation` does not report.
        picture = ImageOps.flip(picture) if a * d < b * c else picture
    return picture.rotate(current.rotation, expand=True)


def _with_flush(frames: Iterator[Any]) -> Iterator[Any]:
    """The final None flushes a resampler."""
    yield from frames
    yield None


def _time_span(data: bytes, kind: str) -> tuple[float, float]:
    """The start and end times. It stops reading one second past the length limit."""
    with _open_stream(data, kind) as stream:
        first, last, too_long = math.inf, -math.inf, float((limits.MEDIA_SECONDS + 1) / stream.time_base)
        for packet in stream.container.demux(stream):
            # A clip that was trimmed may keep packets from before its start, which no player shows.
            if (start := packet.dts if packet.pts is None else packet.pts) is not None and not packet.is_discard:
                first, last = min(first, start), max(last, start + (packet.duration or 0))
                if last - first >= too_long:
                    break
        if first > last:
            raise JobError("invalid_media", f"it holds no {kind}")
        return float(first * stream.time_base), float(last * stream.time_base)


@contextmanager
def _open_stream(data: bytes, kind: str) -> Iterator[Any]:
    with av.open(io.BytesIO(data), "r", container_options=_NO_EXTERNAL_INPUT, metadata_errors="replace") as container:
        if not (streams := getattr(container.streams, kind)):
            raise JobError("invalid_media", f"it holds no {kind}")
        # Of several tracks, a player takes the one that is marked as the default.
        stream = next((each for each in streams if each.disposition & Disposition.default), streams[0])
        if kind == "video" and (pixels := stream.width * stream.height) > limits.FRAME_PIXELS:
            raise JobError("media_too_large", f"a frame has {pixels} pixels, and the limit is {limits.FRAME_PIXELS}")
        stream.codec_context.options = {"max_pixels": str(limits.FRAME_PIXELS)}
        yield stream
