"""JSON and choices: what the grammar allows, where an output ends, and what becomes of one that is cut off."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import engine_that_writes, exact_tokens, fixed_logits_engine, job, run
from workup.types import OutputError, hash_text

FLAGS = {
    "type": "object",
    "properties": {"seen": {"type": "array", "items": {"type": "string"}}, "red_flags": {"type": "array"}},
    "required": ["seen"],
}
# llguidance allows DEL only as an escape.
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\x7f"), max_size=5)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.dictionaries(TEXTS, VALUES, max_size=3)
STYLES = st.sampled_from(
    [{}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}, {"separators": (",", ":")}, {"ensure_ascii": False}]
)


def failure(engine, generation):
    with pytest.raises(OutputError) as caught:
        engine.generate(generation)
    return caught.value


def cut_off(tokenizer, text, **options):
    """The model runs out of tokens at the end of the text."""
    return engine_that_writes(tokenizer, text), job(
        format="json", max_new_tokens=len(exact_tokens(tokenizer, text)), **options
    )


@settings(max_examples=80)
@given(OBJECTS, STYLES, st.sampled_from(["", " ", "\n"]))
def test_the_any_object_grammar_leaves_any_object_unchanged(mistral_tokenizer, value, style, lead):
    text = json.dumps(value, **style)
    result = engine_that_writes(mistral_tokenizer, lead + text).generate(job(format="json", max_new_tokens=2000))
    assert (result.text, result.json) == (text, value)


@pytest.mark.parametrize(
    "schema", [None, FLAGS, {"properties": {"seen": {"items": {"type": "string", "maxLength": 9}}}}]
)
def test_a_leading_space_and_unicode_escapes_are_allowed(tokenizer, schema):
    result = engine_that_writes(tokenizer, ' {"seen": ["37 \\u00b0C"]}').generate(job(format="json", schema=schema))
    assert result.json == {"seen": ["37 °C"]}


def test_the_model_keeps_its_own_token_boundaries_where_the_grammar_forces_the_text(smol_tokenizer, monkeypatch):
    text = '{"seen": []}'
    monkeypatch.setattr(
        "tests.support.engines.exact_tokens", lambda *_: smol_tokenizer.convert_tokens_to_ids([*text.replace(" ", "Ġ")])
    )
    assert engine_that_writes(smol_tokenizer, text).generate(job(schema=FLAGS)).generated_tokens == len(text)


@pytest.mark.parametrize("text", ['{ "a" : [ ] }', '{"a": 1,   \r\n  \n  "a": -0.0E+1\n\n}', '{"a":            1}'])
def test_untidy_json_is_left_unchanged_too(tokenizer, text):
    assert engine_that_writes(tokenizer, text).generate(job(format="json")).text == text


@pytest.mark.parametrize("space", ["\n", " ", "\t", "\r"])
def test_a_model_that_favours_whitespace_still_closes_its_object(tokenizer, space):
    scores = {
        exact_tokens(tokenizer, space)[0]: 9,
        exact_tokens(tokenizer, "}")[0]: 5,
        exact_tokens(tokenizer, "{")[0]: 4,
    }
    result = fixed_logits_engine(tokenizer, scores).generate(job(format="json", max_new_tokens=30))
    assert result.json == {}


@pytest.mark.parametrize("constrain", [True, False])
def test_generation_stops_at_the_end_of_the_first_object_and_braces_in_strings_do_not_count(tokenizer, constrain):
    text = '{"a": "}\\"}", "b": {"c": "\\\\"}}'
    result = engine_that_writes(tokenizer, text + ' {"d": 1}').generate(job(format="json", constrain=constrain))
    assert (result.text, result.finish_reason) == (text, "stop")
    assert result.generated_tokens == len(exact_tokens(tokenizer, text))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('Here it is: {"seen": []}', "invalid_json"),
        ("{seen: []}", "invalid_json"),
        ('{"seen": [], "a": NaN}', "invalid_json"),
        ('{"seen": [], "a": 1e999}', "invalid_json"),
        ('{"seen": ["\\ud83d"]}', "invalid_json"),
        ('{"seen": [', "incomplete_json"),
        ("No JSON", "incomplete_json"),
        ('{"seen": [7]}', "schema_violation"),
    ],
)
def test_free_output_that_is_no_valid_answer_fails_with_its_hash_and_none_of_its_text(mistral_tokenizer, text, code):
    error = failure(engine_that_writes(mistral_tokenizer, text), job(schema=FLAGS, constrain=False))
    assert (error.code, error.output_sha256) == (code, hash_text(text))
    assert text not in repr(error)


def test_endless_nesting_fails_cleanly(mistral_tokenizer):
    error = failure(engine_that_writes(mistral_tokenizer, '{"a":' + "[" * 200), job(format="json"))
    assert "nested deeper" in error.message


def test_json_that_runs_out_of_tokens_fails_unless_closing_was_asked_for(tokenizer):
    error = failure(*cut_off(tokenizer, '{"seen": ["a", "b'))
    assert (error.code, error.output_sha256) == ("incomplete_json", hash_text('{"seen": ["a", "b'))
    assert "Raise max_new_tokens" in error.message


def test_json_that_fills_the_context_is_not_told_to_raise_its_limit(mistral_tokenizer):
    error = failure(
        engine_that_writes(mistral_tokenizer, '{"seen": ["a", "b', context_size=6), job(raw_prompt="hi", format="json")
    )
    assert error.code == "incomplete_json" and "Shorten the prompt" in error.message


@pytest.mark.parametrize(
    ("text", "closed"),
    [
        ('{"seen": ["a", "no fev', '{"seen": ["a"]}'),
        ('{"seen": ["a"], "red_flags": [', '{"seen": ["a"]}'),
        ('{"seen": ["a"], "red_flags": [{"dose": 12', '{"seen": ["a"]}'),
        ('{"seen": ["a"], "red_flags": [{"dose": 12,', '{"seen": ["a"], "red_flags": [{"dose": 12}]}'),
        ('{"seen": [], "red_flags": [true', '{"seen": [], "red_flags": [true]}'),
    ],
)
def test_closing_goes_back_to_the_last_whole_value_and_adds_only_brackets(tokenizer, text, closed):
    engine, generation = cut_off(tokenizer, text, schema=FLAGS, on_limit="close")
    result = engine.generate(generation)
    assert (result.text, result.json, result.finish_reason) == (closed, json.loads(closed), "closed_early")


@pytest.mark.parametrize("text", ['{"seen": [', '{"seen": ["no fev', '{"seen": ["a"], "red_flags": ['])
def test_closing_never_invents_a_required_value(tokenizer, text):
    schema = {**FLAGS, "required": ["seen", "red_flags"]}
    assert failure(*cut_off(tokenizer, text, schema=schema, on_limit="close")).code == "incomplete_json"


def begins(part, whole):
    """Every value in the part is whole, but for containers that lack their last items."""
    if part == whole:
        return True
    if not (part and isinstance(part, dict | list)):
        return False
    mine, theirs = (list(each.items() if isinstance(each, dict) else enumerate(each)) for each in (part, whole))
    last = len(mine) - 1
    return mine[:last] == theirs[:last] and mine[last][0] == theirs[last][0] and begins(mine[last][1], theirs[last][1])


@settings(max_examples=80)
@given(OBJECTS, STYLES, st.data())
def test_a_closed_object_is_a_beginning_of_the_one_that_was_meant(mistral_tokenizer, value, style, data):
    text = json.dumps(value, **style)
    limit = data.draw(st.integers(1, len(exact_tokens(mistral_tokenizer, text))))
    last = run(engine_that_writes(mistral_tokenizer, text), job(format="json", on_limit="close", max_new_tokens=limit))[
        0
    ][-1]
    assert last.error.code == "incomplete_json" if last.error else begins(last.result.json, value)


@pytest.mark.parametrize(
    ("schema", "text"),
    [({"type": "integer"}, "120"), ({"type": "array"}, "[1]"), ({"type": "string"}, '"a"'), ({"type": "null"}, "null")],
)
def test_a_schema_may_ask_for_something_other_than_an_object(tokenizer, schema, text):
    assert engine_that_writes(tokenizer, text).generate(job(schema=schema)).text == text


@pytest.mark.parametrize("text", ["up", " up", "upper arm", 'a "b" µ/\\'])
def test_any_choice_can_be_given_even_one_that_begins_another(tokenizer, text):
    generation = job(format="choice", choices=["up", "upper arm", 'a "b" µ/\\'])
    assert engine_that_writes(tokenizer, text).generate(generation).text == text.strip()


def test_a_model_that_wants_none_of_the_choices_gives_one_or_without_the_grammar_fails(tokenizer):
    engine, choices = engine_that_writes(tokenizer, "sideways"), ["up", "down"]
    assert engine.generate(job(format="choice", choices=choices)).text in choices
    assert failure(engine, job(format="choice", choices=choices, constrain=False)).code == "schema_violation"
