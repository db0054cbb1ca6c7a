"""Once a tool call begins in free text, its arguments fit that tool's schema."""

import json

import pytest

from tests.support.engines import job
from tests.support.thinking import SAMPLERS, engine_that_prefers, thinking_tokenizer
from workup_api.openai.calls import split_tool_calls

DOSE = {
    "properties": {"mg": {"type": "integer"}, "drug": {"$ref": "#/$defs/short"}},
    "required": ["mg"],
    "additionalProperties": False,
    "$defs": {"short": {"type": "string", "maxLength": 4}},
}
PARAMETERS = {"dose": DOSE, "wait": None, "odd": {"$ref": "#/nowhere"}}
TOOLS = json.dumps([{"type": "function", "function": {"name": n, "parameters": p}} for n, p in PARAMETERS.items()])
FORMS = [
    'I will look.\n<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
    'I will look.[TOOL_CALLS][{"name":"NAME","arguments":ARGUMENTS}]',
    "[TOOL_CALLS]NAME[ARGS]ARGUMENTS",
    '{"type": "function", "name": "NAME", "parameters": ARGUMENTS}',
    '<|tool_call|>[{"name": "NAME", "arguments": ARGUMENTS}]<|/tool_call|>',
]


def call(form, name, arguments):
    return form.replace("NAME", name).replace("ARGUMENTS", arguments)


@pytest.fixture(params=SAMPLERS)
def write(request, mistral_tokenizer):
    def write(*texts, **options):
        engine = engine_that_prefers(thinking_tokenizer(mistral_tokenizer), *texts, sample=SAMPLERS[request.param])
        # The prompt holds the first wish, so that drafts offer it.
        return engine.generate(job(texts[0], tools=TOOLS, **{"hold_calls": True, **options}))

    return write


def calls_in(result):
    return [(each.name, json.loads(each.arguments)) for each in split_tool_calls(result.text, PARAMETERS)[1]]


@pytest.mark.parametrize("form", FORMS)
def test_arguments_are_constrained_in_each_familys_call_format(write, form):
    result = write(call(form, "dose", '{"mg": "five"}'), call(form, "dose", '{"mg": 5}'))
    assert (calls_in(result), result.cut) == ([("dose", {"mg": 5})], [])


def test_each_call_has_its_own_tools_schema_and_the_text_between_is_free(write):
    def both(arguments):
        return "<think>7</think>" + call(FORMS[0], "odd", '{"a": 1}') + call(FORMS[0][12:], "wait", arguments)

    result = write(both('{"a": 1}'), both("{}"), reasoning_tokens=5)
    assert (calls_in(result), result.reasoning_content) == ([("odd", {"a": 1}), ("wait", {})], "7")


@pytest.mark.parametrize("form", [FORMS[0], FORMS[2]])
def test_a_value_that_the_schema_cut_is_reported(write, form):
    result = write(*(call(form, "dose", f'{{"mg": 5, "drug": "{drug}"}}') for drug in ("123456", "1234")))
    assert (calls_in(result), result.cut) == ([("dose", {"mg": 5, "drug": "1234"})], ["/0/arguments/drug"])


@pytest.mark.parametrize(
    "text", ['It is written {"name": "dose", "arguments": 1}', '{"name": "Ann", "arguments": 1}', '{"name": "dose"}']
)
def test_text_that_is_not_a_call_is_not_constrained(write, text):
    assert write(text).text == text


def test_a_job_that_was_stored_before_calls_were_constrained_replays_to_the_same_text(write):
    text = call(FORMS[0], "dose", '{"mg": "five"}')
    assert write(text, hold_calls=None).text == text
