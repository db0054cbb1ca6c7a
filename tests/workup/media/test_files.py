"""Files as cameras, scanners and browsers save them, and files that must be refused."""

import socket
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.support import media as made
from tests.workup.media.reading import read, refusal
from workup.errors import JobError
from workup.media import request as media
from workup.system import Settings
from workup.types import limits

COLOURS = {"red": (255, 0, 0), "lime": (0, 255, 0), "blue": (0, 0, 255)}


def colour(picture, across=0.5, down=0.5):
    pixel = picture.getpixel((int(picture.width * across), int(picture.height * down)))
    return next((name for name, rgb in COLOURS.items() if np.abs(np.subtract(pixel, rgb)).max() < 40), pixel)


def upright():
    picture = Image.new("RGB", (64, 128), "blue")
    picture.paste("red", (0, 0, 32, 64))
    return picture


def is_upright(picture):
    corners = [colour(picture, across, down) for across in (0.25, 0.75) for down in (0.25, 0.75)]
    return (picture.size, corners) == ((64, 128), ["red", "blue", "blue", "blue"])


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize(("orientation", "undo"), [(1, 1), (2, 2), (3, 3), (6, 8), (8, 6), (5, 5)])
def test_a_photo_is_turned_the_right_way_up(form, orientation, undo):
    (picture := upright()).getexif()[0x112] = undo
    (exif := Image.Exif())[0x112] = orientation
    (shown,) = read(made.image_part(made.saved(ImageOps.exif_transpose(picture), form, exif=exif))).pictures
    assert is_upright(shown)


def test_an_iphones_heic_photo_is_turned_the_right_way_up():
    assert is_upright(read(made.image_part(Path(__file__).with_name("sideways.heic").read_bytes())).pictures[0])


def test_a_faxs_second_frame_is_a_page_but_a_phone_photos_is_not():
    def both(form):
        return made.image_part(made.saved(made.disc("red"), form, save_all=True, append_images=[made.disc("blue")]))

    for form, shown in {"MPO": ["red"], "TIFF": ["red", "blue"]}.items():
        assert [*map(colour, read(both(form)).pictures)] == shown
    assert "animation" in refusal(both("GIF"))


def test_sixteen_bits_transparency_and_cmyk_look_as_they_do_in_a_viewer():
    scan = Image.fromarray(np.array([[1000, 2000, 3000]], np.uint16))
    assert np.array(read(made.image_part(scan)).pictures[0])[0, :, 0].tolist() == [0, 128, 255]
    assert colour(read(made.image_part(Image.new("RGBA", (4, 4)))).pictures[0]) == (255, 255, 255)
    assert colour(read(made.image_part(made.saved(made.disc("red").convert("CMYK"), "JPEG"))).pictures[0]) == "red"


def test_a_large_picture_is_scaled_down_and_low_detail_more_so():
    part = made.image_part(made.saved(Image.new("L", (8200, 41)), "JPEG"))
    assert read(part).pictures[0].width == 4096
    assert read(part | {"image_url": part["image_url"] | {"detail": "low"}}).pictures[0].width == 512


def test_a_pdf_is_its_pages_and_a_file_part_may_hold_an_image():
    assert [*map(colour, read(made.pdf_part(made.pdf(made.disc("red"), made.disc("blue")))).pictures)] == [
        "red",
        "blue",
    ]
    url = made.image_part(made.disc("red"))["image_url"]["url"]
    assert colour(read({"type": "file", "file": {"file_data": url}}).pictures[0]) == "red"


@pytest.mark.parametrize(
    ("form", "codec"),
    [("mp4", "libx264"), ("mov", "mpeg4"), ("webm", "libvpx"), ("avi", "mpeg4")],
)
def test_a_video_is_a_frame_a_second_spread_over_its_length(form, codec):
    part = made.video_part(made.video([made.disc(name) for name in COLOURS], form, codec))
    assert [*map(colour, read(part).pictures)] == list(COLOURS)
    assert [*map(colour, read(part, settings=Settings(video_frames=2)).pictures)] == ["red", "blue"]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, -90, 90, 180])
def test_a_phones_video_is_turned_the_right_way_up_and_the_right_way_round(rotation, mirrored):
    stored = (ImageOps.mirror(upright()) if mirrored else upright()).rotate(-rotation, expand=True)
    assert is_upright(read(made.video_part(made.video([stored], rotation=rotation, mirrored=mirrored))).pictures[0])


@pytest.mark.parametrize(
    ("form", "codec"), [("wav", "pcm_s16le"), ("mp3", "mp3"), ("ipod", "aac"), ("webm", "libopus"), ("flac", "flac")]
)
def test_sound_keeps_its_pitch_and_length_at_the_models_rate(form, codec):
    part = made.audio_part(made.audio(made.tone(1, 440, 48_000), form, codec, 48_000))
    samples = np.frombuffer(read(part).samples, np.float32)
    assert len(samples) == pytest.approx(16_000, rel=0.03)
    assert np.abs(np.fft.rfft(samples, 16_000)).argmax() == 440


def test_limits_are_checked_from_headers(monkeypatch):
    monkeypatch.setattr(media, "decode", None)
    png = made.saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    huge = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    assert f"400000000 pixels, and the limit is {limits.PIXELS}" in refusal(made.image_part(huge))
    assert "33 media or more, and the limit is 32" in refusal(*[made.image_part(png)] * 33)
    assert "52 pictures, pages and frames" in refusal(*[made.pdf_part(made.pdf(*[Image.new("L", (1, 1))] * 26))] * 2)
    assert "1801 seconds" in refusal(made.audio_part(made.audio(np.zeros(1801 * 100, np.int16), rate=100)))
    assert "bytes of media" in refusal(made.image_part(png), settings=Settings(max_media_bytes=len(png) - 1))


def test_a_wrong_or_damaged_file_is_refused_with_its_number():
    photo, sound = made.saved(made.noise(), "JPEG"), made.audio(made.tone(0.1))
    assert "Attachment 2 (image) is refused: it is damaged" in refusal(
        made.image_part(photo), made.image_part(photo[:-500])
    )
    assert "none of these formats: PDF" in refusal(made.pdf_part(photo))
    assert "it holds no video" in refusal(made.video_part(sound))
    assert "not base64" in refusal({"type": "input_audio", "input_audio": {"data": "not-base64!"}})
    assert "damaged" in refusal(made.image_part(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"))


def test_a_playlist_opens_no_address_and_no_file(tmp_path):
    (tmp_path / "a.wav").write_bytes(made.audio(made.tone(0.1)))
    with socket.create_server(("127.0.0.1", 0)) as ours:
        address = f"http://127.0.0.1:{ours.getsockname()[1]}/a.ts"
        for text in (
            "ffconcat version 1.0\nfile a.wav\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n",
        ):
            assert "damaged" in refusal(made.audio_part(text.encode()))
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


INTACT_FILES = {
    made.image_part: made.saved(made.disc("red"), "JPEG"),
    made.pdf_part: made.pdf(made.disc("red")),
    made.video_part: made.video([made.disc("red")]),
    made.audio_part: made.audio(made.tone(0.2), "flac", "flac"),
}


@settings(max_examples=150)
@given(st.sampled_from(list(INTACT_FILES)), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_any_damage_gives_content_or_our_own_refusal(part, where, inserted, cut):
    data, at = INTACT_FILES[part], 1 + int(where * (len(INTACT_FILES[part]) - 1))
    try:
        found = read(part(data[:at] + inserted + (b"" if cut else data[at + len(inserted) :])))
    except JobError as error:
        assert error.code in ("invalid_media", "media_too_large")
    else:
        assert found.pictures or found.samples
