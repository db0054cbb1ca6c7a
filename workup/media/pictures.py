"""Decodes images, with their pages, orientation and pixel aspect ratio. Counting the pages reads only headers."""

import io
from collections.abc import Iterator
from itertools import islice

import pi_heif
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag

from workup.errors import JobError
from workup.media import colours
from workup.types import limits

# Pillow supports more formats, but they are refused. One of them (EPS) would run Ghostscript.
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "GIF", "BMP")
# A larger picture is scaled down to this before the model's processor gets it.
LONGEST_SIDE = 4096
# A fax's pixels are up to twice as tall as they are wide. A ratio above this is treated as an error in the header.
_MAX_PIXEL_ASPECT = 5
# The EXIF orientations that exchange width and height.
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)

pi_heif.register_heif_opener()
# `limits.PIXELS` applies instead.
Image.MAX_IMAGE_PIXELS = None


def count_images(data: bytes) -> int:
    """Stops counting at the first page over the limit."""
    return sum(1 for _ in islice(_frames(data), limits.PICTURES + 1))


def read_images(data: bytes, side: int) -> list[Image.Image]:
    """Returns each page upright, with square pixels, in sRGB."""
    pictures = []
    for frame in _frames(data):
        # Loading a TIFF applies its orientation and removes that tag, so the headers are read first.
        aspect, orientation = _pixel_aspect(frame), frame.getexif().get(Tag.Orientation)
        frame.draft(None, (side, side))
        picture = colours.as_rgb(frame, data)
        pictures.append(
            resize_to_fit(
                ImageOps.exif_transpose(picture),
                side,
                1 / aspect if orientation in _TRANSPOSING_ORIENTATIONS else aspect,
            )
        )
    return pictures


def resize_to_fit(picture: Image.Image, side: int, pixel_aspect: float) -> Image.Image:
    """Resizes to square pixels, with no side longer than `side`. `pixel_aspect` is a pixel's width over its height."""
    if not 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT:
        pixel_aspect = 1
    # The coarser axis is stretched, so that no detail is lost.
    width, height = picture.width * max(1, pixel_aspect), picture.height * max(1, 1 / pixel_aspect)
    scale = min(1, side / max(width, height))
    return picture.resize((max(1, round(width * scale)), max(1, round(height * scale))), reducing_gap=2)


def _pixel_aspect(image: Image.Image) -> float:
    """Uses the horizontal and vertical resolutions. Pillow gives no `dpi` if they have no unit."""
    if image.format == "TIFF":
        across, down = (image.getexif().get(tag) for tag in (Tag.XResolution, Tag.YResolution))
    else:
        across, down = image.info.get("dpi") or image.info.get("jfif_density") or image.info.get("aspect") or (1, 1)
    return float(down) / float(across) if across and down and across > 0 and down > 0 else 1


def _frames(data: bytes) -> Iterator[Image.Image]:
    """A TIFF's frames are pages. The extra frames of a phone's photo, such as a depth map, are ignored."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise JobError("invalid_media", "it is an animation, so send it as a video")
        for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
            if (pixels := page.width * page.height) > limits.PIXELS:
                raise JobError("media_too_large", f"it has {pixels} pixels, and the limit is {limits.PIXELS}")
            yield page
