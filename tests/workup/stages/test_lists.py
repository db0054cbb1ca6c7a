"""A stage file's lists, as people save them and as a release keeps them."""

from pathlib import Path

import pytest

from workup.errors import SetupError
from workup.stages import ReleaseDefinition
from workup.stages.bundle import read_bundle

STAGES = 'chain = ["a"]\nlists.icd = {}\n[stages.a]\nadapter = "base"\nschema = {{ x-list = "icd" }}\n'
ENTRIES = ["A00.0 Cholera, classical", "R50 Fièvre"]
# Each code, whether it is billable, and its description.
CMS = [
    ("A00", 0, "Cholera"),
    ("A000", 1, "Cholera due to Vibrio cholerae 01, biovar cholerae"),
    ("I10", 1, "Essential (primary) hypertension"),
    ("S72001A", 1, "Fracture of unspecified part of neck of right femur, initial encounter for closed fracture"),
]
CMS_ORDER = "".join(
    f"{number:05} {code:7} {flag} {text[:60]:60} {text}\r\n" for number, (code, flag, text) in enumerate(CMS, 1)
)
CMS_CODES = "".join(f"{code:7} {text}\r\n" for code, flag, text in CMS if flag)


def release(name, text, keys="", saved_as="utf-8"):
    Path(name).write_bytes(text.encode(saved_as))
    Path("stages.toml").write_text(STAGES.format(f'{{ file = "{name}", {keys} }}' if keys else f'"{name}"'))
    return read_bundle(Path("stages.toml")).definition


def entries(*arguments):
    return list(release(*arguments).stage_config().lists["icd"])


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", "code;name\r\nA00.0;Cholera, classical\r\n;\r\nR50; Fièvre \r\nR50;Fièvre", "utf-8"),
        ("a.CSV", 'sep=|\ncode|name|\nA00.0|"Cholera,\nclassical"|\nR50|Fie\u0300vre|\n', "utf-8-sig"),
        ("a.tsv", "ICD10\tname\nA00.0\tCholera, classical\nICD10\tname\nR50\tFièvre\n", "utf-16"),
        ("a.csv", 'Codes\n\n,ICD-10 code,Long description\n0,A00.0,"Cholera, classical"\n1,R50,Fièvre\n', "utf-8"),
        ("a.txt", "A00.0   Cholera, classical\n\nR50     Fièvre\n", "utf-8"),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(name, text, encoding):
    assert entries(name, text, "", encoding) == ENTRIES


def test_quotes_that_are_only_text_stay():
    assert entries("a.tsv", 'code\tname\nM75.0\t"Frozen" shoulder\n') == ['M75.0 "Frozen" shoulder']


@pytest.mark.parametrize(
    ("name", "text", "keys", "cause"),
    [
        ("a.csv", "T78.2XXA,Anaphylactic shock\nW19.XXXA,Fall\n", "", "line 1: a list must begin with a header"),
        ("a.csv", "Aspirin\nIbuprofen\n", "", "line 1: a list must begin with a header"),
        ("a.csv", "NKDA,No allergies\ncode,name\nA00,Cholera\n", "", "line 1: a list must begin with a header"),
        ("a.tsv", 'code\tname\nR06\t"No air\nR05\tCough\nS01\tCut of 2"\n', "", "line 2: its quotes join 3 lines"),
        ("a.csv", 'name\n"No air\nCut of 2"\n', "", "line 2: its quotes join"),
        ("a.csv", "code,name\n", "", "no entries"),
        ("a.csv", "code,name\n\nA00.0,Cholera, classical\n", "", "line 3: the header has 2 cells"),
        ("a.csv", 'code,name\nA00.0,"Cholera\n', "", "line 2: its quotes do not pair up"),
        ("a.csv", ",name\nA00,Cholera\n", "", "line 2: a filled column has no name"),
        ("a.csv", "code,name\n,Cholera\n", 'code = "code"', "line 2: it has no code"),
        ("a.csv", "code,name\nA00,Cholera\n", 'code = "icd"', "a header that has icd"),
        ("a.csv", "", 'descripton = "name"', "lists.icd: descripton is not a known key. Did you mean description"),
        ("a.csv", "", 'encoding = "base64"', "no such encoding"),
        ("a.txt", "Fall\n" + "x" * 1001, "", "line 2: an entry may have 1,000"),
        ("a.txt", CMS_ORDER, "", 'line 1: this is a CMS order file.*format = "icd10cm"'),
        ("a.txt", CMS_CODES + "Addenda\n", 'format = "icd10cm"', "line 4: not a line of CMS's"),
        ("a.json", "[]", "", "a list is a .csv"),
    ],
    ids=lambda value: value[:20],
)
def test_a_list_that_would_be_misread_is_refused(name, text, keys, cause):
    with pytest.raises(SetupError, match=cause):
        release(name, text, keys)


@pytest.mark.parametrize("text", [CMS_ORDER, CMS_CODES], ids=["order", "codes"])
def test_either_cms_file_gives_the_billable_codes_with_their_points(text):
    found = release("icd10cm.txt", text, 'format = "icd10cm"').lists["icd"]
    expected = [("A00.0", CMS[1][2]), ("I10", CMS[2][2]), ("S72.001A", CMS[3][2])]
    assert [(entry.code, entry.description) for entry in found.entries] == expected
    assert list(found) == [" ".join(pair) for pair in expected]


def test_named_columns_stay_apart_in_a_stored_release():
    keys = 'code = "Код", description = "long", description_first = true, encoding = "koi8-r"'
    added = release("a.csv", "n,Код,short,Long\n1,R05 A,Каш.,Кашель\n", keys, "koi8-r")
    stored = ReleaseDefinition.model_validate_json(added.model_dump_json(by_alias=True, exclude_defaults=True))
    (entry,) = stored.stage_config().lists["icd"].entries
    assert (entry.code, entry.description, stored.sha256) == ("R05 A", "Кашель", added.sha256)
    assert stored.stage_config().compiled_lists["icd"].phrases.count("Кашель R05 A".encode())


def test_a_release_of_plain_entries_keeps_its_hash_when_it_is_loaded_or_added_again():
    stored = ReleaseDefinition.model_validate_json(
        '{"chain": ["a"], "stages": {"a": {"adapter": "base", "schema": {"x-list": "icd"}}},'
        '"lists": {"icd": ["A00.0 Cholera, classical", "R50 Fièvre"]}}'
    )
    again = release("a.csv", 'code,description\nA00.0,"Cholera, classical"\nR50,Fièvre\n')
    assert stored.sha256 == again.sha256 == "491f5cb1bacad6b36b5d08423b56070ade2265a88e6b5174a71f5f372a27580f"
