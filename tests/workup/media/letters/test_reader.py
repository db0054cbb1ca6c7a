"""Letters that LibreOffice saved, text files in any encoding, and files that must be refused."""

import hashlib
import io
import json
import zipfile

import pytest

from tests.support import media as made
from tests.support import pdfs
from tests.support.letters import FOLDER, docx, file_part, paragraph, saved_part, zipped
from workup import attach
from workup.errors import JobError
from workup.media.letters.reader import read_letters
from workup.stages.amendments import InvalidAmendment, validate_amendment
from workup.types import Amendment, Generation, Message, limits

OVER_THE_PAGE = (
    "At her last visit to the clinic we went through all of her symptoms once more, with her daughter there to "
    "interpret for her, and she told us that she had at no time in the past twelve months had any trouble with her "
    "breathing, any swelling of the ankles, any palpitations, any blackouts or any chest pain on exertion."
)
# Each quote, with its page in the PDF.
SENTENCES = {
    "Thank you for seeing this patient, who has had difficulty with fluid retention and a fine tremor since her "
    "café-au-lait lesions were first noted in Łódź.": 1,
    "She is a [struck out: smoker] non-smoker.": 1,
    "| Ramipril |  | 5 mg | Withhold if the systolic pressure is below 100 |": 1,
    "| Insulin | As needed | [merged] | Aspart |": 1,
    "She denies:\n• fever\n• night sweats": 1,
    "The liver edge was not palpable and the bowel sounds were normal.": 1,
    "The heart sounds were normal and there was no murmur at rest or on exertion.": 1,
    "Allergic to penicillin.": 1,
    OVER_THE_PAGE: 1,
}
WORDS = {
    "Clinique Sainte-Thérèse, Besançon": 1,
    "Zoë Nuñez": 1,
    "11.2 × 10⁹/L and she takes levothyroxine 50 μg daily": 1,
    "Dose confirmed by the pharmacy": 1,
    "2. Arrange an echocardiogram": 1,
    "| Sodium |  | 131 |": 1,
    "any blackouts": 2,
    "Dr Siân O’Brien": 2,
}
RUSSIAN = "Пациентка жалуется на боль в груди и одышку при нагрузке, которые начались три дня назад."
FRENCH = "La patiente a une fièvre élevée depuis trois jours, et des céphalées à répétition."


def read(*parts, taken=()):
    return read_letters([Message(role="user", content=list(parts))], taken)


def quoted(letters, kind, texts):
    amendment, schema = Amendment(text=json.dumps(list(texts)), reason="a"), json.dumps({"items": {"x-quote": kind}})
    return validate_amendment(
        Generation(format="json", json_schema=schema, sources=[], letters=letters, amendment=amendment), {}
    )


@pytest.mark.parametrize("name", ["referral.pdf", "referral.docx"])
def test_a_letter_from_libreoffice_is_quoted_exactly_with_its_file_and_page(name):
    (letter,) = letters = read(saved_part(name))
    assert letter.sha256 == hashlib.sha256((FOLDER / name).read_bytes()).hexdigest()
    assert [note.startswith("Not read: 1 small picture") for note in letter.notes] == [True]
    for kind, expected in ("sentence", SENTENCES), ("words", WORDS):
        found = quoted(letters, kind, expected).quotes
        assert {(quote.source, quote.attachment, quote.file) for quote in found} == {("attachment", 1, name)}
        assert {letter.text[quote.start : quote.end]: quote.page for quote in found} == (
            expected if name.endswith("pdf") else dict.fromkeys(expected)
        )
    # Neither the second half of a sentence that spans two pages nor an extraction note can be quoted.
    for kind, text in ("sentence", OVER_THE_PAGE[OVER_THE_PAGE.index("breathing") :]), ("words", "small picture"):
        with pytest.raises(InvalidAmendment):
            quoted(letters, kind, [text])


def test_a_form_from_libreoffice_has_its_answers_beside_their_labels():
    (letter,) = read(saved_part("form.pdf"))
    assert letter.text.split("\n")[2:6] == [
        "Allergies: Pénicilline",
        "Weight: [not filled in]",
        "☒ Diabetes\t☐ Pregnant",
        "Bisoprolol [struck out: 10]2.5 mg daily.",
    ]


def test_a_model_that_sees_pictures_keeps_its_pdfs_and_every_attachment_keeps_its_number():
    parts = made.image_part(b"a"), saved_part("referral.pdf"), file_part(b"A cough.", "note.TXT")
    assert [(letter.attachment, letter.text) for letter in read(*parts, taken=["image", "pdf"])] == [(3, "A cough.")]


@pytest.mark.parametrize(
    ("text", "encoding"), [(FRENCH, "utf-8-sig"), (FRENCH, "utf-16"), (FRENCH, "cp1252"), (RUSSIAN, "cp1251")]
)
def test_a_text_files_encoding_is_detected_and_its_name_is_not_logged(text, encoding, caplog):
    (letter,) = read(file_part(f"{text}\r\nFin\r\n".encode(encoding), "Nuñez.txt", "text/plain"))
    assert (letter.text, letter.file) == (f"{text}\nFin", "Nuñez.txt") and "Nuñez" not in caplog.text


def test_an_encoding_that_cannot_be_detected_may_be_stated(tmp_path):
    (tmp_path / "a.txt").write_bytes(RUSSIAN.encode("koi8-r"))
    assert read_letters(attach("", tmp_path / "a.txt", encoding="koi8-r"), [])[0].text == RUSSIAN


OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500)


def docx_with_false_size():
    """A DOCX file whose ZIP directory understates the size of its largest part."""
    data = docx(paragraph("a" * 3_000_000))
    size = max(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
    return data.replace(size.to_bytes(4, "little"), (500).to_bytes(4, "little"))


@pytest.mark.parametrize(
    ("data", "kind", "code", "cause"),
    [
        ((FOLDER / "referral.pdf").read_bytes()[:20_000], None, "invalid_media", "damaged"),
        ((FOLDER / "referral.docx").read_bytes()[:5_000], None, "invalid_media", "damaged"),
        (docx_with_false_size(), None, "invalid_media", "damaged"),
        (docx(" " * 20_000_000), None, "media_too_large", "bytes of XML when unzipped"),
        (docx(paragraph()), None, "invalid_media", "has no text"),
        (pdfs.document(""), None, "invalid_media", "has no text"),
        (OLE, "application/msword", "invalid_media", "such as .doc"),
        (OLE + "EncryptedPackage".encode("utf-16-le"), None, "invalid_media", "needs a password"),
        (zipped({"content.xml": "a"}), None, "invalid_media", "such as ODT"),
        (rb"{\rtf1 A cough.}", "text/plain", "invalid_media", "rich text"),
        (b" \n", "text/plain", "invalid_media", "has no text"),
        (made.saved(made.noise()), "text/plain", "invalid_media", "looks like image/png, so save it as UTF-8"),
        (b"caf\xe9", "text/plain;charset=utf-8", "invalid_media", "line 1 is not valid utf-8"),
        (b"a", "text/plain;charset=Nunez", "invalid_media", "not a known text encoding"),
        (b"a" * 900_000, "text/plain", "media_too_large", "200,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_by_its_number_and_never_its_name(data, kind, code, cause):
    with pytest.raises(JobError, match=rf"^Attachment 2 \(\w+\) is refused: .*{cause}") as refused:
        read(file_part(b"A cough.", "a.txt"), file_part(data, "Nunez", kind))
    assert refused.value.code == code and "Nunez" not in refused.value.message


def test_the_limit_on_characters_is_for_all_letters_together():
    half = file_part(b"a" * (limits.LETTER_CHARACTERS // 2), "a.txt")
    assert len(read(half, half)) == 2
    with pytest.raises(JobError, match=r"Attachment 3 .* 200,000 characters"):
        read(half, half, file_part(b"A cough.", "a.txt"))


def test_a_small_pdf_that_would_take_hours_ends_only_the_extractor(monkeypatch):
    monkeypatch.setattr(limits, "LETTER_SECONDS", 1)

    def form(number):
        return pdfs.stream("/X Do " * 40, f"/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X {number + 1} 0 R>>>>")

    nested = pdfs.document("/X Do", more=[*map(form, range(5, 13)), pdfs.appearance("a")])
    with pytest.raises(JobError, match="more time or memory"):
        read(file_part(nested))
