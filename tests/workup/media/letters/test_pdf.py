"""A PDF's text in reading order, and the pages that are refused since their text would mislead."""

import io
import zlib

import pypdfium2
import pytest

from tests.support import pdfs
from workup.errors import JobError
from workup.media.letters.pdf import read

PICTURE = pdfs.stream("\x80", "/Subtype/Image/Width 1/Height 1/BitsPerComponent 8/ColorSpace/DeviceGray")
PROSE = "She has had a cough for three weeks, which is worse at night and when she lies flat."


def at(x, y, text, size=11):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET "


def picture(x, y, width, height):
    return f"q {width} 0 0 {height} {x} {y} cm /X Do Q "


def page(*content, **options):
    return pdfs.document("".join(content), size="595 842", **{"more": [PICTURE], **options})


def joined(*pages):
    document = pypdfium2.PdfDocument.new()
    for each in pages:
        document.import_pages(pypdfium2.PdfDocument(each))
    document.save(file := io.BytesIO())
    return file.getvalue()


def text(*content, **options):
    return read(page(*content, **options), 10_000).text


LETTER = "".join(at(70, 700 - 30 * line, PROSE) for line in range(4))


def test_answers_that_are_drawn_after_a_forms_labels_stand_beside_them():
    labels = at(70, 700, "Allergies:") + at(70, 686, "Weight:") + at(70, 672, "Smoker?")
    assert text(labels, at(200, 700, "none"), at(200, 672, "no")) == "Allergies: none\nWeight:\nSmoker?\tno"


def test_a_sign_that_is_drawn_after_its_line_keeps_its_place():
    assert text(at(70, 700, "eGFR"), at(116, 700, "30"), at(104, 700, "<")) == "eGFR < 30"


def test_a_sidebar_does_not_interrupt_the_body_and_a_footer_that_is_drawn_first_comes_last():
    body = at(200, 700, "She has had no fever, no chills and no") + at(200, 686, "loss of weight.")
    sidebar = at(70, 700, "Dr Ito") + at(70, 686, "Dr Roy")
    assert "no chills and no loss of weight." in text(body, sidebar)
    assert text(at(70, 30, "Footer"), body).endswith("weight.\n\nFooter")


def test_a_word_that_is_hyphenated_at_a_lines_end_stays_one_word():
    assert text(at(70, 700, "On examination the abdomen was soft and non-"), at(70, 686, "tender.")).endswith(
        " non-tender."
    )


@pytest.mark.parametrize("by_column", [False, True])
def test_a_table_with_no_lines_between_its_rows_keeps_them(by_column):
    rows = [("Na", "131", "L"), ("K", "4.1", ""), ("Urea", "19", "H")]
    cells = [(x, y, word) for y, row in zip((690, 676, 662), rows) for x, word in zip((75, 175, 275), row) if word]  # noqa: B905
    frame = "70 650 300 55 re 170 650 m 170 705 l 270 650 m 270 705 l S "
    found = text(frame, *(at(*cell) for cell in (sorted(cells, key=lambda cell: cell[0]) if by_column else cells)))
    assert found.split("\n\n") == ["| Na | 131 | L |", "| K | 4.1 |  |", "| Urea | 19 | H |"]


def test_check_boxes_that_are_drawn_as_shapes_keep_their_state():
    boxes = "".join(f"70 {y} 9 9 re S " + at(85, y + 1, label) for y, label in ((700, "A"), (680, "B"), (660, "C")))
    assert text(boxes, "70 700 m 79 709 l 70 709 m 79 700 l S ", at(71, 661, "X", 9)).split() == list("☒A☐B☒C")


def test_a_page_that_is_turned_and_a_watermark():
    turned = "q 0 1 -1 0 595 0 cm " + at(70, 500, "First line.") + at(70, 486, "Second line.") + "Q "
    assert text("BT /F 40 Tf .7 .7 -.7 .7 200 300 Tm (DRAFT) Tj ET ", turned) == "First line.\nSecond line.\n\nDRAFT"


def test_fields_comments_stamps_and_strike_outs_are_read():
    annotations = [
        pdfs.field("Pénicilline", left=90).replace(" 20 ", " 70 ").replace(" 50]", " 90]"),
        "/Subtype/Text/Rect[0 0 20 20]/Contents(Ask again.)",
        "/Subtype/Stamp/Rect[100 10 240 40]/AP<</N 5 0 R>>",
        "/Subtype/StrikeOut/Rect[8 48 50 62]/QuadPoints[8 62 50 62 8 48 50 48]/C[1 0 0]",
    ]
    content = at(10, 75, "Allergies:", 14) + at(10, 50, "None", 14)
    data = pdfs.document(content, annotations=annotations, catalog=pdfs.FORM, more=[pdfs.appearance("URGENT")])
    lines = list(filter(None, read(data, 1000).text.split("\n")))
    assert lines == ["Allergies: Pénicilline", "[struck out: None]", "URGENT", "[Comment: Ask again.]"]


def test_a_blank_page_small_pictures_and_invisible_text_are_noted():
    first = page(picture(0, 720, 595, 122), LETTER, picture(70, 400, 120, 40), "3 Tr ", at(70, 300, "Unseen"))
    found = read(joined(first, page(), page(at(70, 700, "The end."))), 10_000)
    assert found.notes == [
        "Not read: 2 small pictures on page 1.",
        'Hidden text on page 1: "Unseen".',
        "Page 2 is blank.",
    ]
    assert found.pages == [(1, 0), (3, found.text.index("The end."))] and "Unseen" not in found.text


SCAN = picture(0, 0, 595, 842)
OUTLINE = "{0} 500 m " + "{0} 502 {1} 505 {1} 508 c {1} 505 {0} 502 {0} 500 c " * 4 + "f "
UNMAPPED = pdfs.cid_font("Unknown", "Identity-H", "Identity")
HEBREW = pdfs.HELVETICA.replace(">>", "/ToUnicode 5 0 R>>")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (page(SCAN), "is a scan"),
        (page(SCAN, at(20, 825, "03/05/2026 10:14 FAX 0123456789 P.002")), "is a scan"),
        (page(SCAN, at(200, 400, "RECEIVED 3 MAY", 30)), "is a scan"),
        (page(SCAN, "3 Tr ", LETTER), "is a scan"),
        (page(*(picture(0, y, 595, 10) for y in range(0, 840, 10)), LETTER), "is a scan"),
        (page(picture(100, 400, 200, 150), at(20, 825, "FAX")), "is a scan"),
        (page("0 g 100 100 400 600 re f"), "is a scan"),
        (page(LETTER, picture(70, 200, 400, 200)), "has a large picture"),
        (page(LETTER, *(OUTLINE.format(x, x + 5) for x in range(70, 500, 8))), "has text .* drawn as outlines"),
        (page("BT /F 11 Tf 70 700 Td <002400250026> Tj ET", font=UNMAPPED), "has a font that does not say"),
        (page(at(70, 700, "!#$%&*+,/:;<=>?@" * 4)), "has a font that does not say"),
        (page(at(70, 700, "a"), font=HEBREW, more=[pdfs.to_unicode({"61": "א"})]), "has right-to-left"),
        (page(LETTER, annotations=["/Subtype/Ink/Rect[0 0 90 90]/InkList[[0 0 90 90]]"]), "has handwriting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_page_that_cannot_be_read_is_refused_by_its_number(second, cause):
    with pytest.raises(JobError, match=f"page 2 {cause}"):
        read(joined(page(LETTER), second), 10_000)


def test_a_page_whose_stream_is_cut_is_not_read_as_a_shorter_one():
    def form(packed):
        return pdfs.stream(packed.decode("latin-1"), "/Subtype/Form/BBox[0 0 595 842]/Filter/FlateDecode")

    packed = zlib.compress(LETTER.encode())
    assert text("/X Do", more=[form(packed)]).count("cough") == 4
    with pytest.raises(JobError, match="damaged"):
        text("/X Do", more=[form(packed[:-12])])
