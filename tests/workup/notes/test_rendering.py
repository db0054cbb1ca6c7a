"""Escaping, the default layout, and the `[note]` of a stage file."""

import json

import pytest
from defusedxml import ElementTree
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from workup.errors import SetupError
from workup.notes import layout, template
from workup.notes.markdown import resolve_line_breaks, to_xhtml
from workup.stages.bundle import read_bundle
from workup.types import Result

# A reader with everything on, as a recipient of the Markdown may have.
READER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>!#|~-+=:&;@. \t\n\r1a\"'/?", "  ", "    ", "\n\n", "---", "```", "<b>", "&lt", "1. ", "www.a.b"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
PLACES = {
    "{{ a }}": {"p", "br"},
    "Said: {{ a }} and {{ b }}": {"p", "br"},
    "## Said {{ a }}": {"h2"},
    "1. - {{ a }}": {"ol", "ul", "li", "p", "br"},
    "> {{ a }}": {"blockquote", "p", "br"},
    "| A | B |\n|-|-|\n| {{ a }} | {{ b }} |": {"table", "thead", "tbody", "tr", "th", "td"},
}
STAGES = """
chain = ["hpi"]
[stages.hpi]
adapter = "base"
schema = { type = "object", properties = { age = { type = "integer" } }, additionalProperties = false }
"""


def rendered(source, **variables):
    return resolve_line_breaks(template.render(source, variables))


@given(TEXTS, TEXTS)
def test_any_text_in_any_place_stays_the_same_text(a, b):
    for source, tags in PLACES.items():
        markdown = rendered(source, a=f"{a}.", b=f"{b}.")
        for html in (READER.render(markdown), to_xhtml(markdown)):
            tree = ElementTree.fromstring(f"<div>{html}</div>")
            assert {each.tag for each in tree.iter()} <= tags | {"div"}
            assert "".join(f"{a}.".split()) in "".join("".join(tree.itertext()).split())


def test_a_template_cannot_turn_a_value_into_markup():
    for source in ("{{ a | safe }}", "{{ a ~ '' }}", "{{ [a] | join }}", "{{ [a] }}", "{{ {a: a} }}", "`{{ a }}`"):
        html = READER.render(rendered(source, a="`<b>*x*"))
        assert "<b>" not in html and "<em>" not in html


def test_what_is_absent_is_not_shown_as_blank():
    assert rendered("{{ a.b.c }}, {{ d.items }}, {{ d.e }}, {{ d.f }}", d={"e": None, "f": []}) == (
        "(not available), (not available), Not given, None\n"
    )


def test_the_layout_words_fields_by_the_schema_and_marks_cuts_but_not_doubts():
    text = '{"dose_mg": 1.10, "fever": false, "options": [{"name": "Croup", "for": ["Bark"]}], "bp": "<90/60"}'
    result = Result(text=text, json=json.loads(text), finish_reason="stop", prompt_tokens=1, generated_tokens=1)
    result.cut, result.confidence = ["/dose_mg", "/options"], {"/options/0/name": 0.25}
    schema = {"properties": {"options": {"description": "Likeliest first."}, "bp": {"title": "Blood pressure"}}}
    assert resolve_line_breaks(layout.format_value(layout.value_of(result), schema, result)).split("\n\n") == [
        "**Dose mg:** 1.10 **(cut here)**",
        "**Fever:** No",
        "**Options:**",
        "1. **Name:** Croup\n   - **For:**\n     - Bark",
        "**(cut here)**",
        "**Blood pressure:** <90/60\n",
    ]


def test_a_deep_value_is_not_dropped():
    assert "deepest" in to_xhtml(
        resolve_line_breaks(layout.format_value(json.loads('[{"a":' * 60 + '"deepest"' + "}]" * 60)))
    )


def test_a_release_holds_its_templates_text_and_its_lists_system(tmp_path):
    (tmp_path / "note.md").write_text("Age: {{ hpi.age }}")
    (tmp_path / "codes.csv").write_text("code,name\n22298006,Myocardial infarction")
    (file := tmp_path / "stages.toml").write_text(STAGES)
    plain = read_bundle(file).definition
    assert "note" not in plain.model_dump(exclude_defaults=True)
    file.write_text(f'{STAGES}[note]\ntemplate = "note.md"')
    noted = read_bundle(file).definition
    assert noted.stage_config().note.template == "Age: {{ hpi.age }}" and noted.sha256 != plain.sha256
    file.write_text(
        f'{STAGES}[lists]\nsct = {{ file = "codes.csv", code = "code", system = "http://snomed.info/sct" }}'
    )
    assert read_bundle(file).definition.stage_config().lists["sct"].system == "http://snomed.info/sct"


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ('template = "missing.md"', "missing.md"),
        ('template = "{{ hpi"', "note.template, line 1"),
        ('template = "{{ hpi | bold }}"', "No filter named 'bold'"),
        ('template = "{{ ddx }}"', "ddx is not a stage"),
        ('template = "{{ hpi.aeg }}"', "hpi has no aeg. Choose from: age."),
        ('template = "{{ sections.pe }}"', "sections has no pe"),
        ('template = "Dear {{ patient.name }}"', "shows no output"),
        ('template = "{% macro a() %}{{ hpi }}{% endmacro %}"', "cannot use `macro`"),
        ('type = "consult"', "note.type"),
        ('titel = "Letter"', "Did you mean title?"),
    ],
)
def test_a_mistake_in_the_note_is_found_when_the_file_is_read(tmp_path, note, message):
    (file := tmp_path / "stages.toml").write_text(f"{STAGES}[note]\n{note}")
    with pytest.raises(SetupError) as raised:
        read_bundle(file)
    assert message in str(raised.value)
