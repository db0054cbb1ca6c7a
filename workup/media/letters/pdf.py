"""A PDF's text, with its tables, form fields and comments. A page is refused if much of it is not text."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from statistics import median

import pypdfium2
from pypdfium2 import raw

from workup.media.letters import pdf_streams
from workup.media.letters.content import CHECKED, NOT_FILLED, UNCHECKED, Content, plain, refusal, too_long, unread_note
from workup.media.letters.pdf_lines import Fragment, Line, fragments_of, joint, lines_of
from workup.media.letters.pdf_page import Box, Page, read_page
from workup.media.letters.pdf_tables import with_tables
from workup.media.pdf import annotations, pages

# As shares of the page's height: where a letterhead's pictures stand, and where headers and footers do.
_LETTERHEAD, _MARGIN = 0.2, 0.15
# As shares of the page's area. With little text, a smaller picture is taken for a scan.
_SCAN, _LARGE_PICTURE, _SMALL_SCAN = 0.5, 0.1, 0.04
_LITTLE_TEXT = 200
_MOST_OUTLINES = 40
_FIELD_SIZE = 10
_SEND = "so send its text, or use a model that takes images"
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
class _Sheet:
    number: int
    box: Box
    lines: list[Line]
    # Comments and slanted text, which would interrupt a sentence where they stand.
    asides: list[str]
    notes: list[str]


def read(data: bytes, most_characters: int) -> Content:
    """The caller has checked the number of pages."""
    sheets, length, is_filled = [], 0, False
    with pages.opened(data) as document:
        if raw.FPDF_GetSecurityHandlerRevision(document) < 0:
            pdf_streams.check(data)
        annotations.prepare(document)
        document.init_forms()
        for index in range(len(document)):
            with closing(document[index]) as source:
                marks = _take_annotations(source, index + 1)
            with closing(document[index]) as source, closing(source.get_textpage()) as reader:
                if (length := length + reader.count_chars()) > most_characters * 1.2:
                    raise too_long(most_characters)
                page = read_page(source, reader)
                if not (page.glyphs or page.is_garbled or page.slanted or page.rules or marks or _looks_blank(source)):
                    raise refusal(f"page {index + 1} is a scan or a picture, {_SEND}")
            is_filled |= any(mark.is_field and mark.text not in (NOT_FILLED, UNCHECKED) for mark in marks)
            sheets.append(_sheet(page, marks, index + 1))
        pages.require_answers(document, is_filled)
        notes = [note for sheet in sheets for note in sheet.notes]
        if files := document.count_attachments():
            notes.append(unread_note("embedded file", files))
    return Content(*_in_reading_order(sheets), notes)


def _looks_blank(source: pypdfium2.PdfPage) -> bool:
    with closing(source.render(800 / max(source.get_size()))) as bitmap:
        return len(bitmap.to_pil().getcolors(2) or ()) == 1


def _take_annotations(source: pypdfium2.PdfPage, number: int) -> list[_Annotation]:
    """Reads the fields and comments. Stamps, text boxes and strike-outs are part of the page once it is reopened."""
    found, has_others = [], False
    for _, annotation in annotations.visible(source):
        kind, box = raw.FPDFAnnot_GetSubtype(annotation), annotations.box_of(annotation)
        comment = " ".join(annotations.value_of(annotation, b"Contents").split())
        text = _field_text(source, annotation, number) if kind == raw.FPDF_ANNOT_WIDGET else None
        if kind in _DRAWN_BY_HAND:
            raise refusal(f"page {number} has handwriting or a drawn mark, which cannot be read, so send it as text")
        if kind in (raw.FPDF_ANNOT_FILEATTACHMENT, raw.FPDF_ANNOT_SOUND):
            raise refusal(f"page {number} has a file pinned to it, so remove that and send it separately")
        is_drawn = bool(annotations.appearance(annotation))
        if text:
            found.append(_Annotation(text, box, is_field=True))
        elif comment and not (kind == raw.FPDF_ANNOT_FREETEXT and is_drawn):
            found.append(_Annotation(f"[Comment: {comment}]", box, is_field=False))
        elif not is_drawn and kind != raw.FPDF_ANNOT_WIDGET:
            raise refusal(f"page {number} has an annotation that cannot be read, so print it to PDF")
        if text or kind in (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_SQUIGGLY):
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        else:
            has_others = True
    if has_others:
        raw.FPDFPage_Flatten(source, raw.FLAT_NORMALDISPLAY)
    return found


def _field_text(source: pypdfium2.PdfPage, widget: object, number: int) -> str | None:
    """None if only its appearance tells what it says."""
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


def _sheet(page: Page, marks: list[_Annotation], number: int) -> _Sheet:
    _check(page, number)
    fields = [_placed(mark.text, Box(*page.upright.on_rect(*mark.box))) for mark in marks if mark.is_field]
    signs, other_shapes = _signs(page, fields)
    fragments, fields = with_tables(fragments_of(page.glyphs, page.rules), fields + signs, page.rules)
    asides = [*filter(None, [page.slanted.strip()]), *(mark.text for mark in marks if not mark.is_field)]
    sheet = _Sheet(number, page.box, lines_of(fragments, fields, page.box), asides, [])
    if not sheet.lines and not asides:
        if other_shapes or page.hidden.strip():
            raise refusal(f"page {number} has only drawings or invisible text, {_SEND}")
        sheet.notes.append(f"Page {number} is blank.")
    if page.pictures:
        sheet.notes.append(unread_note("small picture", len(page.pictures), number))
    if other_shapes:
        sheet.notes.append(unread_note("drawn shape", other_shapes, number))
    if hidden := page.hidden.strip():
        sheet.notes.append(_cleaned(f'Hidden text on page {number}: "{hidden}".'))
    return sheet


def _check(page: Page, number: int) -> None:
    """Invisible text, which OCR lays over a scan, does not count. It may have wrong digits, and omits handwriting."""
    box, text = page.box, "".join(glyph.text for glyph in page.glyphs)
    body = box._replace(bottom=box.bottom + box.height * _LETTERHEAD, top=box.top - box.height * _LETTERHEAD)
    area, central = box.width * box.height, [each for each in page.pictures if each.shared_area(body)]
    covered = sum(each.shared_area(box) for each in central) / area
    in_body = sum(each.shared_area(body) for each in central) / area
    if covered > _SCAN or (in_body > _SMALL_SCAN and len(text) < _LITTLE_TEXT) or (page.pictures and not text):
        raise refusal(f"page {number} is a scan or a picture, {_SEND}")
    drawn = [shape for shape in page.shapes if body.holds(shape.box)]
    charts = sum(shape.box.shared_area(body) for shape in drawn if shape.points > 100) / area
    if in_body + charts > _LARGE_PICTURE:
        raise refusal(f"page {number} has a large picture or chart, {_SEND}")
    if sum(each.is_curved and not each.is_stroked and each.points > 15 for each in drawn) > _MOST_OUTLINES:
        raise refusal(f"page {number} has text or a picture that is drawn as outlines, {_SEND}")
    # PDFium reverses a ligature's letters, which turns the Arabic for "no" into "the".
    if _RIGHT_TO_LEFT.search(text):
        raise refusal(f"page {number} has right-to-left text, which a PDF does not give reliably, so send it as DOCX")
    if page.is_garbled or (len(text) > 40 and sum(map(str.isalnum, re.sub(r"[._…-]", "a", text))) < len(text) / 2):
        raise refusal(f"page {number} has a font that does not say which letters it shows, {_SEND}")


def _placed(text: str, box: Box) -> Fragment:
    """A tall field's text begins at its top."""
    middle = max(box.centre[1], box.top - _FIELD_SIZE * 1.2)
    return Fragment(text, box, middle - _FIELD_SIZE / 3, _FIELD_SIZE)


def _signs(page: Page, fields: list[Fragment]) -> tuple[list[Fragment], int]:
    """The check boxes, ticks and bullets that are drawn as shapes, and how many shapes are none of those."""
    shapes = [shape for shape in page.shapes if not any(each.box.holds(shape.box) for each in fields)]
    signs: list[Fragment] = []
    for box in (shape.box for shape in shapes if shape.is_check_box):
        typed = "".join(glyph.text for glyph in page.glyphs if box.holds(glyph.box))
        if any(each.box.holds(box) for each in signs) or (typed.isalnum() and typed not in "xX"):
            continue
        page.glyphs = [glyph for glyph in page.glyphs if not box.holds(glyph.box)]
        # A shape as large as the box is its background, unless it is a stroke across it.
        inner = (each for each in shapes if each.is_small and box.holds(each.box))
        is_marked = any(each.box.width < box.width * 0.8 or (each.is_stroked and not each.is_closed) for each in inner)
        signs.append(_placed(CHECKED if typed or is_marked else UNCHECKED, box))
    others = 0
    for shape in shapes:
        if shape.is_check_box or any(each.box.holds(shape.box) for each in signs):
            continue
        if shape.is_small and shape.is_curved and shape.points <= 15 and shape.box.width < 6:
            signs.append(_placed("•", shape.box))
        elif shape.is_small and not shape.is_curved and shape.is_stroked:
            signs.append(_placed("[mark]", shape.box))
        else:
            others += 1
    return signs, others


def _in_reading_order(sheets: list[_Sheet]) -> tuple[str, list[tuple[int, int]]]:
    """Headers, footers and comments wait while a sentence runs on to the next page, so that it keeps its "no"."""
    repeats = Counter(key for sheet in sheets for key in {_margin_key(line, sheet) for line in sheet.lines})
    pieces: list[tuple[int, str, str]] = []
    waiting: list[tuple[int, str, str]] = []
    last: Line | None = None
    for sheet in sheets:
        header, body, footer = _split(sheet, repeats)
        above, below = (
            [(sheet.number, line.separator if at else "\n\n", line.text) for at, line in enumerate(lines)]
            for lines in (header, footer)
        )
        waiting += above
        for at, line in enumerate(body):
            separator = line.separator
            if not at and last and not last.is_row and not last.text.endswith((".", "!", "?", "\u3002")):
                separator = joint(last.text, line.text) if line.text[0].islower() else "\n"
            elif not at or (separator == "\n\n" and pieces[-1][2].endswith(".")):
                pieces, waiting, separator = pieces + waiting, [], "\n\n"
            pieces.append((sheet.number, separator, (last := line).text))
        waiting += [*below, *((sheet.number, "\n\n", aside) for aside in sheet.asides)]
    text, starts = "", list[tuple[int, int]]()
    for number, separator, words in pieces + waiting:
        text += separator if text else ""
        if not starts or starts[-1][0] != number:
            starts.append((number, len(text)))
        text += _cleaned(words)
    return text, starts


def _margin_key(line: Line, sheet: _Sheet) -> tuple[bool, str] | None:
    """For a line near the top or the bottom: which of the two, and its text without the page's number."""
    height = (line.box.centre[1] - sheet.box.bottom) / sheet.box.height
    text = re.sub(rf"(?<![\d.,]){sheet.number}(?![.,]?\d)", "#", line.text, count=1)
    return None if _MARGIN < height < 1 - _MARGIN else (height > 0.5, text)


def _split(sheet: _Sheet, repeats: Counter[tuple[bool, str] | None]) -> tuple[list[Line], list[Line], list[Line]]:
    """Its header, its body, and its footnotes and footer. In doubt a line is in the body, where it keeps its place."""

    def is_repeated(line: Line, is_top: bool) -> bool:
        key = _margin_key(line, sheet)
        return bool(key and key[0] == is_top and (repeats[key] > 1 or _PAGE_NUMBER.search(key[1])))

    lines = sheet.lines
    start = next((at for at, line in enumerate(lines) if not is_repeated(line, is_top=True)), len(lines))
    if _is_continuation_header(lines[start : start + 2], sheet):
        start += 1
    end = len(lines)
    while end > start and is_repeated(lines[end - 1], is_top=False):
        end -= 1
    usual = median(line.first.size for line in lines[start:end] for _ in line.text) if end > start else 0
    while end > start and lines[end - 1].first.size < usual - 0.5 and _is_small_print(lines[end - 1], sheet):
        end -= 1
    return lines[:start], lines[start:end], lines[end:]


def _is_continuation_header(lines: list[Line], sheet: _Sheet) -> bool:
    """Such as the patient's name, above a sentence that began on the page before."""
    if sheet.number == 1 or len(lines) < 2 or not _margin_key(lines[0], sheet):
        return False
    return lines[0].text[0].isupper() and lines[1].text[0].islower() and lines[1].separator == "\n\n"


def _is_small_print(line: Line, sheet: _Sheet) -> bool:
    return not line.is_row and line.box.top < sheet.box.bottom + sheet.box.height * _LETTERHEAD


def _cleaned(text: str) -> str:
    """PDFium gives a character beyond the basic plane as its two halves in UTF-16."""
    return plain(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
