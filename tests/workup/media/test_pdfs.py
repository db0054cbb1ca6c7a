"""A PDF's picture shows what a viewer shows, or the file is refused."""

import numpy as np
import pytest

from tests.support import media as made
from tests.support.pdfs import FORM, appearance, cid_font, document, field, stream, to_unicode, utf16
from tests.workup.media.reading import read, refusal
from workup.errors import JobError
from workup.media import request as media
from workup.system import Settings
from workup.types import Message

SAVED = "/AP<</N 5 0 R>>"
BOX = "/Rect[10 20 150 50]"
XFA = "/AcroForm<</Fields[]/XFA[]>>"


def pixels(*content, **parts):
    return np.array(read(made.pdf_part(document(*content, **parts))).pictures[0].convert("L"))


def refused(*content, **parts):
    message = refusal(made.pdf_part(document(*content, **parts)))
    assert message.startswith("invalid_media") and "penicillin" not in message
    return message


def is_like_print(shown, text):
    """Whether it looks like the page that has the text as its own content, where a field shows it."""
    printed = pixels(f"BT /F 14 Tf 10 75 Td (Allergies:) Tj ET BT /F 18 Tf 12 28 Td ({text}) Tj ET")
    return np.allclose(shown, printed, atol=2)


@pytest.mark.parametrize("catalog", ["", FORM + ">>", XFA], ids=["copied-page", "form", "static-xfa"])
@pytest.mark.parametrize("name", ["/T(allergy)", ""])
def test_a_filled_field_is_drawn_even_on_a_page_copied_without_its_form(catalog, name):
    for value in ("penicillin", "none known"):
        shown = pixels(annotations=[field(value, name + SAVED)], more=[appearance(value)], catalog=catalog)
        assert is_like_print(shown, value)


@pytest.mark.parametrize("catalog", ["", FORM + "/NeedAppearances true>>"])
def test_fields_of_one_name_with_no_appearance_each_show_their_own_value(catalog):
    first, second = field("5 mg"), field("50 mg", left=155)
    both = pixels(annotations=[first, second], catalog=catalog)
    alone = [pixels(annotations=[each], catalog=catalog) for each in (first, second)]
    assert np.array_equal(both, np.minimum(*alone))
    assert not any(np.array_equal(both, each) for each in alone)


@pytest.mark.parametrize(
    ("annotation", "shown"),
    [
        (field("2024-01-05", "/T(date)" + SAVED), "5 Jan 24"),
        (field("0", "/T(total)/AA<<>>" + SAVED), ""),
        (field("penicillin", "/T(hidden)/F 2"), ""),
        (field("P", "/T(list)/FT/Ch/Ff 131072/Opt[[(P)(penicillin)]]" + SAVED), "penicillin"),
        (f"/Subtype/FreeText/Contents(penicillin){BOX}{SAVED}", "penicillin"),
        (f"/Subtype/Stamp{BOX}{SAVED}", "VOID"),
        (f"/Subtype/Highlight/Contents(Allergies){BOX}{SAVED}", ""),
        (f"/Subtype/Link{BOX}/Border[0 0 0]", ""),
    ],
)
def test_other_annotations_look_as_they_were_saved(annotation, shown):
    assert is_like_print(pixels(annotations=[annotation], more=[appearance(shown)]), shown)


@pytest.mark.parametrize(
    ("annotation", "shown", "cause"),
    [
        (field("penicillin", "/T(a)" + SAVED), "", "a form field that cannot be drawn"),
        (field("penicillin \U00010900"), "", "page 1 has"),
        (field("latex and sulfa and penicillin"), "", "does not fit"),
        (field("latex, sulfa, eggs, penicillin", "/T(a)" + SAVED), "latex, sulfa, eggs, penicillin", "does not fit"),
        (f"/Subtype/Widget/FT/Btn/T(a)/V/Yes/AS/Off{BOX}/AP<</N<</Yes 5 0 R>>>>", "X", "a checked box"),
        (f"/Subtype/Line/L[10 80 70 80]{BOX}", "", "an annotation that cannot be drawn"),
        (f"/Subtype/Stamp/Name/NotApproved{BOX}", "", "an annotation that cannot be drawn"),
        (f"/Subtype/FreeText/Contents{utf16('penicillin 𐤀')}/DA(/F 12 Tf){BOX}", "", "page 1 has"),
        (f"/Subtype/Text/Contents(Also penicillin){BOX}", "", "a comment that is not on the page"),
    ],
)
def test_an_annotation_that_the_picture_would_lose_is_refused(annotation, shown, cause):
    assert cause in refused(annotations=[annotation], more=[appearance(shown)])


@pytest.mark.parametrize(
    ("catalog", "remedy"), [(XFA + "/NeedsRendering true", "print it to PDF"), ("/Collection<<>>", "send the files")]
)
def test_a_pdf_whose_page_only_asks_for_another_viewer_is_refused_before_it_is_queued(catalog, remedy):
    part = made.pdf_part(document("BT /F 14 Tf 10 75 Td (Please wait...) Tj ET", catalog=catalog))
    with pytest.raises(JobError, match=remedy) as raised:
        media.check(Message(role="user", content=[part]).media, Settings())
    assert raised.value.code == "invalid_media"
    assert pixels().min() == 0


def test_an_xfa_form_with_no_answer_in_its_pdf_fields_is_refused():
    assert "print it to PDF" in refused(annotations=[field("")], catalog=XFA)


def test_a_page_has_a_limited_number_of_annotations():
    part = made.pdf_part(document(annotations=[field("")] * 1001))
    assert "1001 annotations, and the limit is 1000" in refusal(part)


def test_a_scan_that_cannot_be_decoded_is_refused():
    scan = stream(
        "no JPEG", "/Subtype/Image/Width 9/Height 9/ColorSpace/DeviceGray/BitsPerComponent 8/Filter/DCTDecode"
    )
    assert "a picture that is damaged" in refused("300 0 0 100 0 0 cm /X Do", more=[scan])


@pytest.mark.parametrize("pieces", ["<D398B2C8> Tj", "<D398> Tj 20 0 Td <B2C8> Tj"])
def test_korean_with_no_embedded_font_is_drawn_where_a_font_is_installed_and_otherwise_refused(pieces):
    font = cid_font("HYSMyeongJo-Medium", "UniKS-UCS2-H", "Korea1")
    try:
        assert pixels(f"BT /F 18 Tf 10 50 Td {pieces} ET", font=font).min() == 0
    except JobError as error:
        assert "page 1 has text in a font that is not embedded" in error.message


@pytest.mark.parametrize(
    ("font", "codes"),
    [
        (cid_font("Missing", "Identity-H", "Identity", "", "/CIDToGIDMap/Identity"), "<001400150018>"),
        ("<</Type/Font/Subtype/TrueType/BaseFont/Wingdings-Missing/FontDescriptor<</Flags 4>>>>", "<FE>"),
    ],
    ids=["glyph-numbers", "checked-box"],
)
def test_codes_that_would_be_other_glyphs_in_another_font_are_refused(font, codes):
    assert "not embedded" in refused(f"BT /F 18 Tf 10 50 Td {codes} Tj ET", font=font)


def test_a_letter_that_no_font_has_is_refused_unless_it_is_invisible():
    font = "<</Type/Font/Subtype/TrueType/BaseFont/Arial/Encoding<</Differences[65/uni0CA4]>>/ToUnicode 5 0 R>>"
    parts = {"font": font, "more": [to_unicode({"41": "\u0ca4"})]}
    assert "not embedded" in refused("BT /F 18 Tf 10 50 Td (bAb) Tj ET", **parts)
    assert pixels("BT 3 Tr /F 18 Tf 10 50 Td (bAb) Tj ET", **parts).min() == 255


@pytest.mark.parametrize("name", ["Times-Italic", "Courier-Bold", "Calibri", "Symbol", "ZapfDingbats"])
def test_common_fonts_need_not_be_embedded(name):
    encoding = "" if name in ("Symbol", "ZapfDingbats") else "/Encoding/WinAnsiEncoding"
    font = f"<</Type/Font/Subtype/Type1/BaseFont/{name}{encoding}>>"
    assert pixels("BT /F 12 Tf 10 50 Td (Qty 4: 125 \xb5g, 37\xb0C \xe9) Tj ( ) Tj ET", font=font).min() < 64
