"""Checks that text whose font is not embedded can be drawn correctly with the font that PDFium substitutes."""

import ctypes
import io
import unicodedata
from collections import defaultdict
from contextlib import closing
from typing import Any

import pypdfium2
from PIL import ImageFont
from pypdfium2 import raw

from workup.errors import JobError

# Glyphs are measured at this size, and two count as the same if they differ by less than the tolerance.
_EM, _TOLERANCE = 1000, 80
# No font has this character, so it gives the font's "missing glyph" symbol.
_NOT_A_CHARACTER = "\uffff"


def check(page: pypdfium2.PdfPage, number: int) -> None:
    """Call it after the page is drawn, since it changes the page."""
    fonts = _substituted_fonts(page)
    characters = _characters(page, fonts) if fonts else {}
    if not all(_can_draw(fonts[address], each) for address, each in characters.items()):
        remedy = "so print it to PDF from a viewer that shows it, or install that font on the worker"
        raise JobError("invalid_media", f"page {number} has text in a font that is not embedded, {remedy}")


def _substituted_fonts(page: pypdfium2.PdfPage) -> dict[int, Any]:
    """The fonts that PDFium substituted, keyed by memory address."""
    fonts = {}
    for text in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        font = raw.FPDFTextObj_GetFont(text)
        # A Type 3 font has no font file. It is drawn by the PDF's own commands.
        if raw.FPDFFont_GetIsEmbedded(font) or not _file_size(font) or _is_invisible(text):
            continue
        fonts[ctypes.addressof(font.contents)] = font
        left, _, right, _ = text.get_bounds()
        if right - left < 0.1:
            # Text with no glyphs may have no width, and PDFium would then leave it out. Stroking it gives it a width.
            raw.FPDFTextObj_SetTextRenderMode(text, raw.FPDF_TEXTRENDERMODE_STROKE)
            raw.FPDFPageObj_SetStrokeWidth(text, 1)
            text.transform(pypdfium2.PdfMatrix())
    return fonts


def _is_invisible(text: Any) -> bool:
    """OCR lays invisible text over a scan."""
    return bool(raw.FPDFTextObj_GetTextRenderMode(text) == raw.FPDF_TEXTRENDERMODE_INVISIBLE)


def _characters(page: pypdfium2.PdfPage, fonts: dict[int, Any]) -> dict[int, set[str]]:
    """The visible characters of each font. A code with no Unicode mapping cannot be drawn in a substitute font."""
    found, unmapped = defaultdict(set), defaultdict(set)
    with closing(page.get_textpage()) as reader:
        for index in range(reader.count_chars()):
            text = raw.FPDFText_GetTextObject(reader, index)
            if not text or raw.FPDFText_IsGenerated(reader, index) or _is_invisible(text):
                continue
            if (address := ctypes.addressof(raw.FPDFTextObj_GetFont(text).contents)) in fonts:
                character = chr(raw.FPDFText_GetUnicode(reader, index))
                if raw.FPDFText_HasUnicodeMapError(reader, index) and character not in "\0\t\n\r ":
                    unmapped[address].add(character)
                elif not character.isspace() and unicodedata.category(character) not in ("Cc", "Cf"):
                    found[address].add(character)
    for address, codes in unmapped.items():
        # Among mapped text, a low unmapped code is a stray control character, which no viewer draws.
        if max(codes) > " " or address not in found:
            found[address].add(_NOT_A_CHARACTER)
    return found


def _can_draw(font: Any, characters: set[str]) -> bool:
    """Each character needs the right glyph. A PDF may select glyphs by their index in the missing font."""
    face = ImageFont.truetype(io.BytesIO(_file(font)), _EM, layout_engine=ImageFont.Layout.BASIC)
    # In place of Wingdings, a text font would draw a checked box as a letter.
    if b"dings" in _name(font).lower() and "dings" not in str(face.getname()[0]).lower():
        return False
    missing = face.getbbox(_NOT_A_CHARACTER, anchor="ls")
    for character in characters:
        if character == _NOT_A_CHARACTER or not (heights := _outline_heights(font, character)):
            return False
        # Pillow's box includes the baseline, and its y axis points down.
        _, top, _, bottom = box = face.getbbox(character, anchor="ls")
        difference = max(abs(max(0, *heights) + top), abs(min(0, *heights) + bottom))
        if box == missing:
            # The glyph comes from PDFium's fallback font, unless it is this font's sign for a missing one.
            if difference <= 1:
                return False
        elif character.isascii() and character.isalnum() and difference > _TOLERANCE:
            return False
    return True


def _outline_heights(font: Any, character: str) -> list[float]:
    path, x, y = raw.FPDFFont_GetGlyphPath(font, ord(character), 1), ctypes.c_float(), ctypes.c_float()
    heights = []
    for index in range(raw.FPDFGlyphPath_CountGlyphSegments(path)):
        raw.FPDFPathSegment_GetPoint(raw.FPDFGlyphPath_GetGlyphPathSegment(path, index), x, y)
        heights.append(y.value * _EM)
    return heights


def _name(font: Any) -> bytes:
    buffer = ctypes.create_string_buffer(raw.FPDFFont_GetBaseFontName(font, None, 0))
    raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer))
    return buffer.value


def _file_size(font: Any) -> int:
    raw.FPDFFont_GetFontData(font, None, 0, size := ctypes.c_size_t())
    return size.value


def _file(font: Any) -> bytes:
    buffer = (ctypes.c_uint8 * _file_size(font))()
    raw.FPDFFont_GetFontData(font, buffer, len(buffer), ctypes.c_size_t())
    return bytes(buffer)
