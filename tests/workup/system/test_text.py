from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.errors import SetupError
from workup.system import read_text

SAMPLES = [
    "Temp 39°C!",
    "Give 50 µg ± 2 of fentanyl now.",
    "She drinks only café",
    "Fièvre à 39 °C depuis hier; “haute”\nT.",
    "BMI 30. " * 99 + "Café",
]


def saved(content, name="case.txt"):
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", SAMPLES, ids=lambda text: text[:10])
def test_a_short_note_reads_the_same_in_each_encoding(text, encoding):
    assert read_text(saved(text.replace("\n", "\r\n").encode(encoding))) == text


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], include_characters="\n\t")))
def test_any_text_in_utf_8_is_read_as_that(text):
    assert read_text(saved(f"Case: {text}".encode())) == f"Case: {text}"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Кашель и температура три дня."),
        ("cp1250", "Ból głowy i gorączka od trzech dni."),
        ("cp1253", "Βήχας και πυρετός τρεις ημέρες."),
        ("cp1256", "سعال وحمى منذ ثلاثة أيام"),
        ("cp932", "三日前から咳と発熱があります。"),
        ("gb18030", "咳嗽发热三天，无胸痛。"),
    ],
)
def test_a_sentence_in_a_windows_code_page_is_read_and_the_page_is_named(encoding, text, caplog):
    assert read_text(saved(text.encode(encoding), encoding)) == text
    assert f"it is read as {encoding}" in caplog.text


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("5 µg ± 2", "cp1252", "cannot be told"),
        ("Fièvre à 39", "mac-roman", "cannot be told"),
        ("\x1b[31mFever\x1b[0m", "utf-8", "colour codes"),
    ],
)
def test_what_cannot_be_detected_is_refused_with_its_cause_until_its_encoding_is_named(text, encoding, cause):
    with pytest.raises(SetupError, match=f"{cause}.*--encoding"):
        read_text(saved(text.encode(encoding)))
    assert read_text("case.txt", encoding=encoding) == text


def test_a_named_encoding_drops_the_byte_order_mark_and_names_the_line_of_a_damaged_byte():
    assert read_text(saved("é".encode("utf-8-sig")), encoding="utf-8") == "é"
    with pytest.raises(SetupError, match="line 2 is not valid utf-8"):
        read_text(saved("é\né".encode() + b"\xff."), encoding="utf-8")
