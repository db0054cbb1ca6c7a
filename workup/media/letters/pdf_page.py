"""Reads the contents of a PDF page with their positions: glyphs, ruling lines, pictures and other shapes.

Coordinates are in points, with y upwards, after the page is rotated so that most of its text is upright.
"""

import ctypes
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import pypdfium2
from pypdfium2 import PdfMatrix, raw

from workup.media.letters import symbols

_MAX_RULE_THICKNESS = 2.5
# The range of side lengths that a check box may have.
_SMALLEST_BOX, _LARGEST_BOX = 5, 20


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def contains_centre_of(self, other: "Box") -> bool:
        """Whether this box contains the other's centre."""
        x, y = other.centre
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    def shared_area(self, other: "Box") -> float:
        width = min(self.right, other.right) - max(self.left, other.left)
        return max(0, width) * max(0, min(self.top, other.top) - max(self.bottom, other.bottom))

    @classmethod
    def enclosing(cls, boxes: list["Box"]) -> "Box":
        lefts, bottoms, rights, tops = zip(*boxes, strict=True)
        return cls(min(lefts), min(bottoms), max(rights), max(tops))


@dataclass(repr=False)
class Glyph:
    text: str
    box: Box
    baseline: float
    size: float
    follows_space: bool = False


class Shape(NamedTuple):
    box: Box
    points: int
    is_curved: bool
    is_stroked: bool
    is_closed: bool

    @property
    def is_small(self) -> bool:
        return max(self.box.width, self.box.height) <= _LARGEST_BOX

    @property
    def is_check_box(self) -> bool:
        """A radio button counts too."""
        is_square = self.box.width >= _SMALLEST_BOX and abs(self.box.width - self.box.height) < self.box.width / 4
        return self.is_small and is_square and self.is_stroked and self.is_closed


@dataclass(repr=False)
class Page:
    box: Box
    # The transform from the PDF's own coordinates to the upright ones.
    upright: PdfMatrix
    # In the order in which they are drawn.
    glyphs: list[Glyph] = field(default_factory=list)
    # Text at another angle, such as a watermark.
    slanted: str = ""
    # Text that is invisible, or lies outside the page.
    hidden: str = ""
    rules: list[Box] = field(default_factory=list)
    pictures: list[Box] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    is_garbled: bool = False


class _Style(NamedTuple):
    """What the glyphs of one text object share."""

    degrees: int
    size: float
    origin: tuple[float, float]
    font: str
    is_invisible: bool


def read_page(source: pypdfium2.PdfPage, reader: pypdfium2.PdfTextPage) -> Page:
    characters = list(_characters(reader))
    angles = Counter(style.degrees for _, _, style, _ in characters if style.degrees % 90 == 0)
    degrees = max(angles, key=angles.__getitem__, default=0)
    upright = PdfMatrix().rotate(degrees)
    page = Page(Box(*upright.on_rect(*source.get_bbox())), upright)
    last = page.box
    for text, bounds, style, follows_space in characters:
        box = Box(*(upright.on_rect(*bounds) if degrees else bounds))
        space, last = " " * (follows_space or math.dist(box.centre, last.centre) > 2 * style.size), box
        if style.is_invisible or not page.box.contains_centre_of(box):
            page.hidden += space + (text or "")
        elif text is None:
            page.is_garbled = True
        elif abs((style.degrees - degrees + 180) % 360 - 180) > 3:
            page.slanted += space + text
        else:
            # A Type 3 font may have any scale.
            size = style.size if style.size > box.height / 3 else box.height
            page.glyphs.append(Glyph(text, box, upright.on_point(*style.origin)[1], size, follows_space))
    objects = [raw.FPDFPage_GetObject(source, index) for index in range(raw.FPDFPage_CountObjects(source))]
    _add_graphics(page, objects, upright)
    return page


def _characters(reader: Any) -> Iterator[tuple[str | None, tuple[float, ...], _Style, bool]]:
    """Each character's text, bounds and style, and whether a space precedes it. The text is None if it is unmapped."""
    styles: dict[int, _Style] = {}
    bounds, follows_space, handle = raw.FS_RECTF(), False, reader.raw
    for index in range(reader.count_chars()):
        text: str | None = chr(raw.FPDFText_GetUnicode(handle, index))
        owner, is_unmapped = raw.FPDFText_GetTextObject(handle, index), raw.FPDFText_HasUnicodeMapError(handle, index)
        assert text
        if not owner or (text.isspace() and (not is_unmapped or text in " \t\r\n")):
            # PDFium adds line breaks of its own, even around a superscript.
            follows_space |= text not in "\r\n"
            continue
        if (address := ctypes.addressof(owner.contents)) not in styles:
            styles[address] = _style(handle, index, owner)
        style = styles[address]
        if raw.FPDFText_IsHyphen(handle, index):
            text = "-"
        elif symbols.is_symbol_font(style.font):
            # PDFium has already turned most of the Symbol font's codes into Unicode.
            is_code = text.isascii() or symbols.is_private_use(text) or "dings" in style.font.lower()
            text = symbols.to_unicode(text, style.font) if is_code or is_unmapped else text
        elif is_unmapped or text == "\ufffd" or unicodedata.category(text) in ("Cc", "Co"):
            text = None
        raw.FPDFText_GetLooseCharBox(handle, index, bounds)
        yield text, (bounds.left, bounds.bottom, bounds.right, bounds.top), style, follows_space
        follows_space = False


def _style(reader: Any, index: int, owner: Any) -> _Style:
    raw.FPDFText_GetMatrix(reader, index, matrix := raw.FS_MATRIX())
    raw.FPDFText_GetCharOrigin(reader, index, x := ctypes.c_double(), y := ctypes.c_double())
    raw.FPDFText_GetFontInfo(reader, index, name := ctypes.create_string_buffer(256), len(name), None)
    return _Style(
        degrees=round(math.degrees(math.atan2(matrix.b, matrix.a))) % 360,
        size=max(1, abs(raw.FPDFText_GetFontSize(reader, index)) * math.hypot(matrix.c, matrix.d)),
        origin=(x.value, y.value),
        font=name.value.decode("latin-1"),
        is_invisible=raw.FPDFTextObj_GetTextRenderMode(owner) == raw.FPDF_TEXTRENDERMODE_INVISIBLE,
    )


def _add_graphics(page: Page, objects: list[Any], outer: PdfMatrix) -> None:
    for each in objects:
        if (kind := raw.FPDFPageObj_GetType(each)) in (raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_SHADING):
            continue
        raw.FPDFPageObj_GetMatrix(each, own := raw.FS_MATRIX())
        matrix = PdfMatrix.from_raw(own).multiply(outer)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            members = range(raw.FPDFFormObj_CountObjects(each))
            _add_graphics(page, [raw.FPDFFormObj_GetObject(each, index) for index in members], matrix)
        elif kind == raw.FPDF_PAGEOBJ_IMAGE:
            page.pictures.append(Box(*matrix.on_rect(0, 0, 1, 1)))
        else:
            raw.FPDFPath_GetDrawMode(each, ctypes.c_int(), stroke := ctypes.c_int())
            for points, is_curved in _subpaths(each, matrix):
                _add_subpath(page, points, is_curved, bool(stroke.value))


def _subpaths(path: Any, matrix: PdfMatrix) -> Iterator[tuple[list[tuple[float, float]], bool]]:
    points: list[tuple[float, float]] = []
    x, y, is_curved = ctypes.c_float(), ctypes.c_float(), False
    for index in range(raw.FPDFPath_CountSegments(path)):
        kind = raw.FPDFPathSegment_GetType(segment := raw.FPDFPath_GetPathSegment(path, index))
        if kind == raw.FPDF_SEGMENT_MOVETO and points:
            yield points, is_curved
            points, is_curved = [], False
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        points.append(matrix.on_point(x.value, y.value))
        is_curved |= kind == raw.FPDF_SEGMENT_BEZIERTO
        if raw.FPDFPathSegment_GetClose(segment):
            points.append(points[0])
    if points:
        yield points, is_curved


def _add_subpath(page: Page, points: list[tuple[float, float]], is_curved: bool, is_stroked: bool) -> None:
    box = Box.enclosing([Box(*point, *point) for point in points])
    shape = Shape(box, len(points), is_curved, is_stroked, math.dist(points[0], points[-1]) < 0.5)
    sides = [Box.enclosing([Box(*start, *start), Box(*end, *end)]) for start, end in pairwise(points)]
    is_square_cornered = not is_curved and all(min(side.width, side.height) < 0.2 for side in sides)
    if max(box.width, box.height) <= _MAX_RULE_THICKNESS:
        return
    if min(box.width, box.height) <= _MAX_RULE_THICKNESS and not is_curved:
        page.rules.append(box)
    elif not is_square_cornered or shape.is_check_box or (shape.is_small and not is_stroked):
        page.shapes.append(shape)
    elif is_stroked:
        page.rules += [side for side in sides if max(side.width, side.height) > _MAX_RULE_THICKNESS]
