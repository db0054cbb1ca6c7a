"""Assembles a PDF's glyphs into lines and paragraphs.

Word processors draw text in reading order, column by column, so that order is kept. The exception is text that is drawn
later beside an earlier line, such as a form's answers, which is moved into that line.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from workup.media.letters.content import mark_struck_out, superscript, table_row
from workup.media.letters.pdf_page import Box, Glyph

# In ems. A gap wider than this separates columns rather than words.
_COLUMN_GAP = 1.6
_BULLET = re.compile(r"[•◦▪■○●·*\u2013\u2014-]|\(?(?:\d{1,2}(?:\.\d{1,2})*|[a-zA-Z]|[ivx]{2,4})[.)]|[☐☑☒✓✗]")
_UNSPACED = re.compile("[\u3000-\u9fff\uff00-\uffef]")


@dataclass(repr=False)
class Fragment:
    """Adjacent words on one line. A form field's value, or a whole ruled table, is also one fragment."""

    text: str
    box: Box
    baseline: float
    size: float
    is_table: bool = False


@dataclass(repr=False)
class Line:
    fragments: list[Fragment]
    text: str = ""
    is_row: bool = False
    # The text that separates this line from the previous one.
    separator: str = "\n"
    box: Box = field(init=False)

    def __post_init__(self) -> None:
        self.box = Box.enclosing([each.box for each in self.fragments])

    @property
    def first(self) -> Fragment:
        return self.fragments[0]

    def has_room_for(self, fragment: Fragment) -> bool:
        """Whether the fragment is level with this line, and overlaps none of it except a blank to be filled in."""
        if fragment.is_table or self.first.is_table:
            return False
        size = max(fragment.size, self.first.size)
        return abs(fragment.baseline - self.first.baseline) < size / 2 and not any(
            each.box.shared_area(fragment.box) > size**2 and not re.search(r"__|\.\.\.\.|…", each.text)
            for each in self.fragments
        )

    def add(self, fragment: Fragment) -> None:
        self.fragments = sorted([*self.fragments, fragment], key=lambda each: each.box.left)
        self.box = Box.enclosing([self.box, fragment.box])


def fragments_of(glyphs: list[Glyph], rules: list[Box]) -> list[Fragment]:
    vertical = [rule for rule in rules if rule.height > rule.width]
    horizontal = sorted((rule for rule in rules if rule.height <= rule.width), key=_centre_y)
    runs = _split(_left_to_right(glyphs), lambda last, glyph: _is_apart(last, glyph, vertical))
    return [_fragment(run, horizontal) for run in runs]


def _split(glyphs: list[Glyph], is_apart: Callable[[Glyph, Glyph], bool]) -> list[list[Glyph]]:
    runs = [glyphs[:1]] if glyphs else []
    for last, glyph in pairwise(glyphs):
        if is_apart(last, glyph):
            runs.append([])
        runs[-1].append(glyph)
    return runs


def _left_to_right(glyphs: list[Glyph]) -> list[Glyph]:
    """Sorts each line's words. A symbol that the font lacks, such as ≥, is drawn last, into a gap left for it."""
    ordered = []
    for line in _split(glyphs, _is_on_another_line):
        words = _split(line, lambda last, glyph: not -glyph.size < glyph.box.left - last.box.right < glyph.size / 5)
        for word in sorted(words, key=lambda word: word[0].box.left):
            # At the start of a word, the gap before it decides whether there is a space.
            ordered += [replace(word[0], follows_space=False), *word[1:]]
    return ordered


def _centre_y(rule: Box) -> float:
    return rule.centre[1]


def _is_on_another_line(last: Glyph, glyph: Glyph) -> bool:
    return abs(glyph.baseline - last.baseline) > max(last.size, glyph.size) * 0.6


def _is_apart(last: Glyph, glyph: Glyph, vertical_rules: list[Box]) -> bool:
    size, gap = max(last.size, glyph.size), glyph.box.left - last.box.right
    if _is_on_another_line(last, glyph):
        return True
    low, high = sorted((last.box.centre[0], glyph.box.centre[0]))
    if abs(gap) > size / 8 and any(
        low < rule.left < high and rule.bottom < glyph.box.centre[1] < rule.top for rule in vertical_rules
    ):
        return True
    return not -size < gap < size * _COLUMN_GAP


def _fragment(glyphs: list[Glyph], horizontal_rules: list[Box]) -> Fragment:
    main = max(glyphs, key=lambda glyph: glyph.size)
    low, high = (bisect_left(horizontal_rules, main.baseline + main.size * ems, key=_centre_y) for ems in (0.15, 0.5))
    strokes, text, last = horizontal_rules[low:high], "", None

    def is_struck(glyph: Glyph) -> bool:
        return any(rule.left < glyph.box.centre[0] < rule.right for rule in strokes)

    for struck, alike in groupby(glyphs, is_struck):
        words = ""
        for glyph in alike:
            if last and (glyph.follows_space or glyph.box.left - last.box.right > glyph.size / 6):
                words += " "
            is_raised = glyph.size < main.size * 0.9 and glyph.baseline > main.baseline + main.size * 0.15
            words, last = words + (superscript(glyph.text) if is_raised else glyph.text), glyph
        text += mark_struck_out(words) if struck else words
    return Fragment(text, Box.enclosing([glyph.box for glyph in glyphs]), main.baseline, main.size)


def lines_of(fragments: list[Fragment], fields: list[Fragment], frame: Box, in_cell: bool = False) -> list[Line]:
    """`fields` may be in any order, and are placed by position. `frame` is the page or the table cell."""
    lines = _in_drawing_order(fragments)
    for each in sorted(fields, key=lambda each: -each.baseline):
        level = [line for line in lines if line.has_room_for(each)]
        if host := min(level, key=lambda line: _distance(line.box, each.box), default=None):
            host.add(each)
            continue
        above = [at for at, line in enumerate(lines) if line.box.centre[1] > each.box.top - each.size / 2]
        nearest = min(above, key=lambda at: _distance(lines[at].box, each.box), default=-1)
        lines.insert(nearest + 1, Line([each]))
    for line in lines:
        line.fragments = _join_fragments(line.fragments)
        line.text, line.is_row = "\t".join(each.text for each in line.fragments), line.first.is_table
    if not in_cell:
        _align_rows(lines)
    _set_separators(lines, frame, in_cell)
    return lines


def _distance(one: Box, other: Box) -> float:
    """Vertical distance counts for much more than horizontal distance."""
    across = max(0, one.left - other.right, other.left - one.right)
    return across + 20 * max(0, one.bottom - other.top, other.bottom - one.top)


def _in_drawing_order(fragments: list[Fragment]) -> list[Line]:
    drawn: list[Line] = []
    for fragment in fragments:
        if drawn and drawn[-1].has_room_for(fragment):
            drawn[-1].add(fragment)
        else:
            drawn.append(Line([fragment]))
    drawn, at = _with_footer_last(drawn), 0
    lines: list[Line] = []
    while at < len(drawn):
        end = at + 1
        if lines and drawn[at].box.bottom > lines[-1].box.top and not any(_is_level(drawn[at], each) for each in lines):
            # This line was drawn late, in an empty space above lines that have already been placed.
            place = next(place for place, each in enumerate(lines) if each.box.top < drawn[at].box.bottom)
            if _fills_a_gap(lines[:place], lines[place:], drawn[at]):
                lines.insert(place, drawn[at])
                at = end
                continue
        elif lines and any(earlier.has_room_for(drawn[at].first) for earlier in lines):
            # Drawing has jumped back to beside earlier lines. The block is every following line until it is below them.
            floor = min(lines[-1].box.bottom, drawn[at].box.bottom)
            while end < len(drawn) and floor < drawn[end].box.centre[1] < drawn[end - 1].box.centre[1]:
                end += 1
            block = drawn[at:end]
            hosts = [next((each for each in reversed(lines) if each.has_room_for(line.first)), None) for line in block]
            found = [host for host in hosts if host]
            are_labels = all(host.fragments[-1].text.endswith((":", "?", "_")) for host in found)
            beside = [line for line in lines if floor < line.box.centre[1] < block[0].box.top + block[0].box.height]
            if len(found) >= 0.8 * len(block) and (are_labels or not (is_prose(block) or is_prose(beside))):
                _merge(block, hosts, lines)
                at = end
                continue
        lines += drawn[at:end]
        at = end
    return lines


def _with_footer_last(drawn: list[Line]) -> list[Line]:
    """Some programs draw the footer before the body."""
    jump = next((at for at in range(1, len(drawn)) if drawn[at].box.bottom > drawn[at - 1].box.top), None)
    if jump is None:
        return drawn
    lowest = min(line.box.bottom for line in drawn[jump:])
    start = next((at for at in range(jump) if drawn[at].box.top < lowest), jump)
    # The bottom of a first column can also be below the second, so a footer must be set well apart.
    is_apart = not start or drawn[start - 1].box.bottom - drawn[start].box.top > 10 * drawn[start].first.size
    return drawn[:start] + drawn[jump:] + drawn[start:jump] if is_apart else drawn


def _is_level(one: Line, other: Line) -> bool:
    return one.box.bottom < other.box.top and other.box.bottom < one.box.top


def _fills_a_gap(before: list[Line], after: list[Line], line: Line) -> bool:
    """False for a line of a second column, which may happen to fall between the first column's lines."""
    is_in_order = all(each.box.top < line.box.bottom for each in after)
    return is_in_order and (not before or not is_prose([before[-1], after[0]]))


def _merge(block: list[Line], hosts: list[Line | None], lines: list[Line]) -> None:
    """Adds each line of the block to its host line. A line with no host goes after the previous one."""
    before = hosts[0]
    for line, host in zip(block, hosts, strict=True):
        if host:
            for fragment in line.fragments:
                host.add(fragment)
        else:
            lines.insert(next(at for at, each in enumerate(lines) if each is before) + 1, line)
        before = host or line


def is_prose(lines: list[Line]) -> bool:
    """Whether a sentence runs on from one of these lines to the next."""
    return any(
        (words := above.fragments[-1].text).count(" ") >= 2
        and not words.endswith((":", "?", "."))
        and (below.first.text[:1].islower() or words.count(" ") >= 5)
        for above, below in pairwise(lines)
    ) or any(len(_UNSPACED.findall(line.first.text)) > 12 for line in lines)


def _join_fragments(fragments: list[Fragment]) -> list[Fragment]:
    """Joins a bullet to its item, and a label to its value."""
    joined = fragments[:1]
    for each in fragments[1:]:
        last = joined[-1]
        is_near = each.box.left - last.box.right < each.size * _COLUMN_GAP
        is_bullet = len(fragments) == 2 and _BULLET.fullmatch(last.text)
        if is_near or is_bullet or last.text.endswith(":"):
            joined[-1] = Fragment(
                f"{last.text} {each.text}", Box.enclosing([last.box, each.box]), last.baseline, last.size
            )
        else:
            joined.append(each)
    return joined


def _align_rows(lines: list[Line]) -> None:
    """Formats lines whose fragments align in columns as a borderless table, keeping its empty cells."""
    start = 0
    while start < len(lines):
        end = last = start + 1
        while len(lines[start].fragments) > 1 and end < len(lines) and not lines[end].is_row:
            drop = lines[end - 1].first.baseline - lines[end].first.baseline
            if not (0 < drop < 3.5 * lines[end].first.size and _columns(lines[start : end + 1])):
                break
            end += 1
            last = end if len(lines[end - 1].fragments) > 1 else last
        if last - start > 1:
            columns = _columns(rows := lines[start:last])
            for row in rows:
                cells = (
                    [each.text for each in row.fragments if left <= each.box.left <= right] for left, right in columns
                )
                row.text, row.is_row = table_row(map("".join, cells)), True
        start = last


def _columns(lines: list[Line]) -> list[tuple[float, float]]:
    """The horizontal extent of each column. It is empty if a line has two fragments in one column."""
    columns: list[tuple[float, float]] = []
    taken: set[int] = set()
    for box, at in sorted((each.box, at) for at, line in enumerate(lines) for each in line.fragments):
        if not columns or box.left > columns[-1][1]:
            columns.append((box.left, box.right))
            taken.clear()
        elif at in taken:
            return []
        columns[-1] = columns[-1][0], max(columns[-1][1], box.right)
        taken.add(at)
    return columns


def _set_separators(lines: list[Line], frame: Box, in_cell: bool) -> None:
    """Sets each line's separator: a space after a wrapped line, and a blank line before a paragraph."""
    drops = [(above.first.baseline - below.first.baseline) / below.first.size for above, below in pairwise(lines)]
    close = sorted(drop for drop in drops if 0.8 < drop < 2.6)
    usual = close[len(close) // 4] if close else 1.2
    for (above, below), drop in zip(pairwise(lines), drops, strict=True):
        starts_item = _BULLET.fullmatch(below.text.partition(" ")[0])
        if above.is_row and below.is_row and not (above.first.is_table or below.first.is_table):
            continue
        if above.is_row or below.is_row or abs(above.first.size - below.first.size) > 1.5 or drop > usual * 1.25:
            below.separator = "\n" if starts_item else "\n\n"
        elif (
            not starts_item and "\t" not in above.text + below.text and _is_wrapped(above, below, lines, frame, in_cell)
        ):
            below.separator = wrap_separator(above.text, below.text)


def _is_wrapped(above: Line, below: Line, lines: list[Line], frame: Box, in_cell: bool) -> bool:
    """Whether the next word would not have fitted on the line above. In doubt it is false, which keeps a line break."""
    size = below.first.size
    word = 1 if _UNSPACED.match(below.text) else len(below.text.partition(" ")[0])
    needed = below.box.width * word / len(below.text) + size * 1.5
    if above.text[-1].isdigit() and below.text[0].isdigit():
        return False
    if in_cell:
        return above.box.width + needed > frame.width - size
    column = [line.box for line in lines if not line.is_row and abs(line.box.left - above.box.left) < 4 * size]
    edge = max(box.right for box in column)
    if below.text[0].islower() and above.box.width > 10 * size:
        # The widest line may span two columns, so this column's edge is taken from these two lines.
        edge = max(above.box.right, below.box.right if below.box.left < above.box.right else 0)
    elif above.box.width < frame.width / 2 and above.separator not in ("", " "):
        return False
    elif above.text.endswith(".") or sum(box.right > edge - 3 * size for box in column) < 2:
        # On a page with little text, no line may reach the right margin, so it is assumed to mirror the left one.
        edge = max(edge, frame.right - (above.box.left - frame.left))
    return above.box.right + needed > edge


def wrap_separator(before: str, after: str) -> str:
    """What joins a wrapped line to the next. A hyphen is kept, since it may belong to the word, as in "non-tender"."""
    is_hyphenated = before.endswith("-") and before[-2:-1].isalnum()
    return "" if is_hyphenated or (_UNSPACED.match(before[-1:]) and _UNSPACED.match(after)) else " "


def text_of(lines: list[Line]) -> str:
    return "".join(line.separator + line.text for line in lines).strip()
