"""Extracts a DOCX file's text. python-docx's own `text` omits insertions, text boxes, form fields and notes."""

import io
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE as RELATIONSHIP
from docx.oxml import parse_xml

from workup.errors import JobError
from workup.media.letters import symbols
from workup.media.letters.content import (
    CHECKED,
    NOT_FILLED,
    UNCHECKED,
    Cell,
    ExtractedText,
    invalid_media_error,
    mark_struck_out,
    normalize_typography,
    superscript,
    table_rows,
    too_long_error,
    unread_note,
)
from workup.media.letters.docx_styles import Numbering, Styles, W, is_on, value_of

_MAX_BYTES, _MAX_XML_BYTES, _MAX_PARTS = 250_000_000, 20_000_000, 2_000
# In square points: a tenth of an A4 page. A logo or a signature is smaller, and a pasted scan or report is larger.
_MAX_PICTURE_AREA = 50_000
_POINTS_PER_UNIT = {"pt": 1, "in": 72, "cm": 72 / 2.54, "mm": 72 / 25.4, "px": 0.75}
_EMU_PER_POINT = 12_700
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SKIPPED = ("pPr", "rPr", "sdtPr", "sdtEndPr", "sectPr", "moveFrom", "Fallback", "rt")
_UNREADABLE = {
    "altChunk": "another document inside it",
    "subDoc": "another document inside it",
    "control": "an ActiveX form field",
    "OLEObject": "an embedded object, such as a spreadsheet",
    "chart": "a chart",
    "relIds": "a SmartArt diagram",
    "contentPart": "handwriting",
    "ink": "handwriting",
}
_NOTES = {"footnote": RELATIONSHIP.FOOTNOTES, "endnote": RELATIONSHIP.ENDNOTES, "comment": RELATIONSHIP.COMMENTS}
# Marks the start of a list item until the paragraphs are joined. XML cannot contain this character.
_ITEM_MARKER = "\x01"


def read(data: bytes, max_characters: int) -> ExtractedText:
    _check_container(data)
    walker = _Walker(docx.Document(io.BytesIO(data)))
    body = walker.text(walker.document.element.body)
    if walker.unread["small picture"] and not body.strip():
        raise invalid_media_error("it has pictures and no text, so send their text")
    text = "\n\n".join([*walker.headers_or_footers("header"), body, *walker.headers_or_footers("footer")])
    # No blank line separates a list from its heading, so that a heading such as "Denies:" applies to every item.
    text = re.sub(r"\n{3,}", "\n\n", normalize_typography(text))
    text = re.sub(f"\n*{_ITEM_MARKER}", "\n", text).strip("\n")
    if len(text) > max_characters:
        raise too_long_error(max_characters)
    return ExtractedText(text, notes=walker.notes())


def _check_container(data: bytes) -> None:
    if data.startswith(b"{\\rtf"):
        raise invalid_media_error("it is rich text (RTF), so save it as DOCX or PDF")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise invalid_media_error("it needs a password, so save it again without one")
        raise invalid_media_error("it is in an old Office format such as .doc, so save it as DOCX or PDF")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        with archive.open("_rels/.rels") if "_rels/.rels" in archive.namelist() else io.BytesIO() as index:
            if b"purl.oclc.org/ooxml" in index.read(10_000):
                raise invalid_media_error("it is in the Strict Open XML format, so save it as an ordinary DOCX or PDF")
    xml_bytes = sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels")))
    for amount, limit, what in (
        (len(parts), _MAX_PARTS, "parts"),
        (xml_bytes, _MAX_XML_BYTES, "bytes of XML when unzipped"),
        (sum(part.file_size for part in parts), _MAX_BYTES, "bytes when unzipped"),
    ):
        if amount > limit:
            raise JobError("media_too_large", f"it has {amount:,} {what}, and the limit is {limit:,}")
    if any(part.flag_bits & 1 for part in parts):
        raise invalid_media_error("it needs a password, so save it again without one")
    if not any(part.filename.startswith("word/") for part in parts):
        raise invalid_media_error("it is another kind of file, such as ODT, XLSX or ZIP, so save it as DOCX or PDF")


def _local_name(element: Any) -> str:
    """The element's tag without its namespace. It is empty for an XML comment."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _find_nested(element: Any, name: str) -> list[Any]:
    """A table's rows or a row's cells, which may be wrapped in content controls."""
    return [
        found for child in element for found in ([child] if _local_name(child) == name else _find_nested(child, name))
    ]


@dataclass(repr=False)
class _Field:
    """A Word field, which has an instruction followed by a result. Word shows the result."""

    instruction: str = ""
    has_result: bool = False
    # A check box or a drop-down list has its state in its definition, and any result only repeats that state.
    has_state: bool = False


class _Walker:
    def __init__(self, document: Any) -> None:
        self.document = document
        self.unread: Counter[str] = Counter()
        self._styles = Styles(document.styles.element)
        self._numbering = Numbering(self._part(RELATIONSHIP.NUMBERING), self._styles)
        self._notes = {(kind, note.get(f"{W}id")): note for kind, part in _NOTES.items() for note in self._part(part)}
        self._note_count = 0
        self._left_out: dict[str, list[str]] = {"Deleted with tracked changes": [], "Hidden text": []}
        self._fields: list[_Field] = []
        # The current paragraph, and the text boxes, footnotes and comments that follow it.
        self._paragraph: Any = None
        self._after: list[str] = []
        self._in_header_or_footer = False

    def headers_or_footers(self, kind: str) -> list[str]:
        """The text of the headers or footers that are in use, without duplicates."""
        root, self._in_header_or_footer = self.document.element, True
        has_first = any(map(is_on, root.iter(f"{W}titlePg")))
        in_use = {"first": has_first, "default": True, "even": self.document.settings.odd_and_even_pages_header_footer}
        parts = [
            self.document.part.related_parts[reference.rId]
            for page in filter(in_use.get, in_use)
            for reference in root.iter(f"{W}{kind}Reference")
            if reference.get(f"{W}type") == page
        ]
        return list(dict.fromkeys(self.text(part.element).strip("\n") for part in dict.fromkeys(parts)))

    def notes(self) -> list[str]:
        found = [unread_note(what, number) for what, number in self.unread.items() if number]
        for label, texts in self._left_out.items():
            if quoted := [f'"{words}"' for text in texts if (words := " ".join(normalize_typography(text).split()))]:
                found.append(f"{label}: {', '.join(quoted)}.".replace(_ITEM_MARKER, ""))
        return found

    def text(self, element: Any) -> str:
        """An element of an unknown type is searched for text, rather than skipped."""
        return "".join(
            self._runs(list(children)) if is_run else "".join(map(self._element, children))
            for is_run, children in groupby(element, lambda child: child.tag == f"{W}r")
        )

    def _element(self, element: Any) -> str:
        match name := _local_name(element):
            case _ if name in _SKIPPED:
                return ""
            case _ if name in _UNREADABLE:
                raise invalid_media_error(f"it has {_UNREADABLE[name]}, which cannot be read, so send its text instead")
            case "p":
                return self._paragraph_with_notes(element)
            case "tbl":
                return self._table(element)
            case "sdt":
                return self._content_control(element)
            case "del":
                self._left_out["Deleted with tracked changes"].append(self.text(element))
                return ""
            case "drawing" | "pict" | "object":
                return self._drawing(element)
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._note(name.removesuffix("Reference"), element.get(f"{W}id"))
            case "fldChar":
                return self._field(element)
            case "instrText" if self._fields:
                self._fields[-1].instruction += element.text or ""
            case "oMath" if any(_local_name(child) != "r" for child in element):
                raise invalid_media_error("it has an equation, which cannot be read, so type it as text")
            case "AlternateContent":
                return self.text(element[0])
        if any(field.has_state or not field.has_result for field in self._fields):
            return self.text(element)
        if name == "sym":
            return symbols.to_unicode(chr(int(element.get(f"{W}char"), 16)), element.get(f"{W}font", ""))
        if name in ("t", "delText"):
            return symbols.to_unicode(
                element.text or "", self._styles.run_format(element.getparent(), self._paragraph).font
            )
        return element.text if name == "state" else _CHARACTERS.get(name) or self.text(element)

    def _part(self, relationship: str) -> Any:
        found = (each.target_part for each in self.document.part.rels.values() if each.reltype == relationship)
        return next((parse_xml(part.blob) for part in found), [])

    def _paragraph_with_notes(self, paragraph: Any) -> str:
        outer, self._paragraph, self._after = (self._paragraph, self._after), paragraph, []
        text, after = self.text(paragraph), self._after
        self._paragraph, self._after = outer
        is_deleted = paragraph.find(f"{W}pPr/{W}rPr/{W}del") is not None and not text
        if not is_deleted and (label := self._numbering.next_label(paragraph)) is not None and text.strip():
            text = f"{_ITEM_MARKER}{label} {text}"
        return "".join(f"{each}\n\n" for each in (text, *after))

    def _runs(self, runs: list[Any]) -> str:
        """Word splits text into runs at arbitrary points, so runs with the same formatting are joined."""
        pieces = []
        for run_format, alike in groupby(runs, lambda run: self._styles.run_format(run, self._paragraph)):
            text = "".join(map(self.text, alike))
            if run_format.is_hidden:
                self._left_out["Hidden text"].append(text)
                continue
            text = superscript(text) if run_format.is_raised and "[^" not in text else text
            pieces.append(mark_struck_out(text) if run_format.is_struck else text)
        return "".join(pieces)

    def _table(self, table: Any) -> str:
        rows: list[list[Cell]] = []
        for row in _find_nested(table, "tr"):
            start = int(value_of(row, "trPr", "gridBefore") or 0)
            cells = [Cell("", 0, start)] if start else []
            for cell in _find_nested(row, "tc"):
                text, end = (
                    self.text(cell).replace(_ITEM_MARKER, ""),
                    start + int(value_of(cell, "tcPr", "gridSpan") or 1),
                )
                if cells and _continues_merge(cell, "hMerge") and not text.strip():
                    cells[-1] = cells[-1]._replace(end=end)
                elif rows and _continues_merge(cell, "vMerge") and not text.strip():
                    cells.append(Cell("".join(each.text for each in rows[-1] if each.start == start), start, end, True))
                else:
                    cells.append(Cell(text, start, end))
                start = end
            rows.append(cells)
        if all(len(cells) < 2 for cells in rows):
            # A table with one column is only a frame around paragraphs.
            return "".join(cell.text for cells in rows for cell in cells if not cell.continues)
        return "".join(f"{row}\n\n" for row in table_rows(rows))

    def _content_control(self, control: Any) -> str:
        """A placeholder such as "Choose an item" is not an answer, so it is shown as not filled in."""
        state = NOT_FILLED if is_on(control.find(f"{W}sdtPr/{W}showingPlcHdr")) else None
        if (box := control.find(f"{W}sdtPr/{{*}}checkbox")) is not None:
            state = CHECKED if is_on(box.find("{*}checked")) else UNCHECKED
        for place, text in enumerate(list(control.iter(f"{W}t", f"{W}sym")) if state else ()):
            text.tag, text.text = "state", "" if place else state
        return self.text(control)

    def _field(self, mark: Any) -> str:
        step = mark.get(f"{W}fldCharType")
        if step == "begin":
            state = _form_state(mark)
            self._fields.append(_Field(has_state=bool(state)))
            return state
        if step == "separate" and self._fields:
            self._fields[-1].has_result = True
        elif self._fields and not (field := self._fields.pop()).has_result:
            # These fields have no result, and display part of their instruction instead.
            if found := re.match(r'\s*SYMBOL\s+(\w+)(?:.*\\f\s+"?([^"\\]+))?', field.instruction):
                return symbols.to_unicode(chr(int(found[1], 0)), found[2] or "")
            if found := re.match(r"\s*(?:MACROBUTTON|GOTOBUTTON)\s+\S+\s(.*)", field.instruction):
                return found[1].strip()
            if re.match(r"\s*EQ\s", field.instruction):
                raise invalid_media_error("it has an equation, which cannot be read, so type it as text")
        return ""

    def _note(self, kind: str, note_id: str) -> str:
        if (note := self._notes.pop((kind, note_id), None)) is None:
            return ""
        text = " ".join(self._text_outside_fields(note).replace(_ITEM_MARKER, "").split())
        if kind == "comment":
            self._after.append(f"[Comment: {text}]")
            return ""
        self._note_count += 1
        self._after.append(f"[^{self._note_count}]: {text}")
        return f"[^{self._note_count}]"

    def _text_outside_fields(self, element: Any) -> str:
        """The text of a note or a text box, which is not part of any field that surrounds it."""
        fields, self._fields = self._fields, []
        text, self._fields = self.text(element), fields
        return text

    def _drawing(self, drawing: Any) -> str:
        """Its text boxes are put after the paragraph. A picture in a header or footer may be of any size."""
        names, texts, pending = set(), [], [drawing]
        while pending:
            names.add(name := _local_name(element := pending.pop()))
            if name == "txbxContent":
                texts.append(self._text_outside_fields(element))
            elif name in ("textpath", "t"):
                texts.append(element.get("string") or element.text or "")
            elif name in _UNREADABLE and not self._in_header_or_footer:
                self._element(element)
            elif name != "Fallback":
                pending += reversed(element)
        self._after += texts
        if names.isdisjoint(("blip", "imagedata")):
            self.unread["drawn shape"] += not texts
        elif self._in_header_or_footer:
            self.unread["header or footer picture"] += 1
        elif _area(drawing) > _MAX_PICTURE_AREA:
            raise invalid_media_error(
                "it has a large picture, which is not read, so remove that and send it separately or as text"
            )
        else:
            self.unread["small picture"] += 1
        return ""


def _continues_merge(cell: Any, merge: str) -> bool:
    return cell.find(f"{W}tcPr/{W}{merge}") is not None and value_of(cell, "tcPr", merge) != "restart"


def _form_state(mark: Any) -> str:
    """The state of a legacy form field's check box or drop-down list."""
    if (box := mark.find(f"{W}ffData/{W}checkBox")) is not None:
        checked = box.find(f"{W}checked")
        return CHECKED if is_on(box.find(f"{W}default") if checked is None else checked) else UNCHECKED
    if (menu := mark.find(f"{W}ffData/{W}ddList")) is not None:
        entries = [entry.get(f"{W}val") for entry in menu.iter(f"{W}listEntry")]
        chosen = int(value_of(menu, "result") or value_of(menu, "default") or 0)
        return "".join(entries[chosen : chosen + 1]).strip() or NOT_FILLED
    return ""


def _area(drawing: Any) -> float:
    """The drawing's area in square points. A legacy (VML) drawing has its size in CSS."""
    if (extent := drawing.find("*/{*}extent")) is not None:
        return int(extent.get("cx")) * int(extent.get("cy")) / _EMU_PER_POINT**2
    style, area = next(filter(None, (shape.get("style") for shape in drawing)), ""), 1.0
    for side in ("width", "height"):
        found = re.search(rf"(?:^|;)\s*{side}:\s*([\d.]+)(pt|in|cm|mm|px)", style)
        area *= float(found[1]) * _POINTS_PER_UNIT[found[2]] if found else _MAX_PICTURE_AREA
    return area
