from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.system import read_text

SAMPLES = [
    "Temp 39°C!",
    "5 µg ± 2",
    "She drinks only café",
    "Fièvre, à 39 °C; “haute”\nT.",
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
    ("name", "content"), [("russian", "Кашель и жар".encode("cp1251")), ("damaged", "é é".encode() + b"\xff.")]
)
def test_what_only_looks_like_windows_1252_is_not_read_without_a_word(name, content, caplog):
    read_text(saved(content, name))
    assert f"'{name}' is not UTF-8, so it is read as Windows-1252" in caplog.text
