"""Faxes and scans, whose pixels may not be square and whose samples may have more than 8 bits."""

import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, TiffImagePlugin

from tests.support import media as made
from tests.workup.media.reading import read, refusal
from workup.media import recordings
from workup.types import limits

COLOURS = np.random.default_rng(0).integers(0, 256, (4, 6, 3))
COLOURS[0, :2] = [[0], [255]]
GREYS = COLOURS[..., 0]


def decoded(data):
    return read(made.image_part(data)).pictures


def tiff(*pages, order="<", planar=False, compressed=False, tags=None):
    """Builds a TIFF from arrays, since Pillow writes neither 16-bit colour nor these tags."""
    data, link = bytearray((b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 0)), 4
    for page in map(np.atleast_3d, pages):
        height, width, samples = page.shape
        page = page.astype(page.dtype.newbyteorder(order))
        strips = [each.tobytes() for each in (page.transpose(2, 0, 1) if planar else [page])]
        strips = [zlib.compress(each) if compressed else each for each in strips]
        starts = [len(data) + sum(map(len, strips[:index])) for index in range(len(strips))]
        data += b"".join(strips)
        entries = {256: [width], 257: [height], 258: [page.itemsize * 8] * samples, 259: [8 if compressed else 1]}
        entries |= {262: [2 if samples > 1 else 1], 273: starts, 277: [samples], 278: [height], 284: [1 + planar]}
        entries |= {279: [*map(len, strips)], 339: [" uif".index(page.dtype.kind)] * samples, **(tags or {})}
        table = struct.pack(f"{order}H", len(entries))
        for tag, values in sorted(entries.items()):
            table += struct.pack(f"{order}HHII", tag, 4, len(values), len(data) if values[1:] else values[0])
            data += struct.pack(f"{order}{len(values)}I", *values)
        data[link : link + 4] = struct.pack(f"{order}I", len(data))
        data += table + bytes(4)
        link = len(data) - 4
    return bytes(data)


def widened(samples, bits):
    return np.round(samples / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize(("form", "mode"), [("TIFF", "1"), ("PNG", "1"), ("JPEG", "L"), ("BMP", "1")])
def test_a_fax_gets_square_pixels(form, mode):
    assert decoded(made.saved(Image.new(mode, (204, 98)), form, dpi=(204, 98)))[0].size == (204, 204)


@pytest.mark.parametrize("form", ["TIFF", "JPEG", "PNG"])
def test_it_is_stretched_along_the_axis_that_was_stored_coarsely(form):
    (exif := Image.Exif())[0x112] = 6
    assert decoded(made.saved(Image.new("L", (408, 98)), form, dpi=(204, 98), exif=exif))[0].size == (204, 408)


def test_each_page_has_its_own_resolution_and_an_absurd_one_is_ignored():
    pages = [Image.new("1", (100, 100)) for _ in range(4)]
    for page, options in zip(pages[1:], [{"dpi": None}, {"dpi": (300, 1)}, {"dpi": (100, 200)}], strict=True):
        page.encoderinfo = options
    data = made.saved(pages[0], "TIFF", dpi=(200, 100), save_all=True, append_images=pages[1:])
    assert [page.size for page in decoded(data)] == [(100, 200), (100, 100), (100, 100), (200, 100)]


@pytest.mark.parametrize(("form", "codec"), [("mp4", "libx264"), ("matroska", "mpeg4"), ("avi", "mpeg4")])
def test_a_video_gets_square_pixels(form, codec):
    data = made.video([made.disc("red", (48, 96))], form, codec, pixel_aspect=Fraction(2))
    assert read(made.video_part(data)).pictures[0].size == (96, 96)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.float32])
def test_white_is_zero_at_every_depth(kind):
    (picture,) = decoded(tiff((255 - GREYS).astype(kind), tags={262: [0]}))
    assert np.array_equal(np.array(picture)[..., 0], GREYS)


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32])
def test_signed_values_keep_their_order(kind):
    assert np.array_equal(np.array(decoded(tiff((GREYS - 128).astype(kind)))[0])[..., 0], GREYS)


def test_a_blank_scan_stays_white_and_values_with_no_range_are_refused():
    assert decoded(tiff(np.full((2, 2), 65535, np.uint16)))[0].getpixel((0, 0)) == (255, 255, 255)
    for values in (np.array([[0, np.inf]], np.float32), np.array([[0, 2**32 - 1]], np.uint32)):
        assert "beyond the range" in refusal(made.image_part(tiff(values)))


@settings(max_examples=40)
@given(st.sampled_from([8, 10, 12, 14, 16]), st.sampled_from("<>"), st.booleans(), st.booleans())
def test_colour_in_16_bits_looks_the_same_however_many_it_uses(bits, order, compressed, upside_down):
    pages, tags = [COLOURS, 255 - COLOURS], {274: [3]} if upside_down else {}
    data = tiff(*(widened(each, bits) for each in pages), order=order, compressed=compressed, tags=tags)
    assert np.array_equal(decoded(data), np.flip(pages, (1, 2)) if upside_down else pages)


def test_separate_planes_of_16_bits_are_read_correctly_or_refused():
    assert np.array_equal(decoded(tiff(widened(COLOURS, 16), planar=True, compressed=True))[0], COLOURS)
    for bits, compressed in ((16, False), (12, True)):
        assert "with 8 bits" in refusal(
            made.image_part(tiff(widened(COLOURS, bits), planar=True, compressed=compressed))
        )


def test_a_png_that_uses_12_of_its_16_bits_keeps_its_colours():
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *GREYS.shape, "rgb48be"
    (packet,) = [*encoder.encode(av.VideoFrame.from_ndarray(widened(COLOURS, 12), "rgb48be")), *encoder.encode()]
    assert np.array_equal(decoded(bytes(packet))[0], COLOURS)


def test_a_colour_profile_is_applied_and_a_damaged_one_is_ignored():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    for given_profile, colour in {swapped: (0, 0, 255), profile: (255, 0, 0), profile[:99]: (255, 0, 0)}.items():
        (picture,) = decoded(made.saved(Image.new("RGB", (1, 1), "red"), icc_profile=given_profile))
        assert picture.getpixel((0, 0)) == pytest.approx(colour, abs=2)


def test_counting_stops_at_the_limit(monkeypatch):
    sought, seek = [], TiffImagePlugin.TiffImageFile.seek
    monkeypatch.setattr(TiffImagePlugin.TiffImageFile, "seek", lambda *both: [sought.append(both[1]), seek(*both)])
    assert "51 pictures, pages and frames or more" in refusal(made.image_part(tiff(*[np.zeros((1, 1), "u1")] * 500)))
    assert max(sought) == limits.PICTURES
    assert recordings.duration_seconds(made.audio(np.zeros(9000 * 100, np.int16), rate=100), "audio") < 1900
