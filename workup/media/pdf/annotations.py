"""Checks that a page's picture shows its form fields, comments and other annotations.

An annotation usually carries an appearance stream, which says how to draw it. PDFium generates some of those that are
missing, and leaves out the rest, along with any character that the field's font lacks.
"""

import ctypes
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pypdfium2
from pypdfium2 import raw

from workup.errors import JobError

# These annotations draw nothing on the page.
_UNDRAWN = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_SCREEN)
# A viewer shows their `Contents` in a pop-up or a side panel.
_COMMENTS = (
    *(raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_CARET, raw.FPDF_ANNOT_STRIKEOUT),
    *(raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_UNDERLINE, raw.FPDF_ANNOT_SQUIGGLY),
)
_HIDDEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_UNCHECKED = ("", "Off")
# Flattening a page takes time that is quadratic in its number of annotations.
_MAX_PER_PAGE = 1_000


@dataclass(frozen=True, repr=False)
class ExpectedText:
    text: str
    # Left, bottom, right and top. None for a comment, which has no place on the page.
    box: tuple[float, float, float, float] | None
    is_field: bool = False
    # A saved appearance may reformat the text, as with a date. One that PDFium generates must show it exactly.
    verbatim: bool = False
    # A field's script may round its number, or hide a total of zero.
    scripted: bool = False


def prepare(document: pypdfium2.PdfDocument) -> list[dict[int, int]]:
    """Call it before `init_forms`. Returns a hash of each annotation's saved appearance, by page and index."""
    appearances = []
    for number in range(len(document)):
        saved = {}
        with closing(document[number]) as page:
            if (count := raw.FPDFPage_GetAnnotCount(page)) > _MAX_PER_PAGE:
                cause = f"page {number + 1} has {count} annotations, and the limit is {_MAX_PER_PAGE}"
                raise JobError("media_too_large", cause)
            for index, annotation in visible(page):
                saved[index] = hash(appearance(annotation))
                if raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_WIDGET:
                    # Each field gets a unique name. PDFium skips a field with no name, and fields that share a name (as
                    # in two merged copies of a form) would all show the first one's value.
                    name = ctypes.create_string_buffer(f"{number}-{index}\0".encode("utf-16-le"))
                    raw.FPDFAnnot_SetStringValue(annotation, b"T", ctypes.cast(name, raw.FPDF_WIDESTRING))
        appearances.append(saved)
    return appearances


def expected_texts(page: pypdfium2.PdfPage, saved: dict[int, int], number: int) -> list[ExpectedText]:
    """The texts that a rendered page should show. Raises `JobError` if an annotation was not drawn."""
    texts = []
    for index, annotation in visible(page):
        kind, generated = raw.FPDFAnnot_GetSubtype(annotation), hash(appearance(annotation)) != saved[index]
        if kind == raw.FPDF_ANNOT_WIDGET:
            scripted = not generated and bool(raw.FPDFAnnot_HasKey(annotation, b"AA"))
            values = field_texts(page.formenv, annotation, number)
            texts += [ExpectedText(each, box_of(annotation), True, generated, scripted) for each in values]
        elif not raw.FPDFAnnot_HasKey(annotation, b"AP"):
            raise _not_drawn_error("an annotation", number)
        elif kind in _COMMENTS:
            texts.append(ExpectedText(value_of(annotation, b"Contents"), None))
        elif kind == raw.FPDF_ANNOT_FREETEXT and generated:
            texts.append(ExpectedText(value_of(annotation, b"Contents"), box_of(annotation), verbatim=True))
    return [each for each in texts if each.text.strip()]


def field_texts(form: Any, widget: Any, number: int) -> list[str]:
    kind, value = raw.FPDFAnnot_GetFormFieldType(form, widget), value_of(widget, b"V")
    if kind < 0 and (value or appearance(widget)):
        raise _not_drawn_error("a form field", number)
    if kind == raw.FPDF_FORMFIELD_CHECKBOX and value not in _UNCHECKED and value_of(widget, b"AS") in _UNCHECKED:
        raise _not_drawn_error("a checked box", number)
    # Unlike `V` above, this value may be inherited from the field's parent.
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if kind == raw.FPDF_FORMFIELD_TEXTFIELD:
        return [] if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD else [value]
    if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
        chosen = [each for each in options if raw.FPDFAnnot_IsOptionSelected(form, widget, each)]
        return [_string(raw.FPDFAnnot_GetOptionLabel, form, widget, each) for each in chosen] or [value]
    return []


def check_texts(page: pypdfium2.PdfPage, texts: list[ExpectedText], number: int) -> None:
    """The page must have been flattened, so that its text includes the text of its annotations."""
    if not texts:
        return
    with closing(page.get_textpage()) as reader:
        whole = _comparable_text(reader.get_text_range())
        for expected in texts:
            text = _comparable_text(expected.text)
            if expected.box is None:
                # Many programs fill a highlight's comment with the highlighted words.
                if text not in whole:
                    remedy = "so print it to PDF with a summary of its comments, or delete them"
                    raise JobError("invalid_media", f"page {number} has a comment that is not on the page, {remedy}")
                continue
            shown = _comparable_text(reader.get_text_bounded(*expected.box))
            if Counter(text) <= Counter(shown) or (expected.scripted and not text.strip("0.,")):
                continue
            is_blank = not any(map(str.isalnum, shown))
            if text in whole and not (is_blank or expected.scripted):
                remedy = "so shorten it or enlarge the field"
                raise JobError("invalid_media", f"page {number} has a form field whose text does not fit, {remedy}")
            if expected.verbatim or is_blank:
                raise _not_drawn_error("a form field" if expected.is_field else "a text box", number)


def _not_drawn_error(what: str, number: int) -> JobError:
    remedy = "so print it to PDF from a viewer that shows it"
    return JobError("invalid_media", f"page {number} has {what} that cannot be drawn, {remedy}")


def _comparable_text(text: str) -> str:
    """Removes what a change of layout can alter: spaces, hyphens and ligatures."""
    letters = unicodedata.normalize("NFKC", text)
    return "".join(each for each in letters if each != "-" and unicodedata.category(each)[0] not in "CZ")


def visible(page: pypdfium2.PdfPage) -> Iterator[tuple[int, Any]]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        if not (annotation := raw.FPDFPage_GetAnnot(page, index)):
            continue
        try:
            left, bottom, right, top = box_of(annotation)
            is_hidden = raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN or (left == right and bottom == top)
            if not is_hidden and raw.FPDFAnnot_GetSubtype(annotation) not in _UNDRAWN:
                yield index, annotation
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def box_of(annotation: Any) -> tuple[float, float, float, float]:
    raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF())
    return min(box.left, box.right), min(box.bottom, box.top), max(box.left, box.right), max(box.bottom, box.top)


def appearance(annotation: Any) -> str:
    return _string(raw.FPDFAnnot_GetAP, annotation, raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL)


def value_of(annotation: Any, key: bytes) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, annotation, key)


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """Calls a PDFium string getter twice: first for the size, and then to fill a buffer with UTF-16."""
    buffer = ctypes.create_string_buffer(size := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
