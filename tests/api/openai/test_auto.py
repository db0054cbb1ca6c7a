"""`tool_choice: auto`. A random model writes no call by itself, so here the test holds the job and writes its text."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.api.openai.clients import HI, client_of, tool
from tests.support import stored
from tests.support.site import Site, wait_until
from workup.jobs import Outcome, queries, queue, records
from workup.releases import catalog, changes
from workup.schemas.checker import SchemaChecker
from workup.types import Result
from workup_api.openai import calls

DOSE = {"type": "object", "properties": {"mg": {"type": "number"}}, "required": ["mg"]}
TOOLS = [tool("dose", DOSE), tool("wait")]
FIRST, SECOND = '{"name": "dose", "arguments": {"mg": 5}}', '{"name": "wait", "arguments": {}}'
BOTH = [("dose", {"mg": 5}), ("wait", {})]


@pytest.fixture(scope="module")
def scripted_site(tmp_path_factory, tiny_mistral, live):
    """An API that has been told of a worker whose template has tools."""
    manifest = live.workers()[0]
    manifest.engine.template_has_tools, manifest.engine.stage_template_has_tools = True, {"pe": False}
    with Site(tmp_path_factory.mktemp("desk"), tiny_mistral) as site:
        stored.register_fake_worker(site, manifest)
        stages = live.query(catalog.definition, live.query(catalog.read).pin(None))
        site.change(changes.register, stages.model_copy(update={"adapters": {}, "on_vllm": True}))
        site.change(catalog.set_verdict, catalog.FIRST_ID, manifest.name, catalog.LoadVerdict(is_own=True))
        site.start_api()
        site.client = client_of(site)
        yield site


def take_job(scripted_site):
    return stored.claim(scripted_site.db, wait_until(lambda: scripted_site.query(queue.next_to_start))[0].id).id


def end(scripted_site, job_id, text, cut=None):
    result = Result(text=text, finish_reason="stop", prompt_tokens=1, generated_tokens=1, cut=cut)
    stored.end(scripted_site.db, job_id, Outcome("succeeded", result=result))


def answered_with(scripted_site, text, stream=False, tools=TOOLS, cut=None, **options):
    def ask():
        if not stream:
            return scripted_site.client.chat.completions.create(model="base", messages=HI, tools=tools, **options)
        with scripted_site.client.chat.completions.stream(model="base", messages=HI, tools=tools, **options) as events:
            return events.get_final_completion()

    return scripted(scripted_site, text, ask, cut).choices[0]


def scripted(scripted_site, text, ask, cut=None):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask)
        job_id = take_job(scripted_site)
        for size in range(1, len(text)):
            stored.write_live_text(scripted_site, job_id, text[:size])
        end(scripted_site, job_id, text, cut)
        return reply.result()


def calls_of(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "content"),
    [
        (f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>", None),
        (f"I will look.\n<tool_call>[{FIRST}, {SECOND}]</tool_call>", "I will look."),
        (f"[TOOL_CALLS] [{FIRST}, {SECOND}]", None),
        (f"[{FIRST}, {SECOND}]", None),
        ('[TOOL_CALLS]dose[ARGS]{"mg": 5}[TOOL_CALLS]wait[ARGS]{}', None),
        ('I will look.dose{"mg": 5}wait{}', "I will look."),
        (f"{FIRST}; {SECOND}".replace("arguments", "parameters"), None),
    ],
)
def test_calls_are_found_in_each_common_format(scripted_site, text, content, stream):
    choice = answered_with(scripted_site, text, stream)
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (content, BOTH, "tool_calls")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "Take 5 mg if the pulse is <",
        "Halve the dose{if frail} and wait",
        '{"name": "Ann", "arguments": {}}',
        f"One moment. <tool_call>{FIRST[:-3]}",
        FIRST.replace("5", "NaN"),
        "[]",
    ],
)
def test_what_is_no_call_stays_the_answer(scripted_site, text, stream):
    choice = answered_with(scripted_site, text, stream)
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (text, [], "stop")


@pytest.mark.parametrize(
    ("cut", "reason"), [("/1/arguments/mg", "length"), ("/1/arguments/a~1b", "tool_calls"), ("/2/arguments", "length")]
)
def test_a_call_with_a_cut_value_is_unfinished_unless_that_is_a_full_list(scripted_site, cut, reason):
    text = f"[{SECOND}, {FIRST}]".replace("5", '5, "a/b": [1]')
    choice = answered_with(scripted_site, text, cut=[cut])
    closed = [call.function.arguments.endswith("}") for call in choice.message.tool_calls]
    assert (choice.finish_reason, closed) == (reason, [reason != "length"] * 2)


def test_a_streamed_response_has_its_text_and_then_each_call(scripted_site):
    def ask():
        tools = [{"type": "function", **each["function"]} for each in TOOLS]
        with scripted_site.client.responses.stream(model="base", input="hi", tools=tools) as stream:
            return [event for event in stream if event.type.endswith(".delta")], stream.get_final_response()

    deltas, response = scripted(scripted_site, f"I will look.\n<tool_call>[{FIRST}, {SECOND}]</tool_call>", ask)
    joined = ["".join(event.delta for event in deltas if event.output_index == index) for index in range(3)]
    assert joined == [response.output_text, *(call.arguments for call in response.output[1:])]
    assert (joined[0], [(call.name, json.loads(call.arguments)) for call in response.output[1:]]) == (
        "I will look.",
        BOTH,
    )


def test_a_stage_whose_own_template_has_no_tools_is_refused(scripted_site):
    with pytest.raises(openai.BadRequestError, match="needs a chat template with tools"):
        scripted_site.client.chat.completions.create(model="pe", messages=HI, tools=TOOLS, timeout=5)


def test_with_parallel_calls_off_only_the_first_is_made(scripted_site):
    assert calls_of(answered_with(scripted_site, f"[{FIRST}, {SECOND}]", parallel_tool_calls=False)) == BOTH[:1]


def test_a_strict_functions_call_never_breaks_its_schema(scripted_site):
    with pytest.raises(openai.InternalServerError, match="dose breaks its schema"):
        answered_with(scripted_site, FIRST.replace("5", '"five"'), tools=[tool("dose", DOSE, strict=True)])


def test_with_a_response_format_the_model_may_answer_or_call(scripted_site):
    answer = {"type": "object", "required": ["done"]}
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": answer}}
    choice = answered_with(scripted_site, '{"done": true}', response_format=form)
    assert choice.message.content == '{"done": true}'
    asked = scripted_site.query(queries.request, scripted_site.query(records.get, choice.job_id))
    held_to = SchemaChecker(json.dumps(asked.json_schema), 100)
    fits = [held_to.violation(json.loads(text)) is None for text in ('{"done": true}', FIRST, SECOND, "{}")]
    assert fits == [True, True, True, False]


def test_text_that_was_sent_and_then_withdrawn_ends_the_stream_with_an_error(scripted_site):
    with ThreadPoolExecutor() as pool:
        opened = pool.submit(scripted_site.client.chat.completions.create, model="base", messages=HI, stream=True)
        stored.write_live_text(scripted_site, job_id := take_job(scripted_site), "take twice")
        stream = opened.result()
    end(scripted_site, job_id, "take once")
    with pytest.raises(openai.APIError, match="another engine"):
        list(stream)


PARTS = [
    FIRST,
    "<tool_call>",
    "</tool_call>",
    "[TOOL_CALLS]",
    "<tool",
    "[",
    "]",
    "{",
    " ",
    "\n",
    ";",
    "word",
    "dose",
    "[ARGS]",
    "{}",
]


@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
def test_whatever_is_streamed_early_is_part_of_the_answer(text):
    answer, _ = calls.split_tool_calls(text, {"dose"})
    for size in range(len(text) + 1):
        assert answer.startswith(text[: calls.safe_prefix_length(text[:size], {"dose"})])
