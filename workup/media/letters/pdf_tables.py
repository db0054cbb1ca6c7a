"""Finds a PDF's ruled tables. Lines that touch each other are a grid, and a line that is missing merges two cells."""

from bisect import bisect_left
from collections import defaultdict
from itertools import groupby, pairwise, product

from workup.media.letters.content import Cell, table_rows
from workup.media.letters.pdf_lines import Fragment, Line, is_prose, lines_of, text_of
from workup.media.letters.pdf_page import Box

# In points. Lines that are nearer than this touch, or are one line.
_NEAR = 3.5
_Position = tuple[int, int]


def with_tables(fragments: list[Fragment], fields: list[Fragment], rules: list[Box]) -> tuple[list[Fragment], ...]:
    """The fragments and the fields, with each table as one fragment in place of what it holds."""
    grids = [grid for grid in map(_Grid, _touching(rules)) if len(grid.xs) > 2 and len(grid.ys) > 1]
    # A table inside another comes first.
    for grid in sorted(grids, key=lambda grid: grid.box.width * grid.box.height):
        own, own_fields = ([each for each in some if grid.box.holds(each.box)] for some in (fragments, fields))
        if not (own or own_fields):
            continue
        size = (own or own_fields)[0].size
        table = Fragment(grid.text(own, own_fields), grid.box, grid.box.top - size, size, is_table=True)
        fields = [each for each in fields if not grid.box.holds(each.box)] + ([] if own else [table])
        fragments = [
            table if own and each is own[0] else each
            for each in fragments
            if not grid.box.holds(each.box) or each is own[0]
        ]
    return fragments, fields


def _touching(rules: list[Box]) -> list[list[Box]]:
    groups, left = [], set(rules)
    while left:
        group = [left.pop()]
        for rule in group:
            reach = Box(rule.left - _NEAR, rule.bottom - _NEAR, rule.right + _NEAR, rule.top + _NEAR)
            near = {
                each
                for each in left
                if each.left < reach.right and reach.left < each.right
                if each.bottom < reach.top and reach.bottom < each.top
            }
            left -= near
            group += near
        groups.append(group)
    # The order of a set is no order to depend on.
    return sorted(map(sorted, groups))


def _distinct(values: list[float]) -> list[float]:
    found: list[float] = []
    for value in sorted(values):
        if not found or value - found[-1] > _NEAR:
            found.append(value)
    return found


class _Grid:
    """Rows count from the bottom, as y does."""

    def __init__(self, rules: list[Box]) -> None:
        self.box = box = Box.around(rules)
        self._upright = [rule for rule in rules if rule.height > rule.width]
        self._level = [rule for rule in rules if rule.height <= rule.width]
        # A table may have no outer border.
        self.xs = _distinct([box.left, box.right, *(rule.centre[0] for rule in self._upright)])
        self.ys = _distinct([box.bottom, box.top, *(rule.centre[1] for rule in self._level)] if self._level else [])

    def text(self, fragments: list[Fragment], fields: list[Fragment]) -> str:
        cuts = self._unruled_rows(fragments)
        self._level, self.ys = self._level + cuts, _distinct([*self.ys, *(cut.top for cut in cuts)])
        owners = self._owners()
        areas = self._areas(owners)
        held: defaultdict[_Position, tuple[list[Fragment], list[Fragment]]] = defaultdict(lambda: ([], []))
        for kind, some in enumerate((fragments, fields)):
            for each in some:
                held[owners[self._position(each)]][kind].append(each)
        texts = {owner: text_of(lines_of(*held[owner], areas[owner], in_cell=True)) for owner in areas}
        rows, seen = [], set()
        for row in reversed(range(len(self.ys) - 1)):
            cells: list[Cell] = []
            for owner, covered in groupby(owners[row, column] for column in range(len(self.xs) - 1)):
                start = cells[-1].end if cells else 0
                cells.append(Cell(texts[owner], start, start + len(list(covered)), owner in seen))
                seen.add(owner)
            rows.append(cells)
        return "\n\n".join(table_rows(rows))

    def _position(self, fragment: Fragment) -> _Position:
        x, y = fragment.box.centre
        return _index(self.ys, y), _index(self.xs, x)

    def _areas(self, owners: dict[_Position, _Position]) -> dict[_Position, Box]:
        parts: defaultdict[_Position, list[Box]] = defaultdict(list)
        for (row, column), owner in owners.items():
            parts[owner].append(Box(self.xs[column], self.ys[row], self.xs[column + 1], self.ys[row + 1]))
        return {owner: Box.around(boxes) for owner, boxes in parts.items()}

    def _unruled_rows(self, fragments: list[Fragment]) -> list[Box]:
        """The lines that a laboratory report leaves out between its rows."""
        owners = self._owners()
        areas, bands = self._areas(owners), defaultdict(list)
        for each in fragments:
            cell = areas[owners[self._position(each)]]
            bands[cell.bottom, cell.top].append((cell, each))
        cuts = []
        for band in bands.values():
            width = Box.around([cell for cell, _ in band])
            heights = [[each.box.centre[1] for each in row] for row in _rows_in(band)]
            middles = [(min(upper) + max(lower)) / 2 for upper, lower in pairwise(heights) if min(upper) > max(lower)]
            cuts += [width._replace(bottom=y, top=y) for y in middles]
        return cuts

    def _owners(self) -> dict[_Position, _Position]:
        """For each position, the first one of the cell that covers it."""
        middles_x, middles_y = ([(low + high) / 2 for low, high in pairwise(each)] for each in (self.xs, self.ys))
        walls = [[rule for rule in self._upright if abs(rule.centre[0] - x) <= _NEAR] for x in self.xs]
        floors = [[rule for rule in self._level if abs(rule.centre[1] - y) <= _NEAR] for y in self.ys]
        owners: dict[_Position, _Position] = {}
        for row, column in product(range(len(middles_y)), range(len(middles_x))):
            if column and not any(rule.bottom < middles_y[row] < rule.top for rule in walls[column]):
                owners[row, column] = owners[row, column - 1]
            elif row and not any(rule.left < middles_x[column] < rule.right for rule in floors[row]):
                owners[row, column] = owners[row - 1, column]
            else:
                owners[row, column] = row, column
        return owners


def _rows_in(band: list[tuple[Box, Fragment]]) -> list[list[Fragment]]:
    """`band` has the fragments of cells that stand side by side, each with its cell, in the order of drawing.

    A new row begins where drawing goes back to a cell on the left. If it never does, several columns of short lines
    are a row for each line.
    """
    rows = [[band[0][1]]]
    for (before, _), (cell, each) in pairwise(band):
        if cell.left < before.left:
            rows.append([])
        rows[-1].append(each)
    columns = [[Line([each]) for _, each in own] for _, own in groupby(band, lambda pair: pair[0])]
    if len(rows) > 1 or sum(len(lines) > 2 for lines in columns) < 2 or any(map(is_prose, columns)):
        return rows
    downwards = sorted(rows[0], key=lambda each: -each.baseline)
    rows = [downwards[:1]]
    for above, each in pairwise(downwards):
        if above.baseline - each.baseline > each.size / 2:
            rows.append([])
        rows[-1].append(each)
    return rows


def _index(edges: list[float], value: float) -> int:
    return bisect_left(edges, value, 1, len(edges) - 1) - 1
