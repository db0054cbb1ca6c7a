"""Converts an image of any bit depth and colour space to 8-bit sRGB."""

import io
import math
import sys
from contextlib import suppress
from typing import Any

from PIL import Image, ImageChops, ImageCms
from PIL.ExifTags import Base as Tag

from workup.errors import JobError

_WHITE_IS_ZERO, _SIGNED, _PLANAR = 0, 2, 2
_PNG_DEPTH_OFFSET = 24
# The numbers of significant bits that a camera or scanner may store in a 16-bit sample.
_DEPTHS = (8, 10, 12, 14, 16)
# The last letter of a raw mode is its byte order: big, little or native.
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_UNREADABLE = "its 16-bit samples cannot be read, so save it with 8 bits"
_SRGB = ImageCms.createProfile("sRGB")


def as_rgb(image: Image.Image, data: bytes) -> Image.Image:
    """`image` is a page of the file `data`, not yet loaded.

    The result keeps any orientation tag still to be applied.
    """
    tags = dict(getattr(image, "tag_v2", {}))
    # Pillow leaves one page's profile in `info` for the next.
    profile = tags.get(Tag.InterColorProfile) if tags else image.info.get("icc_profile")
    is_deep = tags.get(Tag.BitsPerSample, [0])[0] == 16 or (image.format == "PNG" and data[_PNG_DEPTH_OFFSET] == 16)
    if image.mode.startswith(("I", "F")):
        image, profile = _rescale_grey(image, tags), None
    elif is_deep:
        image = _rescale_colour(image, data, tags)
    elif tags.get(Tag.SampleFormat, [0])[0] == _SIGNED:
        image = image.point(lambda value: (value + 128) % 256)
    if image.has_transparency_data:
        # Otherwise whatever lies under transparent pixels would show.
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        flat.info = image.info
        image = flat.convert("RGB")
    if profile:
        # Image viewers also ignore a profile that is damaged or does not match the image.
        with suppress(ImageCms.PyCMSError):
            managed: Any = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB")
            managed.info = image.info
            image = managed
    return image.convert("RGB")


def _rescale_grey(image: Image.Image, tags: dict[int, Any]) -> Image.Image:
    """Scales greyscale of more than 8 bits from its darkest to its lightest value. Pillow would clip it to white."""
    image = image.convert("F")
    extrema: Any = image.getextrema()
    black, white = extrema
    # Pillow reads the upper half of unsigned 32-bit values as negative.
    if not math.isfinite(white - black) or (black < 0 and tags.get(Tag.SampleFormat, [1])[0] == 1):
        raise JobError("invalid_media", "its values are beyond the range that can be shown, so save it with 16 bits")
    if black == white:
        black, white = 0, 2 ** _bit_depth(white) - 1
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        black, white = white, black
    scale = 255 / (white - black)
    image.info.pop("transparency", None)
    return image.point(lambda value: (value - black) * scale + 0.5).convert("L")


def _bit_depth(highest: float) -> int:
    return next((bits for bits in _DEPTHS if highest < 2**bits), 16)


def _rescale_colour(upper: Image.Image, data: bytes, tags: dict[int, Any]) -> Image.Image:
    """Rescales 16-bit colour, of which Pillow reads only the upper 8 bits. One scale for all channels keeps hues."""
    is_planar = tags.get(Tag.PlanarConfiguration) == _PLANAR
    extrema: Any = upper.getextrema()
    depth = _bit_depth(max(high for _, high in extrema[:3]) * 256)
    # In a planar TIFF, Pillow can read only the upper bits, and only if the file is compressed.
    if is_planar and (depth < 16 or upper.info["compression"] == "raw"):
        raise JobError("invalid_media", _UNREADABLE)
    if depth == 16 or upper.mode == "CMYK":
        return upper

    def joined(high: Any, low: Any) -> Image.Image:
        # The alpha channel may use all 16 bits even if the colour channels do not.
        bits = max(depth, _bit_depth(high.getextrema()[1] * 256))
        return ImageChops.add(high.point(lambda v: v << (16 - bits)), low.point(lambda v: v >> (bits - 8)))

    picture = Image.merge(upper.mode, [*map(joined, upper.split(), _lower_bits(data, upper.tell()).split())])
    picture.info = upper.info
    return picture


def _lower_bits(data: bytes, page: int) -> Image.Image:
    """Gets the lower 8 bits of each sample, by decoding the page again in the opposite byte order."""
    image = Image.open(io.BytesIO(data), formats=("PNG", "TIFF"))
    image.seek(page)
    for index, tile in enumerate(image.tile):
        rawmode, *rest = [tile.args] if isinstance(tile.args, str) else tile.args or ()
        if not rawmode.startswith(("RGB;", "RGBA;", "RGBX;")):
            raise JobError("invalid_media", _UNREADABLE)
        image.tile[index] = tile._replace(args=(rawmode[:-1] + _OPPOSITE_BYTE_ORDER[rawmode[-1]], *rest))
    return image
