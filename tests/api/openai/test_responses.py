"""`/v1/responses`. Reasoning, calls under `auto` and pictures are tested beside those of a chat."""

import json
from functools import partial

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.api.openai.clients import HI, NO_EOS, job_of
from tests.api.openai.test_json import Finding, fixed
from tests.support import stored

WEIGH = {"type": "function", "name": "weigh", "description": "", "parameters": fixed({"unit": "kg"}), "strict": True}
PICTURE = {"type": "input_image", "detail": "auto"}


@pytest.fixture
def respond(client):
    return partial(client.responses.create, model="base", input="hi", temperature=0)


def test_a_response_is_the_job_of_the_same_chat(live, client, respond):
    options = {"instructions": "Be brief. " * 40, "max_output_tokens": 5, "extra_body": {"logit_bias": NO_EOS}}
    messages = [{"role": "system", "content": options["instructions"]}, *HI]
    chat = client.chat.completions.create(
        model="base", messages=messages, temperature=0, max_tokens=5, logit_bias=NO_EOS
    )
    response = Response.model_validate(respond(**options).to_dict())
    assert job_of(live, response.id)["receipt"] == job_of(live, chat.id)["receipt"]
    assert response.output_text == chat.choices[0].message.content
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    usage = response.usage
    assert (usage.input_tokens, usage.output_tokens) == (chat.usage.prompt_tokens, 5)
    assert 0 < usage.input_tokens_details.cached_tokens == job_of(live, response.id)["result"]["cached_tokens"]


def test_a_typed_answer_is_the_same_whole_and_streamed(client):
    asked = {"model": "ddx", "input": HI, "text_format": Finding, "temperature": 0, "include": [], "tools": []}
    whole = client.responses.parse(**asked)
    with client.responses.stream(**asked) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    assert isinstance(whole.output_parsed, Finding) and streamed.output_parsed == whole.output_parsed
    assert ("".join(pieces), whole.status, streamed.status) == (whole.output_text, "completed", "completed")


@pytest.mark.parametrize(
    ("options", "middle"),
    [
        (
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": fixed({"a": 1})}}, "top_logprobs": 1},
            ["content_part.added", "output_text.delta", "output_text.done", "content_part.done"],
        ),
        (
            {"tools": [WEIGH], "tool_choice": "required"},
            ["function_call_arguments.delta", "function_call_arguments.done"],
        ),
    ],
)
def test_a_stream_has_openais_events_in_order(respond, options, middle):
    events = [
        TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict()) for each in respond(stream=True, **options)
    ]
    kinds = ["created", "in_progress", "output_item.added", *middle, "output_item.done", "completed"]
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == kinds
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [item.to_dict() for item in events[-1].response.output] == [events[-2].item.to_dict()]
    assert "top_logprobs" not in options or events[-2].item.content[0].logprobs[0].top_logprobs


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "weigh"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weigh"}]},
    ],
)
def test_a_call_and_its_result_go_back_to_the_model(live, respond, choice):
    tools = [{"type": "function", "name": "other", "parameters": None, "strict": None}, WEIGH]
    (call,) = respond(tools=tools, tool_choice=choice).output
    assert (call.name, json.loads(call.arguments), call.status) == ("weigh", {"unit": "kg"}, "completed")

    said = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]}
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "70"}
    history = [*HI, {"type": "reasoning", "id": "r", "summary": []}, said, call, call.to_dict(), result, result]
    reply = respond(input=history, tools=tools, tool_choice="none", max_output_tokens=1)
    _, asked, answered, _ = stored.generation(live, reply.id).messages
    assert (asked.content, [each["id"] for each in asked.tool_calls]) == ("Wait.", [call.call_id] * 2)
    assert (answered.role, answered.tool_call_id, answered.content) == ("tool", call.call_id, "70")


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("previous_response_id", "resp_1", "whole conversation"),
        ("conversation", "conv_1", "whole conversation"),
        ("background", True, "False"),
        ("truncation", "auto", "disabled"),
        ("prompt", {"id": "pmpt_1"}, "not supported"),
        ("include", ["file_search_call.results"], "logprobs"),
        ("tools", [{"type": "web_search"}], "web_search is not supported"),
        ("tool_choice", {"type": "mcp"}, "mcp is not supported"),
        ("tool_choice", "required", "does not have"),
        ("input", [{"type": "item_reference", "id": "m"}], "item_reference is not supported"),
        ("input", [{"type": "Secret words"}], "known `type`"),
        ("input", [{"role": "user", "content": [PICTURE | {"file_id": "file-1"}]}], "file_id"),
        ("input", [{"role": "user", "content": [PICTURE | {"image_url": "https://example.org/a"}]}], "ever fetched"),
        ("input", [{"role": "system", "content": [PICTURE | {"image_url": "data:;base64,AA=="}]}], "user's message"),
        ("text", {"format": {"type": "json_schema", "schema": {"type": "nothing"}}}, "schema"),
        ("text", {"verbosity": "low"}, "verbosity"),
        ("reasoning", {"effort": "max"}, "needs a model"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(respond, name, value, said):
    with pytest.raises(openai.BadRequestError, match=said) as caught:
        respond(extra_body={name: value})
    assert caught.value.param == name


def test_a_stored_response_cannot_be_asked_for(client):
    with pytest.raises(openai.NotFoundError, match="not stored"):
        client.responses.retrieve("resp_1")


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_job_is_an_error_in_the_routes_own_names(respond, stream):
    form = {"type": "json_schema", "name": "a", "schema": fixed({"note": "long " * 400})}
    with pytest.raises(openai.APIError, match="Raise max_output_tokens") as caught:
        list(respond(text={"format": form}, max_output_tokens=300, stream=stream))
    assert (caught.value.code, caught.value.param) == ("incomplete_json", "max_output_tokens")
    with pytest.raises(openai.BadRequestError) as caught:
        respond(input=" pain" * 5000, stream=stream)
    assert caught.value.code == "context_length_exceeded"
