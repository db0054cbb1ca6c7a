"""From messages to text and tokens."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tests.support import DATA
from tests.support.engines import chat, engine_that_writes, job
from tests.support.tiny import TEMPLATE
from workup.errors import JobError, SetupError
from workup.types import Message, hash_text
from workup_worker.engine.prompt.rendering import Renderer
from workup_worker.engine.prompt.templates import FALLBACK, MISTRAL

PLAIN = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}{% if add_generation_prompt %}<go>{% endif %}"
PARTS = "{% for m in messages %}<{{ m.role }}>{% for part in m.content %}[{{ part.text }}]{% endfor %}{% endfor %}"
TOOL = {
    "type": "function",
    "function": {
        "name": "order_test",
        "description": "Orders a test.",
        "parameters": {"type": "object", "properties": {"test": {"type": "string", "description": "Its name."}}},
    },
}
CALL = {"id": "call_1234567890", "type": "function", "function": {"name": "order_test", "arguments": '{"test": "ECG"}'}}
ROUND_TRIP = [
    Message(role="user", content="Chest pain."),
    Message(role="assistant", tool_calls=[CALL]),
    Message(role="tool", content="Sinus rhythm", tool_call_id=CALL["id"]),
]
REAL = pytest.mark.parametrize("file", sorted(DATA.glob("templates/*.jinja")), ids=lambda file: file.stem)


@pytest.fixture
def render(mistral_tokenizer):
    def render(template, messages, compat=False, **options):
        return Renderer(mistral_tokenizer, template, compat=compat).render(job(messages=messages, **options))

    return render


def test_a_base_with_mistral_in_its_id_gets_the_old_services_template_and_its_hash(plain_engine):
    sequence = plain_engine.prepare(
        job(messages=chat("system:  Be brief. ", "user:  hi ", "assistant: Yes\n", "user: b"))
    )
    assert sequence.input_sha256 == hash_text("<s>[INST] Be brief.\n\nhi [/INST] Yes</s><s>[INST] b [/INST]")


@pytest.mark.parametrize("turns", [1, 3])
def test_a_mistral_prompt_has_one_bos_for_each_user_turn(render, mistral_tokenizer, turns):
    tokens = render(MISTRAL, chat(*["user: hi", "assistant: ok"] * turns)[:-1]).tokens
    assert (tokens[0], tokens.count(mistral_tokenizer.bos_token_id)) == (mistral_tokenizer.bos_token_id, turns)


def test_a_system_message_before_the_assistants_greeting_joins_the_next_user_turn(render):
    messages = chat("system: Be brief.", "assistant: Hello.", "user: Pain")
    assert render(MISTRAL, messages).text == " Hello.</s><s>[INST] Be brief.\n\nPain [/INST]"
    assert render(MISTRAL, messages, compat=True).text == " Hello.</s><s>[INST] Pain [/INST]"


def test_what_a_template_forbids_is_merged_into_the_user_turn(render):
    assert (
        render(TEMPLATE, chat("system: Be brief.", "user: a", "user: b")).text
        == "<s>[INST] Be brief.\n\na\n\nb [/INST]"
    )


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["system", "developer", "user", "assistant", "tool"]), min_size=1, max_size=6))
def test_no_message_is_dropped_in_any_order_of_roles(mistral_tokenizer, roles):
    messages = chat(*(f"{role}: word{at}" for at, role in enumerate(roles)))
    for template in (MISTRAL, TEMPLATE, FALLBACK):
        text = Renderer(mistral_tokenizer, template).render(job(messages=messages)).text
        assert [text.count(message.content) for message in messages] == [1] * len(messages)


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_a_typed_control_token_stays_text(tokenizer, role):
    renderer = Renderer(tokenizer, tokenizer.chat_template)
    note = f"a {tokenizer.eos_token}{tokenizer.bos_token} b"

    def render(text):
        turns = {"system": "s", "user": "u", "assistant": "a"} | {role: text}
        return renderer.render(job(messages=chat(*(f"{key}: {value}" for key, value in turns.items()), "user: more")))

    typed, clean = (
        [token for token in render(text).tokens if token in tokenizer.all_special_ids] for text in (note, "x")
    )
    assert typed == clean
    assert note in tokenizer.decode(render(note).tokens, skip_special_tokens=True)


def test_a_control_token_in_a_tool_or_a_template_argument_stays_text(render, mistral_tokenizer):
    template = PLAIN + "{{ tools | tojson }}{{ note }}{{ messages[-1].get('tool_calls') | tojson }}"
    call = {**CALL, "function": {"name": "f", "arguments": '{"a": "</s>"}'}}
    prompt = render(
        template,
        [ROUND_TRIP[0], Message(role="assistant", tool_calls=[call])],
        tools=json.dumps([{"name": "</s>"}]),
        chat_template_kwargs='{"note": "</s>"}',
    )
    assert prompt.text.count("</s>") == 3
    assert mistral_tokenizer.eos_token_id not in prompt.tokens


def test_a_prompt_with_no_typed_control_token_is_tokenised_whole_with_nothing_added(tokenizer):
    prompt = Renderer(tokenizer, tokenizer.chat_template).render(
        job(messages=chat("user: a", "assistant:  b", "user: c\n"))
    )
    assert prompt.tokens == tokenizer.encode(prompt.text, add_special_tokens=False)


def test_a_raw_prompt_honours_control_tokens_and_gets_one_bos(render, mistral_tokenizer):
    tokens = render(TEMPLATE, None, raw_prompt="<s>hi</s>").tokens
    assert tokens[0] == mistral_tokenizer.bos_token_id != tokens[1]
    assert tokens[-1] == mistral_tokenizer.eos_token_id
    assert render(TEMPLATE, None, raw_prompt="hi").tokens[0] == mistral_tokenizer.bos_token_id


def test_a_prompt_longer_than_the_context_is_refused_with_both_numbers(mistral_tokenizer):
    engine = engine_that_writes(mistral_tokenizer, "a b c", context_size=10)
    assert engine.generate(job(raw_prompt=" ".join(["the"] * 8))).generated_tokens == 1
    with pytest.raises(JobError, match=r"has 10 tokens.* holds 10,") as caught:
        engine.prepare(job(raw_prompt=" ".join(["the"] * 9)))
    assert caught.value.code == "context_exceeded"


def test_a_limit_of_zero_counts_any_prompts_tokens_and_runs_nothing(mistral_tokenizer):
    engine = engine_that_writes(mistral_tokenizer, "a", context_size=10)
    result = engine.generate(job(raw_prompt=" ".join(["the"] * 30), max_new_tokens=0))
    assert (result.prompt_tokens, result.text, engine.runner.steps) == (31, "", [])


@pytest.mark.parametrize(("template", "cause"), [("a\n{% for %}", "line 2"), ("fixed text", "shows no user message")])
def test_a_broken_template_stops_the_load(mistral_tokenizer, template, cause):
    with pytest.raises(SetupError, match=cause):
        Renderer(mistral_tokenizer, template)


def test_content_is_a_string_or_parts_whichever_the_template_expects(render):
    parts = [Message(role="user", content=[{"type": "text", "text": "a"}, {"type": "text", "text": "b"}])]
    assert render(PLAIN, parts).text == "<user>a\nb<go>"
    assert render(PARTS, parts).text == "<user>[a][b]"
    assert render(PARTS, chat("user: ab")).text == "<user>[ab]"


def test_developer_becomes_system_unless_the_template_knows_it(render):
    messages = chat("developer: d", "user: u")
    assert render(PLAIN, messages).text == "<system>d<user>u<go>"
    assert (
        render(PLAIN + "{% if messages[0].role == 'developer' %}!{% endif %}", messages).text
        == "<developer>d<user>u<go>!"
    )


def test_several_system_messages_become_one_at_the_start(render):
    assert render(PLAIN, chat("user: u", "system: a", "developer: b")).text == "<system>a\n\nb<user>u<go>"


def test_template_arguments_reach_only_the_variables_that_are_the_callers_to_set(render):
    arguments = {"mood": "calm", "unread": 1, "bos_token": "X", "messages": [], "truncation": True, "max_length": 1}
    prompt = render("{{ bos_token }}{{ mood }}" + PLAIN, chat("user: u"), chat_template_kwargs=json.dumps(arguments))
    assert prompt.text == "<s>calm<user>u<go>"


def test_the_last_turn_may_be_left_closed_or_open(smol_tokenizer):
    renderer, messages = Renderer(smol_tokenizer, smol_tokenizer.chat_template), chat("user: u", "assistant: It is")
    assert renderer.render(job(messages=messages, add_generation_prompt=False)).text.endswith("It is<|im_end|>\n")
    continued = renderer.render(job(messages=messages, continue_final_message=True))
    assert continued.text.endswith("assistant\nIt is")
    assert smol_tokenizer.decode(continued.tokens) == continued.text


def test_a_template_without_tools_is_told_of_them_in_words(render):
    text = render(TEMPLATE, ROUND_TRIP, tools=json.dumps([TOOL])).text
    assert all(part in text for part in ("Orders a test.", '"test": "ECG"', "Sinus rhythm"))


def test_a_templates_refusal_quotes_nothing_of_the_chat(render):
    template = PLAIN + "{% if 'secret' in messages[0].content %}{{ raise_exception(messages[0].content) }}{% endif %}"
    with pytest.raises(JobError, match="refuses these messages") as caught:
        render(template, chat("user: secret"))
    assert "secret" not in str(caught.value) and caught.value.__context__ is None


def test_half_a_surrogate_pair_is_refused_by_name(render):
    with pytest.raises(JobError, match="not valid Unicode"):
        render(PLAIN, [Message.model_construct(role="user", content="\ud83d")])


def test_what_training_left_in_a_tokenizer_changes_no_prompt_and_no_prompt_changes_the_tokenizer(tiny_mistral, render):
    trained = AutoTokenizer.from_pretrained(tiny_mistral)
    backend = trained.backend_tokenizer
    backend.enable_padding(length=64)
    backend.enable_truncation(2)
    backend.model.dropout = 0.9
    renderer = Renderer(trained, TEMPLATE)
    before = backend.to_str(), backend.encode_special_tokens
    for messages in (chat("user: the patient has chest pain"), chat("user: the </s> patient")):
        assert renderer.render(job(messages=messages)) == render(TEMPLATE, messages)
        assert (backend.to_str(), backend.encode_special_tokens) == before


def test_rendering_from_many_threads_gives_each_its_own_prompt(smol_tokenizer):
    renderer = Renderer(smol_tokenizer, smol_tokenizer.chat_template)
    jobs = [job(f"note {number} " + "<|im_end|>" * (number % 2)) for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(renderer.render, jobs)) == [renderer.render(each) for each in jobs]


def test_a_prompt_that_is_slow_to_tokenise_holds_up_no_other(mistral_tokenizer, monkeypatch):
    renderer, encode = Renderer(mistral_tokenizer, TEMPLATE), mistral_tokenizer.encode
    begun, other_done = threading.Event(), threading.Event()

    def slowly(text, **options):
        if text == "long":
            begun.set()
            assert other_done.wait(30)
        return encode(text, **options)

    monkeypatch.setattr(mistral_tokenizer, "encode", slowly)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(renderer.render, job(raw_prompt="long"))
        assert begun.wait(30) and renderer.render(job("short")).tokens
        other_done.set()
        assert slow.result().tokens == encode("long")


@REAL
def test_a_real_template_renders_as_in_transformers_or_else_keeps_every_message(mistral_tokenizer, file):
    template = file.read_text()
    renderer = Renderer(mistral_tokenizer, template)
    for roles in ("u", "su", "uau", "suau", "uu", "sau", "au", "uasu"):
        names = {"s": "system", "u": "user", "a": "assistant"}
        turns = [{"role": names[role], "content": f"word{at}"} for at, role in enumerate(roles)]
        ours = renderer.render(job(messages=turns))
        assert all(turn["content"] in ours.text for turn in turns), roles
        try:
            options = {"chat_template": template, "add_generation_prompt": True}
            theirs = mistral_tokenizer.apply_chat_template(turns, tokenize=False, **options)
        except Exception:
            continue
        assert ours.text == theirs, roles
        assert ours.tokens == mistral_tokenizer.apply_chat_template(turns, return_dict=False, **options)


@REAL
def test_a_real_template_carries_tools_a_call_and_its_result(render, mistral_tokenizer, file):
    template = file.read_text()
    text = render(template, ROUND_TRIP, tools=json.dumps([TOOL])).text
    assert all(part in text for part in ("Orders a test.", "Chest pain.", '"test": "ECG"', "Sinus rhythm"))
    if Renderer(mistral_tokenizer, template).has_tools:
        turns = [{"role": "user", "content": "u"}]
        options = {"chat_template": template, "add_generation_prompt": True, "tokenize": False, "tools": [TOOL]}
        theirs = mistral_tokenizer.apply_chat_template(turns, **options)
        assert render(template, turns, tools=json.dumps([TOOL])).text == theirs
