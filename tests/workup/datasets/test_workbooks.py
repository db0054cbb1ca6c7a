"""Workbooks as people and programs save them, and as the batch writes them."""

import re
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st

from workup.datasets.reader import read_records
from workup.datasets.writer import check_capacity, write_output
from workup.errors import SetupError
from workup.evaluation.options import BatchOptions
from workup.evaluation.profile import profile_file
from workup.evaluation.rows import read_rows

BOOK, OUT = Path("a.xlsx"), Path("out.xlsx")
TABLE = [["id", "Prompt", "Response"], [1, "One?", "up"], [2, "Two?", "down"]]


def save(rows=TABLE, change=lambda book, sheet: None, **options):
    with xlsxwriter.Workbook(BOOK, options) as book:
        sheet = book.add_worksheet("Data")
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        change(book, sheet)


def edit(part, pattern, replacement):
    with zipfile.ZipFile(BOOK) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[part], count = re.subn(pattern, replacement, parts[part])
    assert count
    with zipfile.ZipFile(BOOK, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def read(**options):
    return [(row.line, row.problem or row.prompt, row.answer) for row in read_rows(BOOK, BatchOptions(**options))]


def remarks():
    return " ".join(profile_file(BOOK, BatchOptions()).remarks.values())


def written(values):
    return write_output(OUT, ["text"], ["n"], ({"n": n, "text": value} for n, value in enumerate(values)))


def test_titles_gaps_a_repeated_header_and_a_wrong_stated_size_change_nothing():
    save([["Prompt"], [], ["Saved", 2024], TABLE[0], [], TABLE[1], [" "], TABLE[0], TABLE[2]])
    edit("xl/worksheets/sheet1.xml", '<dimension ref=".*?"', '<dimension ref="A1:B2"')
    assert read() == [(6, "One?", "up"), (9, "Two?", "down")]


def test_a_formatted_cell_in_the_last_corner_changes_nothing():
    save(change=lambda book, sheet: sheet.write_blank("XFD1048576", None, book.add_format({"bold": True})))
    assert read() == [(2, "One?", "up"), (3, "Two?", "down")]


def test_the_table_is_found_among_notes_and_hidden_sheets_and_a_choice_is_never_guessed():
    def more(book, sheet):
        book.add_worksheet("Notes").write(0, 0, "Read me")
        (old := book.add_worksheet("Old")).write_column(0, 0, ["prompt", "Old?"])
        old.hide()
        sheet.set_row(2, options={"hidden": True})

    save(change=more)
    assert [prompt for _, prompt, _ in read()] == ["One?", "Two?"] and read(sheet="old") == [(2, "Old?", None)]
    assert "Only its sheet Data" in remarks() and "hidden or filtered out run too" in remarks()
    with pytest.raises(SetupError, match="Choose from: Data, Notes, Old"):
        read(sheet="New")
    edit("xl/workbook.xml", ' state="hidden"', "")
    with pytest.raises(SetupError, match="--sheet: Data, Old"):
        read()


def test_a_merged_cell_belongs_to_each_of_its_rows_and_a_header_may_be_two_rows_deep():
    def merge(book, sheet):
        sheet.merge_range("A1:A2", "prompt")
        sheet.merge_range("B1:C1", "Truth")
        sheet.merge_range("B3:B4", "up")
        sheet.merge_range("A5:A6", "Tall?")

    save([[], [None, "response", "by"], ["One?"], ["Two?"]], merge)
    assert read() == [(3, "One?", "up"), (4, "Two?", "up"), (5, "Tall?", None)]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (1.0, "General", "1"),
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (1e-7, "0.00E+00", "0.0000001"),
        (1234.567, "#,##0.0", "1234.567"),
        (250, "0.00", "250.00"),
        (0.07, "0%", "7%"),
        (7, '0"%"', "7%"),
        (7, "00000", "00007"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (12345, '"ID"000', "ID12345"),
        ("007", "@", "007"),
        (True, "General", "TRUE"),
        (date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        (date(2024, 2, 1), 31, "2024-02-01"),
        (datetime(2024, 2, 1, 13, 5), "m/d/yy h:mm", "2024-02-01 13:05:00"),
        (time(13, 5), "h:mm AM/PM", "13:05"),
        (timedelta(hours=30, minutes=5), "[h]:mm", "30:05:00"),
    ],
)
@pytest.mark.parametrize("date_1904", [False, True])
def test_a_cell_reads_as_it_shows_and_comes_back_as_it_was(value, number_format, text, date_1904):
    def formatted(book, sheet):
        sheet.write("C2", value, book.add_format({"num_format": number_format}))

    save(TABLE[:2], formatted, date_1904=date_1904)
    before = openpyxl.load_workbook(BOOK).active["C2"]
    assert read() == [(2, "One?", text)]
    written([next(read_records(BOOK, ["prompt"])).cells["Response"]])
    after = openpyxl.load_workbook(OUT).active["B2"]
    assert number_format == 31 or (after.value, after.number_format) == (before.value, before.number_format)


def test_a_formula_is_its_saved_value_and_one_with_none_or_an_error_is_never_sent_or_scored():
    def formulas(book, sheet):
        sheet.write_formula("B2", '="On"&"e?"', None, "One?")
        sheet.write_formula("C2", "=NA()", None, "#N/A")
        sheet.write_formula("B3", "=B2")
        sheet.write_formula("B4", "=B2", None, "")
        sheet.write_formula("B5", "=1/0", None, "#DIV/0!")

    save(change=formulas)
    first, *rest = read()
    assert first == (2, "One?", None) and "response counts as empty where, as in line 2, it holds an error" in remarks()
    assert [problem.split(".")[0] for _, problem, _ in rest] == [
        *["prompt holds a formula with no saved value"] * 2,
        "prompt holds an error value, such as #N/A",
    ]
    edit("xl/workbook.xml", ' fullCalcOnLoad="1"', "")
    assert read()[1] == (3, "0", "down")


def test_escapes_are_read_as_their_characters_and_a_text_that_excel_cut_is_reported():
    save([["prompt"], ["a\r\nb\x0bc"], ["x" * 32_767]])
    assert read()[0][1] == "a\nb\x0bc" and "32,767 characters" in remarks()


def test_an_unreadable_workbook_gets_a_one_line_error(offline):
    def error_line():
        ran = offline("batch", BOOK, "--out", "out")
        assert (ran.code, ran.err.count("\n")) == (1, 1) and "One?" not in ran.err
        return ran.err

    save()
    whole = BOOK.read_bytes()
    for content in (b"", b"prompt\nOne?\n", whole[:-40]):
        BOOK.write_bytes(content)
        assert "is damaged, or is not a workbook" in error_line()
    BOOK.write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    assert "has a password" in error_line()
    merged = '<mergeCells><mergeCell ref="D1:Z1048576"/></mergeCells>'
    for part, pattern, replacement, cause in [
        ("xl/worksheets/sheet1.xml", "<v>2</v>", "<v>One?</v>", "is damaged"),
        ("xl/sharedStrings.xml", "<sst", '<!DOCTYPE sst [<!ENTITY a "b">]><sst', "is damaged"),
        ("xl/sharedStrings.xml", "Two", "a" * 11_000_000, "unpacks to 11 MB"),
        ("xl/worksheets/sheet1.xml", "</sheetData>", f"</sheetData>{merged}", "cells, and the limit is 2,000,000"),
        ("xl/workbook.xml", 'name="Data"', 'name="Data" state="hidden"', "only in a hidden sheet"),
    ]:
        BOOK.write_bytes(whole)
        edit(part, pattern, replacement)
        assert cause in error_line()


@settings(max_examples=15)
@given(st.lists(st.text(min_size=1), min_size=1))
@example(["=1+1", "{=A1}", "+1", "007", "1e5", "#N/A", "http://a.example", " a ", "<r><t>a</t></r>", "<r>&</r>"])
@example(["a\r\n\x00\x1b\ufffe", "_x000D_", "_x005F_"])
def test_any_text_comes_back_as_that_text(texts):
    written(texts)
    assert [record.cells["text"].value for record in read_records(OUT, ["text"])] == texts
    assert {cell.data_type for cell in openpyxl.load_workbook(OUT).active["B"]} == {"s"}


def test_a_text_too_long_for_a_cell_says_so_and_goes_on_in_a_second_sheet():
    long = "a" + "😀" * 40_000
    assert written(["x" * 32_767, long, 10**17 + 1]) == 1
    book = openpyxl.load_workbook(OUT)
    _, full, start, large = (cell.value for cell in book["Results"]["B"])
    address, *rest = (cell.value for cell in book["Long texts"][2])
    assert (len(full), address, large) == (32_767, "B3", "100000000000000001")
    assert start.replace(" [continued in the sheet Long texts]", "".join(rest)) == long
    assert list(Path().glob("*out*")) == [OUT]


def test_more_rows_than_a_sheet_holds_are_refused():
    with pytest.raises(SetupError, match="Change --format"):
        check_capacity(OUT, 1_048_576, 3)
