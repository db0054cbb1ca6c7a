"""Finds a PDF's ruled tables. Ruling lines that touch form a grid, and a missing line merges two cells."""

from bisect import bisect_left
from collections import defaultdict
from itertools import groupby, pairwise, product

from workup.media.letters.content import Cell, table_rows
from workup.media.letters.pdf_lines import Fragment, Line, is_prose, lines_of, text_of
from workup.media.letters.pdf_page import Box

# In points. Ruling lines closer than this count as touching, or as the same line.
_TOLERANCE = 3.5
_Position = tuple[int, int]


def with_tables(fragments: list[Fragment], fields: list[Fragment], rules: list[Box]) -> tuple[list[Fragment], ...]:
    """Returns the fragments and the fields, with the contents of each table replaced by one fragment."""
    grids = [grid for grid in map(_Grid, _connected_groups(rules)) if len(grid.xs) > 2 and len(grid.ys) > 1]
    # Smaller grids go first, so that a nested table becomes part of the outer table's cell.
    for grid in sorted(grids, key=lambda grid: grid.box.width * grid.box.height):
        own, own_fields = (
            [each for each in some if grid.box.contains_centre_of(each.box)] for some in (fragments, fields)
        )
        if not (own or own_fields):
            continue
        size = (own or own_fields)[0].size
        table = Fragment(grid.text(own, own_fields), grid.box, grid.box.top - size, size, is_table=True)
        fields = [each for each in fields if not grid.box.contains_centre_of(each.box)] + ([] if own else [table])
        fragments = [
            table if own and each is own[0] else each
            for each in fragments
            if not grid.box.contains_centre_of(each.box) or each is own[0]
        ]
    return fragments, fields


def _connected_groups(rules: list[Box]) -> list[list[Box]]:
    groups, left = [], set(rules)
    while left:
        group = [left.pop()]
        for rule in group:
            reach = Box(
                rule.left - _TOLERANCE, rule.bottom - _TOLERANCE, rule.right + _TOLERANCE, rule.top + _TOLERANCE
            )
            near = {
                each
                for each in left
                if each.left < reach.right and reach.left < each.right
                if each.bottom < reach.top and reach.bottom < each.top
            }
            left -= near
            group += near
        groups.append(group)
    # Sorted because the order of a set is arbitrary.
    return sorted(map(sorted, groups))


def _distinct(values: list[float]) -> list[float]:
    found: list[float] = []
    for value in sorted(values):
        if not found or value - found[-1] > _TOLERANCE:
            found.append(value)
    return found


class _Grid:
    """Rows count from the bottom, as y does."""

    def __init__(self, rules: list[Box]) -> None:
        self.box = box = Box.enclosing(rules)
        self._vertical = [rule for rule in rules if rule.height > rule.width]
        self._horizontal = [rule for rule in rules if rule.height <= rule.width]
        # A table may have no outer border.
        self.xs = _distinct([box.left, box.right, *(rule.centre[0] for rule in self._vertical)])
        self.ys = _distinct(
            [box.bottom, box.top, *(rule.centre[1] for rule in self._horizontal)] if self._horizontal else []
        )

    def text(self, fragments: list[Fragment], fields: list[Fragment]) -> str:
        cuts = self._unruled_rows(fragments)
        self._horizontal, self.ys = self._horizontal + cuts, _distinct([*self.ys, *(cut.top for cut in cuts)])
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
        return {owner: Box.enclosing(boxes) for owner, boxes in parts.items()}

    def _unruled_rows(self, fragments: list[Fragment]) -> list[Box]:
        """Infers the ruling lines that some tables, such as laboratory reports, omit between their rows."""
        owners = self._owners()
        areas, bands = self._areas(owners), defaultdict(list)
        for each in fragments:
            cell = areas[owners[self._position(each)]]
            bands[cell.bottom, cell.top].append((cell, each))
        cuts = []
        for band in bands.values():
            width = Box.enclosing([cell for cell, _ in band])
            heights = [[each.box.centre[1] for each in row] for row in _rows_in(band)]
            middles = [(min(upper) + max(lower)) / 2 for upper, lower in pairwise(heights) if min(upper) > max(lower)]
            cuts += [width._replace(bottom=y, top=y) for y in middles]
        return cuts

    def _owners(self) -> dict[_Position, _Position]:
        """Maps each grid position to the first position of the (possibly merged) cell that covers it."""
        middles_x, middles_y = ([(low + high) / 2 for low, high in pairwise(each)] for each in (self.xs, self.ys))
        left_borders = [[rule for rule in self._vertical if abs(rule.centre[0] - x) <= _TOLERANCE] for x in self.xs]
        bottom_borders = [[rule for rule in self._horizontal if abs(rule.centre[1] - y) <= _TOLERANCE] for y in self.ys]
        owners: dict[_Position, _Position] = {}
        for row, column in product(range(len(middles_y)), range(len(middles_x))):
            if column and not any(rule.bottom < middles_y[row] < rule.top for rule in left_borders[column]):
                owners[row, column] = owners[row, column - 1]
            elif row and not any(rule.left < middles_x[column] < rule.right for rule in bottom_borders[row]):
                owners[row, column] = owners[row - 1, column]
            else:
                owners[row, column] = row, column
        return owners


def _rows_in(band: list[tuple[Box, Fragment]]) -> list[list[Fragment]]:
    """Splits a band of side-by-side cells into rows. `band` has each fragment with its cell, in drawing order.

    A new row begins where drawing returns to a cell on the left. If it never does, and several columns have short
    lines, each line is a row.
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
