"""All that Word would show of a DOCX file is kept, noted or refused."""

import pytest

from tests.support.letters import docx, paragraph, run
from workup.errors import JobError
from workup.media.letters.docx import read


def content(body, **parts):
    return read(docx(body, **parts), 10_000)


def field(instruction, result=None, state=""):
    def mark(step, inner=""):
        return f'<w:r><w:fldChar w:fldCharType="{step}">{inner}</w:fldChar></w:r>'

    code = instruction if instruction.startswith("<") else f"<w:r><w:instrText>{instruction}</w:instrText></w:r>"
    shown = "" if result is None else mark("separate") + run(result)
    return mark("begin", f"<w:ffData>{state}</w:ffData>") + code + shown + mark("end")


def control(settings, inner):
    return f"<w:sdt><w:sdtPr>{settings}</w:sdtPr><w:sdtContent>{inner}</w:sdtContent></w:sdt>"


def drawing(inner, centimetres=2):
    side = centimetres * 360_000
    return f'<w:r><w:drawing><wp:inline><wp:extent cx="{side}" cy="{side}"/>{inner}</wp:inline></w:drawing></w:r>'


def cell(text, settings=""):
    return f"<w:tc><w:tcPr>{settings}</w:tcPr>{text if text.startswith('<') else paragraph(text)}</w:tc>"


def table(*rows):
    return "<w:tbl>" + "".join(f"<w:tr>{''.join(cells)}</w:tr>" for cells in rows) + "</w:tbl>"


BOX = f"<w:txbxContent>{paragraph('In a box')}</w:txbxContent>"
MENU = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Left"/><w:listEntry w:val="Right"/></w:ddList>'


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["50 ", run("m", '<w:rFonts w:ascii="Symbol"/>'), "g"], "50 μg"),
        (['<w:r><w:sym w:font="Wingdings" w:char="F0FE"/><w:sym w:font="Other" w:char="F021"/></w:r>'], "☑[symbol]"),
        (["5 ", field(r'SYMBOL 109 \f "Symbol" \s 12'), "g"], "5 μg"),
        (["10", run("9", '<w:vertAlign w:val="superscript"/>')], "10⁹"),
        (
            [run("smo", "<w:strike/>"), run("ker", "<w:strike/>"), run("?", '<w:strike w:val="0"/>')],
            "[struck out: smoker]?",
        ),
        (["non", "<w:r><w:noBreakHyphen/></w:r>", "ten\xadder\xa0ﬂank, cafe\u0301"], "non-tender flank, café"),
        ([f'<w:hyperlink r:id="none">{run("A link")}</w:hyperlink>'], "A link"),
        ([field(field("MERGEFIELD sex", "F"), "She")], "She"),
        ([field("FORMTEXT", "80 kg")], "80 kg"),
        (
            [
                field("FORMCHECKBOX", state=f'<w:checkBox><w:default w:val="1"/>{on}</w:checkBox>')
                for on in ("", '<w:checked w:val="0"/>')
            ],
            "☒☐",
        ),
        ([field("FORMDROPDOWN", "Left", MENU)], "Right"),
        ([control(f'<w14:checkbox><w14:checked w14:val="{on}"/></w14:checkbox>', run("?")) for on in "10"], "☒☐"),
        (
            [control("<w:showingPlcHdr/>", run("Choose ") + run("an item.")), control("", run(" Asthma"))],
            "[not filled in] Asthma",
        ),
        (["<m:oMath><m:r><m:t>x=2</m:t></m:r></m:oMath>"], "x=2"),
        (
            [
                "Before",
                f"<mc:AlternateContent><mc:Choice>{drawing(BOX)}</mc:Choice>"
                f"<mc:Fallback><w:pict>{BOX}</w:pict></mc:Fallback></mc:AlternateContent>",
                " and after",
            ],
            "Before and after\n\nIn a box",
        ),
    ],
)
def test_a_paragraph_reads_as_word_shows_it(pieces, text):
    assert content(paragraph(*pieces)).text == text


def test_what_is_deleted_or_hidden_is_in_a_note_and_not_in_the_text():
    changed = f"<w:del><w:r><w:delText>10</w:delText></w:r></w:del><w:ins>{run('2.5')}</w:ins>"
    moved = f"<w:moveFrom>{run(' daily')}</w:moveFrom>{run(' mg')}<w:moveTo>{run(' daily')}</w:moveTo>"
    styles = '<w:style w:styleId="A"><w:rPr><w:vanish/></w:rPr></w:style>'
    styles += '<w:style w:styleId="B"><w:basedOn w:val="A"/></w:style>'
    found = content(paragraph("Bisoprolol ", changed, moved, run("Type here", '<w:rStyle w:val="B"/>')), styles=styles)
    assert found.text == "Bisoprolol 2.5 mg daily"
    assert found.notes == ['Deleted with tracked changes: "10".', 'Hidden text: "Type here".']


def test_notes_and_comments_follow_their_paragraph():
    kinds = ("footnote", "endnote", "comment")
    parts = {f"{kind}s": f'<w:{kind} w:id="7">{paragraph(f"The {kind}.")}</w:{kind}>' for kind in kinds}
    body = paragraph("5", *(f'<w:r><w:{kind}Reference w:id="7"/></w:r>' for kind in kinds)) + paragraph("Next")
    assert content(body, **parts).text.split("\n\n") == [
        *["5[^1][^2]", "[^1]: The footnote.", "[^2]: The endnote.", "[Comment: The comment.]", "Next"]
    ]


@pytest.mark.parametrize(("setting", "above"), [("", ["Every page"]), ("<w:titlePg/>", ["First page", "Every page"])])
def test_only_the_headers_in_use_are_read_and_a_letterhead_may_be_of_any_size(setting, above):
    used = ("header", "default", "header1"), ("header", "first", "header2"), ("footer", "default", "footer1")
    section = "".join(f'<w:{kind}Reference w:type="{page}" r:id="{name}"/>' for kind, page, name in used)
    found = content(
        paragraph("Body") + f"<w:sectPr>{section}{setting}</w:sectPr>",
        header1=paragraph("Every page", drawing("<a:blip/>", 25)),
        header2=paragraph("First page"),
        footer1=paragraph("Below"),
    )
    assert found.text.split("\n\n") == [*above, "Body", "Below"]
    assert found.notes == ["Not read: 1 header or footer picture."]


def test_a_table_keeps_its_columns():
    body = table(
        [cell("Results", '<w:gridSpan w:val="3"/>')],
        [cell("Hb", '<w:vMerge w:val="restart"/>'), cell(""), control("", cell("9|1"))],
        [cell("", "<w:vMerge/>"), cell(paragraph("a") + paragraph("b"), '<w:gridSpan w:val="2"/>')],
        ['<w:trPr><w:gridBefore w:val="2"/></w:trPr>', cell(table([cell("In a frame")]))],
    )
    rows = ["| Results |", "| Hb |  | 9\\|1 |", "| Hb | a; b | [merged] |", "|  |  | In a frame |"]
    assert content(body).text.split("\n\n") == rows


def test_lists_are_numbered_as_word_numbers_them():
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{label}"/></w:lvl>'
        for at, (form, label) in enumerate([("decimal", "%1."), ("lowerLetter", "%1%2)"), ("bullet", "☒")])
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{name}"><w:abstractNumId w:val="0"/>{more}</w:num>' for name, more in ((1, ""), (2, restart))
    )
    body = "".join(
        paragraph("x", settings=f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{name}"/></w:numPr>')
        for name, level in ((1, 0), (1, 1), (1, 1), (1, 0), (1, 1), (1, 2), (2, 0), (2, 0))
    )
    lines = content(body, numbering=numbering).text.split("\n")
    assert [line.split()[0] for line in lines] == ["1.", "1a)", "1b)", "2.", "2a)", "☒", "7.", "8."]


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        (["See below.", drawing("<a:blip/>", 10)], "a large picture"),
        (["See below.", '<w:pict><v:shape style="width:5in;height:4in"><v:imagedata/></v:shape></w:pict>'], "a large"),
        ([drawing("<a:blip/>")], "pictures and no text"),
        ([drawing("<c:chart/>")], "a chart"),
        (["<w:object><o:OLEObject/></w:object>"], "an embedded object"),
        (["<w:object><w:control/></w:object>"], "ActiveX"),
        (["<w:altChunk/>"], "another document"),
        (["<m:oMath><m:f/></m:oMath>"], "an equation"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(pieces, cause):
    with pytest.raises(JobError, match=cause):
        content(paragraph(*pieces))
