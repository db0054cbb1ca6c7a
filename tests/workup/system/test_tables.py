"""Whatever a table's cells hold, a row is read as it was written, or is reported by its line."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.errors import SetupError
from workup.system import read_table, tables

HEADER = ["id", "text", "answer"]
SEPARATORS = st.sampled_from(",;\t|")


def rows_of(text):
    return list(read_table(Path("a.csv"), io.StringIO(text), lambda names: "text" in names).rows)


def written(texts, **dialect):
    rows, file = [[str(number), text, "yes"] for number, text in enumerate(texts)], io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows([HEADER, *rows])
    return rows, file.getvalue()


@given(st.lists(st.text('a1 ",;\t|\n'), min_size=1), SEPARATORS)
def test_with_every_cell_quoted_any_text_comes_back(texts, separator):
    rows, text = written(texts, delimiter=separator, quoting=csv.QUOTE_ALL)
    assert [row.cells for row in rows_of(text)] == rows


@given(st.lists(st.sampled_from(["Hi", ", doctor", "; no", "\n", '"', "WBC 12,000"])).map("".join), SEPARATORS)
def test_prose_as_a_spreadsheet_saves_it_comes_back(prose, separator):
    rows, text = written([prose, "Next"], delimiter=separator)
    assert [row.cells for row in rows_of(text)] == rows


@given(st.lists(st.sampled_from(['"No air', 'Cut of 2"', '"Frozen" arm', "Cough", 'A "b" c']), min_size=1), SEPARATORS)
def test_with_no_cell_quoted_each_row_is_right_or_within_the_lines_that_are_reported(texts, separator):
    rows = [[str(number), text, "yes"] for number, text in enumerate(texts)]
    found = rows_of("".join(separator.join(row) + "\n" for row in [HEADER, *rows]))
    assert found[0].line == 2
    for row, following in zip(found, [*(row.line for row in found[1:]), len(rows) + 2], strict=True):
        assert row.problem or row.cells == rows[row.line - 2]
        assert following == row.line + 1 or f"join {following - row.line} lines" in row.problem


def test_stray_quotes_do_not_make_a_file_be_read_again_without_end(monkeypatch):
    monkeypatch.setattr(tables, "_MAX_REREAD", 1000)
    with pytest.raises(SetupError, match="line 3: too many quotes"):
        rows_of("id,text\n" + 'a","b\n' * 100)
