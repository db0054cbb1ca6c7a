"""Extracts a PDF's text, with its tables, form fields and comments. A page is refused if much of it is not text."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from statistics import median

import pypdfium2
from pypdfium2 import raw

from workup.media.letters import pdf_streams
from workup.media.letters.content import (
    CHECKED,
    NOT_FILLED,
    UNCHECKED,
    ExtractedText,
    invalid_media_error,
    normalize_typography,
    too_long_error,
    unread_note,
)
from workup.media.letters.pdf_lines import Fragment, Line, fragments_of, lines_of, wrap_separator
from workup.media.letters.pdf_page import Box, Page, read_page
from workup.media.letters.pdf_tables import with_tables
from workup.media.pdf import annotations, pages

# As shares of the page's height: the bands at the top and bottom for letterhead pictures, and for headers and footers.
_LETTERHEAD, _MARGIN = 0.2, 0.15
# As shares of the page's area. On a page with little text, even a small picture is treated as a scan.
_SCAN, _LARGE_PICTURE, _SMALL_SCAN = 0.5, 0.1, 0.04
_LITTLE_TEXT = 200
_MAX_OUTLINES = 40
_FIELD_SIZE = 10
_IMAGE_REMEDY = "so send its text, or use a model that takes images"
_DRAWN_BY_HAND = (raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_CIRCLE, raw.FPDF_ANNOT_POLYGON, raw.FPDF_ANNOT_POLYLINE)
_PAGE_NUMBER = re.compile(r"^\W*#\W*$|(?:page|seite|p[aá]gina) #|# ?(?:/|of) ?\d+$", re.IGNORECASE)
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_SHOWS_TEXT = re.compile(r"[^\s(<\[][)>]\s*\]?\s*T[Jj]")


@dataclass(repr=False)
class _Annotation:
    text: str
    box: tuple[float, float, float, float]
    is_field: bool


@dataclass(repr=False)
class _PageLayout:
    number: int
    box: Box
    lines: list[Line]
    # Comments and slanted text. They go after the page's text, since in place they would interrupt a sentence.
    asides: list[str]
    notes: list[str]


def read(data: bytes, max_characters: int) -> ExtractedText:
    """The caller must have checked the number of pages."""
    layouts, length, is_filled = [], 0, False
    with pages.open_pdf(data) as document:
        if raw.FPDF_GetSecurityHandlerRevision(document) < 0:
            pdf_streams.check(data)
        annotations.prepare(document)
        document.init_forms()
        for index in range(len(document)):
            with closing(document[index]) as source:
                marks = _take_annotations(source, index + 1)
            with closing(document[index]) as source, closing(source.get_textpage()) as reader:
                if (length := length + reader.count_chars()) > max_characters * 1.2:
                    raise too_long_error(max_characters)
                page = read_page(source, reader)
                if not (page.glyphs or page.is_garbled or page.slanted or page.rules or marks or _looks_blank(source)):
                    raise invalid_media_error(f"page {index + 1} is a scan or a picture, {_IMAGE_REMEDY}")
            is_filled |= any(mark.is_field and mark.text not in (NOT_FILLED, UNCHECKED) for mark in marks)
            layouts.append(_lay_out_page(page, marks, index + 1))
        pages.check_xfa_answers(document, is_filled)
        notes = [note for layout in layouts for note in layout.notes]
        if files := document.count_attachments():
            notes.append(unread_note("embedded file", files))
    return ExtractedText(*_in_reading_order(layouts), notes)


def _looks_blank(source: pypdfium2.PdfPage) -> bool:
    with closing(source.render(800 / max(source.get_size()))) as bitmap:
        return len(bitmap.to_pil().getcolors(2) or ()) == 1


def _take_annotations(source: pypdfium2.PdfPage, number: int) -> list[_Annotation]:
    """Returns the form fields and comments. Other annotations, such as stamps, are flattened into the page."""
    found, has_others = [], False
    for _, annotation in annotations.visible(source):
        kind, box = raw.FPDFAnnot_GetSubtype(annotation), annotations.box_of(annotation)
        comment = " ".join(annotations.value_of(annotation, b"Contents").split())
        text = _field_text(source, annotation, number) if kind == raw.FPDF_ANNOT_WIDGET else None
        if kind in _DRAWN_BY_HAND:
            raise invalid_media_error(
                f"page {number} has handwriting or a drawn mark, which cannot be read, so send it as text"
            )
        if kind in (raw.FPDF_ANNOT_FILEATTACHMENT, raw.FPDF_ANNOT_SOUND):
            raise invalid_media_error(f"page {number} has a file pinned to it, so remove that and send it separately")
        is_drawn = bool(annotations.appearance(annotation))
        if text:
            found.append(_Annotation(text, box, is_field=True))
        elif comment and not (kind == raw.FPDF_ANNOT_FREETEXT and is_drawn):
            found.append(_Annotation(f"[Comment: {comment}]", box, is_field=False))
        elif not is_drawn and kind != raw.FPDF_ANNOT_WIDGET:
            raise invalid_media_error(f"page {number} has an annotation that cannot be read, so print it to PDF")
        if text or kind in (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_SQUIGGLY):
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        else:
            has_others = True
    if has_others:
        raw.FPDFPage_Flatten(source, raw.FLAT_NORMALDISPLAY)
    return found


def _field_text(source: pypdfium2.PdfPage, widget: object, number: int) -> str | None:
    """None if the field's value can only be read from its appearance stream."""
    values = [each.strip() for each in annotations.field_texts(source.formenv, widget, number) if each.strip()]
    kind = raw.FPDFAnnot_GetFormFieldType(source.formenv, widget)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return UNCHECKED if annotations.value_of(widget, b"AS") in ("", "Off") else CHECKED
    if values:
        return re.sub(r"\r\n?", "\n", ", ".join(values))
    is_blank = not _SHOWS_TEXT.search(annotations.appearance(widget))
    return (
        NOT_FILLED if is_blank and kind not in (raw.FPDF_FORMFIELD_PUSHBUTTON, raw.FPDF_FORMFIELD_SIGNATURE) else None
    )


def _lay_out_page(page: Page, marks: list[_Annotation], number: int) -> _PageLayout:
    _check_readable(page, number)
    fields = [_fragment_at(mark.text, Box(*page.upright.on_rect(*mark.box))) for mark in marks if mark.is_field]
    signs, other_shapes = _drawn_symbols(page, fields)
    fragments, fields = with_tables(fragments_of(page.glyphs, page.rules), fields + signs, page.rules)
    asides = [*filter(None, [page.slanted.strip()]), *(mark.text for mark in marks if not mark.is_field)]
    layout = _PageLayout(number, page.box, lines_of(fragments, fields, page.box), asides, [])
    if not layout.lines and not asides:
        if other_shapes or page.hidden.strip():
            raise invalid_media_error(f"page {number} has only drawings or invisible text, {_IMAGE_REMEDY}")
        layout.notes.append(f"Page {number} is blank.")
    if page.pictures:
        layout.notes.append(unread_note("small picture", len(page.pictures), number))
    if other_shapes:
        layout.notes.append(unread_note("drawn shape", other_shapes, number))
    if hidden := page.hidden.strip():
        layout.notes.append(_cleaned(f'Hidden text on page {number}: "{hidden}".'))
    return layout


def _check_readable(page: Page, number: int) -> None:
    """Invisible OCR text over a scan does not count as text, since it may have wrong digits and omits handwriting."""
    box, text = page.box, "".join(glyph.text for glyph in page.glyphs)
    body = box._replace(bottom=box.bottom + box.height * _LETTERHEAD, top=box.top - box.height * _LETTERHEAD)
    area, central = box.width * box.height, [each for each in page.pictures if each.shared_area(body)]
    covered = sum(each.shared_area(box) for each in central) / area
    in_body = sum(each.shared_area(body) for each in central) / area
    if covered > _SCAN or (in_body > _SMALL_SCAN and len(text) < _LITTLE_TEXT) or (page.pictures and not text):
        raise invalid_media_error(f"page {number} is a scan or a picture, {_IMAGE_REMEDY}")
    drawn = [shape for shape in page.shapes if body.contains_centre_of(shape.box)]
    charts = sum(shape.box.shared_area(body) for shape in drawn if shape.points > 100) / area
    if in_body + charts > _LARGE_PICTURE:
        raise invalid_media_error(f"page {number} has a large picture or chart, {_IMAGE_REMEDY}")
    if sum(each.is_curved and not each.is_stroked and each.points > 15 for each in drawn) > _MAX_OUTLINES:
        raise invalid_media_error(f"page {number} has text or a picture that is drawn as outlines, {_IMAGE_REMEDY}")
    # PDFium reverses a ligature's letters, which turns the Arabic for "no" into "the".
    if _RIGHT_TO_LEFT.search(text):
        raise invalid_media_error(
            f"page {number} has right-to-left text, which a PDF does not give reliably, so send it as DOCX"
        )
    if page.is_garbled or (len(text) > 40 and sum(map(str.isalnum, re.sub(r"[._…-]", "a", text))) < len(text) / 2):
        raise invalid_media_error(f"page {number} has a font that does not say which letters it shows, {_IMAGE_REMEDY}")


def _fragment_at(text: str, box: Box) -> Fragment:
    """Makes a fragment for a form field. The text of a tall field begins at its top."""
    middle = max(box.centre[1], box.top - _FIELD_SIZE * 1.2)
    return Fragment(text, box, middle - _FIELD_SIZE / 3, _FIELD_SIZE)


def _drawn_symbols(page: Page, fields: list[Fragment]) -> tuple[list[Fragment], int]:
    """Returns the check boxes, ticks and bullets that are drawn as shapes, and the number of other shapes."""
    shapes = [shape for shape in page.shapes if not any(each.box.contains_centre_of(shape.box) for each in fields)]
    signs: list[Fragment] = []
    for box in (shape.box for shape in shapes if shape.is_check_box):
        typed = "".join(glyph.text for glyph in page.glyphs if box.contains_centre_of(glyph.box))
        if any(each.box.contains_centre_of(box) for each in signs) or (typed.isalnum() and typed not in "xX"):
            continue
        page.glyphs = [glyph for glyph in page.glyphs if not box.contains_centre_of(glyph.box)]
        # A shape as large as the box is its background, unless it is a stroke across it.
        inner = (each for each in shapes if each.is_small and box.contains_centre_of(each.box))
        is_marked = any(each.box.width < box.width * 0.8 or (each.is_stroked and not each.is_closed) for each in inner)
        signs.append(_fragment_at(CHECKED if typed or is_marked else UNCHECKED, box))
    others = 0
    for shape in shapes:
        if shape.is_check_box or any(each.box.contains_centre_of(shape.box) for each in signs):
            continue
        if shape.is_small and shape.is_curved and shape.points <= 15 and shape.box.width < 6:
            signs.append(_fragment_at("•", shape.box))
        elif shape.is_small and not shape.is_curved and shape.is_stroked:
            signs.append(_fragment_at("[mark]", shape.box))
        else:
            others += 1
    return signs, others


def _in_reading_order(layouts: list[_PageLayout]) -> tuple[str, list[tuple[int, int]]]:
    """Joins the pages, and returns the text with the offset at which each page begins.

    Headers, footers and comments are deferred while a sentence continues onto the next page, so that they do not
    separate a finding from its negation.
    """
    repeats = Counter(key for layout in layouts for key in {_margin_key(line, layout) for line in layout.lines})
    pieces: list[tuple[int, str, str]] = []
    deferred: list[tuple[int, str, str]] = []
    last: Line | None = None
    for layout in layouts:
        header, body, footer = _split_page(layout, repeats)
        above, below = (
            [(layout.number, line.separator if at else "\n\n", line.text) for at, line in enumerate(lines)]
            for lines in (header, footer)
        )
        deferred += above
        for at, line in enumerate(body):
            separator = line.separator
            if not at and last and not last.is_row and not last.text.endswith((".", "!", "?", "\u3002")):
                separator = wrap_separator(last.text, line.text) if line.text[0].islower() else "\n"
            elif not at or (separator == "\n\n" and pieces[-1][2].endswith(".")):
                pieces, deferred, separator = pieces + deferred, [], "\n\n"
            pieces.append((layout.number, separator, (last := line).text))
        deferred += [*below, *((layout.number, "\n\n", aside) for aside in layout.asides)]
    text, starts = "", list[tuple[int, int]]()
    for number, separator, words in pieces + deferred:
        text += separator if text else ""
        if not starts or starts[-1][0] != number:
            starts.append((number, len(text)))
        text += _cleaned(words)
    return text, starts


def _margin_key(line: Line, layout: _PageLayout) -> tuple[bool, str] | None:
    """For a line near the top or bottom of a page: whether it is at the top, and its text without the page number."""
    height = (line.box.centre[1] - layout.box.bottom) / layout.box.height
    text = re.sub(rf"(?<![\d.,]){layout.number}(?![.,]?\d)", "#", line.text, count=1)
    return None if _MARGIN < height < 1 - _MARGIN else (height > 0.5, text)


def _split_page(
    layout: _PageLayout, repeats: Counter[tuple[bool, str] | None]
) -> tuple[list[Line], list[Line], list[Line]]:
    """Splits a page into header, body and footer (with footnotes). A doubtful line stays in the body, in its place."""

    def is_repeated(line: Line, is_top: bool) -> bool:
        key = _margin_key(line, layout)
        return bool(key and key[0] == is_top and (repeats[key] > 1 or _PAGE_NUMBER.search(key[1])))

    lines = layout.lines
    start = next((at for at, line in enumerate(lines) if not is_repeated(line, is_top=True)), len(lines))
    if _is_continuation_header(lines[start : start + 2], layout):
        start += 1
    end = len(lines)
    while end > start and is_repeated(lines[end - 1], is_top=False):
        end -= 1
    usual = median(line.first.size for line in lines[start:end] for _ in line.text) if end > start else 0
    while end > start and lines[end - 1].first.size < usual - 0.5 and _is_small_print(lines[end - 1], layout):
        end -= 1
    return lines[:start], lines[start:end], lines[end:]


def _is_continuation_header(lines: list[Line], layout: _PageLayout) -> bool:
    """Whether the first line, such as the patient's name, interrupts a sentence from the previous page."""
    if layout.number == 1 or len(lines) < 2 or not _margin_key(lines[0], layout):
        return False
    return lines[0].text[0].isupper() and lines[1].text[0].islower() and lines[1].separator == "\n\n"


def _is_small_print(line: Line, layout: _PageLayout) -> bool:
    return not line.is_row and line.box.top < layout.box.bottom + layout.box.height * _LETTERHEAD


def _cleaned(text: str) -> str:
    """PDFium returns a character outside the Basic Multilingual Plane as a UTF-16 surrogate pair."""
    return normalize_typography(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
