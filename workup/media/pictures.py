"""Images: their pages, orientation and proportions. Opening one reads only its headers."""

import io
from collections.abc import Iterator
from itertools import islice

import pi_heif
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag

from workup.errors import JobError
from workup.media import colours
from workup.types import limits

# Pillow knows more, one of which it hands to Ghostscript.
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "GIF", "BMP")
# A larger picture is scaled down to this before the model's processor gets it.
LONGEST_SIDE = 4096
# A fax's pixels are up to twice as tall as they are wide. A ratio beyond this one is taken for a mistake in the header.
_MOST_STRETCH = 5
# The EXIF orientations that exchange width and height.
_SIDEWAYS = (5, 6, 7, 8)

pi_heif.register_heif_opener()
# Our own limit applies instead.
Image.MAX_IMAGE_PIXELS = None


def count_images(data: bytes) -> int:
    """It stops at the first page beyond the limit."""
    return sum(1 for _ in islice(_frames(data), limits.PICTURES + 1))


def read_images(data: bytes, side: int) -> list[Image.Image]:
    """The right way up, with square pixels, and in sRGB."""
    pictures = []
    for frame in _frames(data):
        # Loading a TIFF applies its orientation and removes that tag, so the headers are read first.
        aspect, orientation = _pixel_aspect(frame), frame.getexif().get(Tag.Orientation)
        frame.draft(None, (side, side))
        picture = colours.as_rgb(frame, data)
        pictures.append(
            fitted(ImageOps.exif_transpose(picture), side, 1 / aspect if orientation in _SIDEWAYS else aspect)
        )
    return pictures


def fitted(picture: Image.Image, side: int, pixel_aspect: float) -> Image.Image:
    """With square pixels, and no side longer than `side`. `pixel_aspect` is a pixel's width over its height."""
    if not 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH:
        pixel_aspect = 1
    # The coarser axis is stretched, so that no detail is lost.
    width, height = picture.width * max(1, pixel_aspect), picture.height * max(1, 1 / pixel_aspect)
    scale = min(1, side / max(width, height))
    return picture.resize((max(1, round(width * scale)), max(1, round(height * scale))), reducing_gap=2)


def _pixel_aspect(image: Image.Image) -> float:
    """From the resolutions across and down. Pillow's `dpi` is missing where they have no unit."""
    if image.format == "TIFF":
        across, down = (image.getexif().get(tag) for tag in (Tag.XResolution, Tag.YResolution))
    else:
        across, down = image.info.get("dpi") or image.info.get("jfif_density") or image.info.get("aspect") or (1, 1)
    return float(down) / float(across) if across and down and across > 0 and down > 0 else 1


def _frames(data: bytes) -> Iterator[Image.Image]:
    """A TIFF's are pages. What a phone stores behind its photo, such as a depth map, is not."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise JobError("invalid_media", "it is an animation, so send it as a video")
        for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
            if (pixels := page.width * page.height) > limits.PIXELS:
                raise JobError("media_too_large", f"it has {pixels} pixels, and the limit is {limits.PIXELS}")
            yield page
