"""Images and PDFs. Opening one reads only its headers."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pi_heif
import pypdfium2
from PIL import Image, ImageOps

from workup.errors import JobError
from workup.types import limits

# Pillow knows more, one of which it hands to Ghostscript.
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "GIF", "BMP")
# A larger picture is scaled down to this before the model's processor gets it.
LONGEST_SIDE = 4096
_PAGE_SIDE = 2048
_PAGE_SCALE = 200 / 72

pi_heif.register_heif_opener()
# Our own limit applies instead.
Image.MAX_IMAGE_PIXELS = None
# PDFium may be called by one thread at a time, whatever the document.
_pdfium = threading.Lock()


def count_images(data: bytes) -> int:
    return sum(1 for _ in _frames(data))


def read_images(data: bytes, side: int) -> list[Image.Image]:
    """The right way up, and in RGB."""
    pictures = []
    for frame in _frames(data):
        frame.draft(None, (side, side))
        pictures.append(fitted(_as_rgb(ImageOps.exif_transpose(frame)), side))
    return pictures


def fitted(picture: Image.Image, side: int) -> Image.Image:
    picture.thumbnail((side, side))
    return picture


def _frames(data: bytes) -> Iterator[Image.Image]:
    """A TIFF's are pages. What a phone stores behind its photo, such as a depth map, is not."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise JobError("invalid_media", "it is an animation, so send it as a video")
        for page in range(getattr(image, "n_frames", 1) if image.format == "TIFF" else 1):
            if image.format == "TIFF":
                image.seek(page)
            if (pixels := image.width * image.height) > limits.PIXELS:
                raise JobError("media_too_large", f"it has {pixels} pixels, and the limit is {limits.PIXELS}")
            yield image


def _as_rgb(image: Image.Image) -> Image.Image:
    """Pillow would clip a 16-bit scan to white, and show whatever lies under transparent pixels."""
    if image.mode.startswith(("I", "F")):
        low, high = (image := image.convert("F")).getextrema()
        scale = 255 / (high - low or 1)  # type: ignore[operator]
        image = image.point(lambda value: (value - low) * scale)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def count_pages(data: bytes) -> int:
    with _document(data) as document:
        return len(document)


def read_pages(data: bytes) -> list[Image.Image]:
    """With what was typed into its form fields."""
    with _document(data) as document:
        document.init_forms()
        return [_drawn(page) for page in document]


def _drawn(page: pypdfium2.PdfPage) -> Image.Image:
    bitmap = page.render(min(_PAGE_SCALE, _PAGE_SIDE / max(page.get_size())))
    try:
        return bitmap.to_pil().convert("RGB")
    finally:
        bitmap.close()


@contextmanager
def _document(data: bytes) -> Iterator[pypdfium2.PdfDocument]:
    with _pdfium:
        try:
            document = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
                raise JobError("invalid_media", "it needs a password, so save it again without one") from None
            raise
        with document:
            yield document
