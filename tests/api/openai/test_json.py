import json
from functools import partial
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from tests.api.openai.clients import COMPLETIONS_ARE_OLD, HI, jobs_in, tool
from tests.support import stored

pytestmark = COMPLETIONS_ARE_OLD


class Site(BaseModel):
    side: Literal["left", "right"]


class Finding(BaseModel):
    site: Site
    urgent: bool


def fixed(value):
    """A schema that only this value fits, with its parts behind references."""
    return {
        "type": "object",
        "properties": {name: {"$ref": f"#/$defs/{name}"} for name in value},
        "required": list(value),
        "additionalProperties": False,
        "$defs": {name: {"enum": [part]} for name, part in value.items()},
    }


def in_form(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.fixture
def chat(client):
    return partial(client.chat.completions.create, model="base", messages=HI, seed=0)


def test_parse_gives_an_instance_of_a_pydantic_model(client):
    reply = client.chat.completions.parse(model="ddx", messages=HI, response_format=Finding, seed=0)
    assert isinstance(reply.choices[0].message.parsed, Finding)
    assert reply.choices[0].finish_reason == "stop"


def test_json_object_gives_an_object_on_both_routes(client, chat):
    # The random model needs a push towards the braces.
    options = {
        "logit_bias": {str(3 + ord("{")): 50, str(3 + ord("}")): 100},
        "extra_body": {"response_format": {"type": "json_object"}},
    }
    assert json.loads(chat(**options).choices[0].message.content) == {}
    reply = client.completions.create(model="base", prompt="hi", seed=0, max_tokens=200, **options)
    assert json.loads(reply.choices[0].text) == {}


def test_characters_of_several_tokens_stream_whole(chat):
    value = {"dose": "5 µg 🫀 " * 30}
    pieces = [
        chunk.choices[0].delta.content or "" for chunk in chat(response_format=in_form(fixed(value)), stream=True)
    ]
    assert json.loads("".join(pieces)) == value


@pytest.mark.parametrize("stream", [False, True])
def test_json_that_runs_out_of_tokens_is_an_error_that_is_not_retried(live, chat, stream):
    group, form = f"short-{stream}", in_form(fixed({"note": "long " * 400}))
    with pytest.raises(openai.APIError, match="Raise max_tokens") as caught:
        list(chat(response_format=form, max_tokens=300, stream=stream, extra_body={"group": group}))
    assert (caught.value.code, caught.value.param) == ("incomplete_json", "max_tokens")
    (job,) = jobs_in(live, group)
    assert job["status"] == "failed"
    assert stream or caught.value.response.headers["X-Workup-Job-Id"] == job["id"]


def test_an_output_that_breaks_its_schema_is_an_error_that_is_not_retried(live, chat):
    twice = {"type": "array", "items": {"enum": [1]}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    with pytest.raises(openai.InternalServerError, match="uniqueItems"):
        chat(response_format=in_form(twice), extra_body={"group": "broken"})
    assert len(jobs_in(live, "broken")) == 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("response_format", {"response_format": in_form({"type": "nothing"})}),
        ("tools", {"tools": [tool("f", {"properties": 3})], "tool_choice": "required"}),
        ("tools", {"tools": [tool("f", {"type": "string"})], "tool_choice": "required"}),
        ("tools", {"tools": [tool("f"), tool("f")], "tool_choice": "required"}),
        ("tool_choice", {"tools": [tool("f")], "tool_choice": named("g")}),
        ("tool_choice", {"tools": [tool("f")]}),
    ],
)
def test_a_schema_or_a_choice_of_tool_that_cannot_be_used_is_refused_by_name(chat, name, options):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(**options)
    assert caught.value.param == name


def test_tools_that_are_too_large_together_are_refused_before_any_is_compiled(chat):
    tools = [tool(name, {"type": "nothing", "description": "x" * 40_000}) for name in "fg"]
    with pytest.raises(openai.BadRequestError, match="one schema, which may have 65536 bytes"):
        chat(tools=tools, tool_choice="required")


def test_a_required_call_fits_the_schema_of_its_own_function(chat):
    arguments = {"weigh": {"unit": "kg"}, "dose": {"unit": "µg"}, "wait": {}}
    tools = [tool(name, fixed(value) if value else None) for name, value in arguments.items()]
    choices = chat(tools=tools, tool_choice="required", n=16, temperature=2).choices
    assert {(choice.finish_reason, choice.message.content) for choice in choices} == {("tool_calls", None)}
    calls = [call for choice in choices for call in choice.message.tool_calls]
    assert all(json.loads(call.function.arguments) == arguments[call.function.name] for call in calls)
    assert {call.function.name for call in calls} == set(arguments)
    assert len({call.id for call in calls}) == 16


UNIT = {"enum": ["kg"]}
CLOSED = {"type": "object", "required": ["unit"], "additionalProperties": False}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/root", "$defs": {"root": {**CLOSED, "properties": {"unit": UNIT}}}},
        {
            **CLOSED,
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"unit": {"$ref": "#/definitions/default"}},
            "definitions": {"default": {"$ref": "#/definitions/unit"}, "unit": UNIT, "pair": {"items": [UNIT, UNIT]}},
        },
        {**CLOSED, "$id": "urn:weigh", "properties": {"unit": {"$ref": "#/$defs/unit"}}, "$defs": {"unit": UNIT}},
        {**CLOSED, "properties": {"unit": UNIT, "again": {"allOf": [{"$ref": "#"}, False]}}},
    ],
)
def test_a_named_functions_references_lead_to_its_own_definitions(chat, schema):
    (call,) = (
        chat(tools=[tool("other"), tool("weigh", schema)], tool_choice=named("weigh")).choices[0].message.tool_calls
    )
    assert (call.function.name, json.loads(call.function.arguments)) == ("weigh", {"unit": "kg"})


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_and_its_result_go_back_to_the_model(live, client, chat, stream):
    tools = [openai.pydantic_function_tool(Finding)]
    options = {"model": "base", "messages": HI, "tools": tools, "tool_choice": "required", "seed": 0}
    if stream:
        with client.chat.completions.stream(**options) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = client.chat.completions.parse(**options).choices[0].message
    (call,) = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Finding)

    result = {"role": "tool", "tool_call_id": call.id, "content": "Recorded."}
    for sent_back in (message, message.model_dump(warnings=False)):
        reply = chat(messages=[*HI, sent_back, result], tools=tools, tool_choice="none", max_tokens=5)
        assert reply.choices[0].message.tool_calls is None
        _, asked, answered = stored.generation(live, reply.id).messages
        assert asked.tool_calls[0]["function"] == {"name": "Finding", "arguments": call.function.arguments}
        assert (answered.tool_call_id, answered.content) == (call.id, "Recorded.")


# No sentence of any prompt here is so short.
TOO_LONG = {"type": "string", "x-quote": "sentence", "maxLength": 1}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("as_call", [False, True])
@pytest.mark.parametrize(
    ("rule", "favourite", "is_whole"),
    [
        ({"type": "string", "maxLength": 2}, "e", False),
        ({"type": "integer", "minimum": 1, "maximum": 99}, "1", False),
        ({"type": "array", "items": {"enum": [True]}, "minItems": 1, "maxItems": 1}, ",", True),
        ({"type": "array", "maxItems": 0}, '"', True),
        ({"type": "array", "items": TOO_LONG}, '"', False),
    ],
)
def test_a_cut_string_or_number_is_unfinished_and_a_full_list_is_only_reported(
    client, chat, mistral_tokenizer, rule, favourite, is_whole, as_call, stream
):
    schema = {**CLOSED, "properties": {"unit": rule}}
    bias = {"logit_bias": {str(mistral_tokenizer.convert_tokens_to_ids(favourite)): 100}}
    shared = {
        "temperature": 0,
        "stream": stream,
        "extra_body": bias,
        **({"tool_choice": "required"} if as_call else {}),
    }
    cut = ["/arguments/unit" if as_call else "/unit"]

    reply = chat(**shared, **{"tools": [tool("f", schema)]} if as_call else {"response_format": in_form(schema)})
    (choice,) = (list(reply)[-1] if stream else reply).choices
    assert (choice.cut, choice.finish_reason) == (cut, ("tool_calls" if as_call else "stop") if is_whole else "length")

    tools = {"tools": [{"type": "function", "name": "f", "parameters": schema}]}
    form = {"text": {"format": {"type": "json_schema", "name": "a", "schema": schema}}}
    reply = client.responses.create(model="base", input="hi", **shared, **tools if as_call else form)
    response, status = list(reply)[-1].response if stream else reply, "completed" if is_whole else "incomplete"
    assert (response.cut, response.status, response.output[0].status) == (cut, status, status)


@pytest.mark.parametrize(
    ("schema", "favourite"),
    [(TOO_LONG | {"type": ["string", "null"]}, '"'), ({"type": ["array", "null"], "items": TOO_LONG}, '["')],
)
def test_an_answer_that_is_null_because_no_quote_fits_is_unfinished(chat, mistral_tokenizer, schema, favourite):
    bias = {str(mistral_tokenizer.convert_tokens_to_ids(piece)): by for piece, by in ((favourite, 100), ("n", 50))}
    (choice,) = chat(response_format=in_form(schema), logit_bias=bias).choices
    assert (choice.message.content, choice.cut, choice.finish_reason) == ("null", [""], "length")


def test_a_caller_may_have_a_cut_value_fail(chat, mistral_tokenizer):
    form = in_form({"type": "string", "maxLength": 2})
    bias = {str(mistral_tokenizer.convert_tokens_to_ids("e")): 100}
    with pytest.raises(openai.InternalServerError) as caught:
        chat(response_format=form, logit_bias=bias, extra_body={"on_cut": "fail"})
    assert caught.value.code == "value_cut"
