"""Opens a PDF and draws its pages."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pypdfium2
from PIL import Image
from pypdfium2 import raw

from workup.errors import JobError
from workup.media.pdf import annotations, glyphs

_MAX_SIDE = 2048
_SCALE = 200 / 72
_PRINT_REMEDY = "so print it to PDF in Adobe Reader"

# PDFium may be called by one thread at a time, whatever the document.
_pdfium = threading.Lock()
# The unsupported features that PDFium has found in the open document. It reports them only through a callback.
_unsupported: set[int] = set()
_handler = pypdfium2.PdfUnspHandler()
_handler.setup(add_default=False)
_handler.handlers["workup"] = _unsupported.add


class _Document(pypdfium2.PdfDocument):
    def get_formtype(self) -> int:
        """Forces `init_forms` to run. A page that was copied into another PDF keeps its fields but loses its form."""
        return int(raw.FORMTYPE_ACRO_FORM)


def count_pages(data: bytes) -> int:
    with open_pdf(data) as document:
        return len(document)


def read_pages(data: bytes) -> list[Image.Image]:
    """Renders each page, including its form fields and other annotations."""
    with open_pdf(data) as document:
        appearances = annotations.prepare(document)
        document.init_forms()
        pictures, filled = [], False
        for index, saved in enumerate(appearances):
            with closing(document[index]) as page:
                pictures.append(_render(page))
                _check_images(page, index + 1)
                texts = annotations.expected_texts(page, saved, index + 1)
                filled = filled or any(text.is_field for text in texts)
                if saved:
                    # PDFium reads text only from a page's own content, so the annotations are merged into that.
                    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            with closing(document[index]) as page:
                glyphs.check(page, index + 1)
                annotations.check_texts(page, texts, index + 1)
        check_xfa_answers(document, filled)
        return pictures


def check_xfa_answers(document: pypdfium2.PdfDocument, filled: bool) -> None:
    """Refuses a static XFA form if no PDF field is `filled`, since its answers may be only in its XML."""
    if raw.FPDF_GetFormType(document) == raw.FORMTYPE_XFA_FOREGROUND and not filled:
        raise JobError("invalid_media", f"it is an XFA form whose answers cannot be read, {_PRINT_REMEDY}")


def _render(page: pypdfium2.PdfPage) -> Image.Image:
    with closing(page.render(min(_SCALE, _MAX_SIDE / max(page.get_size())))) as bitmap:
        return bitmap.to_pil().convert("RGB")


def _check_images(page: pypdfium2.PdfPage, number: int) -> None:
    """A scan that cannot be decoded would leave a blank page."""
    if any(not image.get_metadata().bits_per_pixel for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
        raise JobError("invalid_media", f"page {number} has a picture that is damaged")


@contextmanager
def open_pdf(data: bytes) -> Iterator[pypdfium2.PdfDocument]:
    """Refuses the kinds of PDF whose pages only tell the reader to use another viewer."""
    with _pdfium:
        _unsupported.clear()
        try:
            document = _Document(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code == raw.FPDF_ERR_PASSWORD:
                raise JobError("invalid_media", "it needs a password, so save it again without one") from None
            raise
        with document:
            if raw.FPDF_GetFormType(document) == raw.FORMTYPE_XFA_FULL:
                raise JobError("invalid_media", f"it is a dynamic XFA form, {_PRINT_REMEDY}")
            if raw.FPDF_UNSP_DOC_PORTABLECOLLECTION in _unsupported:
                raise JobError("invalid_media", "it is a PDF portfolio, so send the files that it holds")
            yield document
