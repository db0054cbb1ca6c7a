import json
import socket
from functools import partial

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.api.openai.clients import COMPLETIONS_ARE_OLD, HI, NO_EOS, client_of, job_of, jobs_in
from tests.support import stored
from tests.support.site import wait_until
from workup.types import hash_text, limits

pytestmark = COMPLETIONS_ARE_OLD

STEADY = {"model": "base", "max_tokens": 24, "temperature": 0, "logit_bias": NO_EOS}


@pytest.fixture
def chat(client):
    return partial(client.chat.completions.create, messages=HI, **STEADY)


@pytest.fixture
def complete(client):
    return partial(client.completions.create, prompt="Pain in the", **STEADY)


@pytest.fixture(params=["chat", "complete"])
def either(request):
    return request.getfixturevalue(request.param)


def texts(reply):
    """Of each choice, whichever the route, streamed or not."""
    found = {}
    for chunk in [reply] if hasattr(reply, "choices") else reply:
        for choice in chunk.choices:
            said = getattr(choice, "message", None) or getattr(choice, "delta", None)
            found[choice.index] = found.get(choice.index, "") + ((said.content or "") if said else choice.text)
    return [found[index] for index in range(len(found))]


def test_the_models_are_the_stages_and_the_base(client, chat, tiny_mistral):
    assert [model.id for model in client.models.list()] == ["base", "hpi", "pe", "ddx", "cdf"]
    assert client.models.retrieve("ddx").id == "ddx"
    assert texts(chat(model=str(tiny_mistral))) == texts(chat()) != texts(chat(model="ddx"))
    for call in (lambda: client.models.retrieve("gpt-4"), lambda: chat(model="gpt-4")):
        with pytest.raises(openai.NotFoundError, match="base, hpi") as caught:
            call()
        assert caught.value.code == "model_not_found"


def test_a_reply_is_an_ordinary_job_that_its_id_finds(live, either):
    reply = either()
    (ChatCompletion if reply.object == "chat.completion" else Completion).model_validate(reply.to_dict())
    job = job_of(live, reply.id)
    assert hash_text(texts(reply)[0]) == job["receipt"]["output_sha256"]
    assert reply.system_fingerprint == job["receipt"]["engine_sha256"]
    assert job["ledger_seq"]
    read, cached = job["result"]["prompt_tokens"], job["result"]["cached_tokens"]
    counts = {"prompt_tokens": read, "completion_tokens": 24, "total_tokens": read + 24}
    assert reply.usage.to_dict() == {**counts, "prompt_tokens_details": {"cached_tokens": cached}}
    assert either().usage.prompt_tokens_details.cached_tokens == read - 1


def test_a_chat_is_rendered_and_a_prompt_is_not(live, chat, complete):
    assert job_of(live, complete().id)["receipt"]["input_sha256"] == hash_text("Pain in the")
    assert job_of(live, chat().id)["receipt"]["input_sha256"] == hash_text("<s>[INST] hi [/INST]")
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {"role": "assistant", "content": "Pain in"},
    ]
    reply = chat(messages=messages, extra_body={"continue_final_message": True, "chat_template_kwargs": {"unread": 1}})
    assert job_of(live, reply.id)["receipt"]["input_sha256"] == hash_text("<s>[INST] Be brief.\n\nhi [/INST] Pain in")


def test_a_stream_joins_to_the_plain_reply(either):
    either(max_tokens=1)  # So that both find the prompt in the cache.
    whole = either(max_tokens=400)
    *chunks, last = either(max_tokens=400, stream=True, stream_options={"include_usage": True})
    assert texts(chunks) == texts(whole)
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage) == ([], whole.usage)
    assert {(chunk.id, chunk.system_fingerprint) for chunk in chunks} == {(last.id, whole.system_fingerprint)}


def test_a_chat_stream_has_openais_shape_and_ends_with_done(live):
    lines = live.http.post("/v1/chat/completions", json={**STEADY, "messages": HI, "stream": True}).text.split("\n\n")
    assert lines[-2:] == ["data: [DONE]", ""]
    chunks = [ChatCompletionChunk.model_validate_json(line.removeprefix("data: ")) for line in lines[:-2]]
    assert chunks[0].choices[0].delta.role == "assistant"
    assert all(chunk.usage is None for chunk in chunks)


@pytest.mark.parametrize("limit", [{"max_tokens": 3}, {"max_completion_tokens": 3}])
def test_either_spelling_of_the_limit_gives_that_many_tokens(either, limit):
    reply = either(extra_body=limit)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


def test_the_defaults_are_openais(live, client):
    prompt = client.completions.create(model="hpi", prompt="hi", logit_bias=NO_EOS)
    chat = client.chat.completions.create(model="hpi", messages=HI, logit_bias={"2": 100})
    assert (prompt.usage.completion_tokens, texts(chat), chat.choices[0].finish_reason) == (16, [""], "stop")
    ran = stored.generation(live, chat.id)
    assert (ran.max_new_tokens, ran.format, ran.do_sample, ran.temperature, ran.top_k) == (None, "text", True, 1, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_ends_the_text_before_it_even_across_tokens(complete, stream):
    complete = partial(complete, max_tokens=60)
    (whole,) = texts(complete())
    stop = next(whole[at : at + 4] for at in range(5, len(whole)) if whole[at : at + 4].isascii())
    for spelling in (stop, ["never said", stop]):
        assert texts(complete(stop=spelling, stream=stream)) == [whole[: whole.index(stop)]]


@pytest.mark.parametrize("seed", [0, -1, 2**63 - 1])
def test_a_seed_repeats_a_sample(either, seed):
    sample = partial(either, temperature=1)
    assert texts(sample(seed=seed)) == texts(sample(seed=seed)) != texts(sample(seed=7))


def test_with_no_seed_each_sample_is_new_and_still_replays(live, chat):
    first, second = chat(temperature=1), chat(temperature=1)
    assert texts(first) != texts(second)
    assert live.finish(live.submit(f"/v1/jobs/{first.id}/replay"))["replay"]["identical"]


def test_a_tiny_top_p_or_a_top_k_of_one_is_greedy(either):
    assert texts(either(temperature=1, top_p=0)) == texts(either(temperature=1, extra_body={"top_k": 1}))
    assert texts(either(temperature=1, top_p=0)) == texts(either())


def test_each_choice_of_each_prompt_is_a_job_of_its_own(live, complete):
    sample = partial(complete, temperature=1, seed=5)
    reply = sample(prompt=["hi", "fever and cough"], n=2)
    alone = [sample(prompt=prompt, seed=seed) for prompt in ("hi", "fever and cough") for seed in (5, 6)]
    assert texts(reply) == [texts(each)[0] for each in alone]
    assert texts(reply) == [job_of(live, choice.job_id)["result"]["text"] for choice in reply.choices]
    assert texts(sample(prompt=["hi", "fever and cough"], n=2, stream=True)) == texts(reply)
    assert reply.usage.prompt_tokens == alone[0].usage.prompt_tokens + alone[2].usage.prompt_tokens
    assert reply.usage.completion_tokens == 4 * 24


def test_the_clients_own_gathering_of_several_streamed_choices_equals_the_plain_reply(client, chat):
    options = {**STEADY, "messages": HI, "temperature": 1, "seed": 1, "n": 6, "logprobs": True}
    with client.chat.completions.stream(**options) as stream:
        gathered = stream.until_done().current_completion_snapshot
    whole = chat(**options)
    assert len(set(texts(whole))) == 6
    assert texts(gathered) == texts(whole)
    assert [choice.logprobs for choice in gathered.choices] == [choice.logprobs for choice in whole.choices]


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty", "repetition_penalty"])
def test_a_penalty_changes_how_often_tokens_repeat(complete, penalty):
    def variety(**options):
        return len(set(complete(max_tokens=150, logprobs=0, extra_body=options).choices[0].logprobs.tokens))

    assert variety(**{penalty: 2}) > variety()


def test_logit_bias_forces_a_token(either):
    assert texts(either(logit_bias={"260": 100}, max_tokens=4)) == ["aaaa"]


def test_logprobs_come_in_each_routes_own_form(chat, complete):
    tokens = chat(logit_bias={}, max_tokens=5, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert [len(token.top_logprobs) for token in tokens] == [3] * 5
    assert all(token.logprob == token.top_logprobs[0].logprob < 0 for token in tokens)
    columns = complete(logit_bias={"260": 100}, max_tokens=3, logprobs=2).choices[0].logprobs
    assert (columns.tokens, columns.text_offset) == (["a"] * 3, [0, 1, 2])
    assert all(own <= max(top.values()) for own, top in zip(columns.token_logprobs, columns.top_logprobs, strict=True))
    assert chat().choices[0].logprobs is complete().choices[0].logprobs is None


@pytest.mark.parametrize("stream", [False, True])
def test_suffix_and_echo_stand_around_a_completion_that_they_do_not_change(complete, stream):
    assert texts(complete(suffix=" END", echo=True, stream=stream)) == [f"Pain in the{texts(complete())[0]} END"]


def test_tokens_are_counted_as_the_routes_count_them_even_beyond_the_context(client, chat, complete):
    def count(**body):
        return client.post("/count_tokens", body={"model": "base", **body}, cast_to=object)

    assert count(messages=HI)["prompt_tokens"] == chat().usage.prompt_tokens
    assert count(prompt="Pain in the")["prompt_tokens"] == complete().usage.prompt_tokens
    long = count(prompt=" pain" * 5000)
    assert long["prompt_tokens"] > 5000 > long["context_size"] == 4096
    with pytest.raises(openai.BadRequestError, match="messages or prompt"):
        count()


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long_is_a_400_with_both_numbers(complete, stream):
    with pytest.raises(openai.BadRequestError, match=r"has 500\d tokens.* holds 4096") as caught:
        complete(prompt=" pain" * 5000, stream=stream)
    assert caught.value.code == "context_length_exceeded"


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]


@pytest.mark.parametrize(
    ("route", "name", "value", "more"),
    [
        ("chat", "reasoning_effort", "high", {}),
        ("chat", "functions", [{"name": "f"}], {}),
        ("chat", "chat_template", "{{ 1 }}", {}),
        ("chat", "modalities", ["audio"], {}),
        ("chat", "messages", IMAGE, {}),
        ("chat", "messages", [], {}),
        ("chat", "messages", [{"role": "assistant", "tool_calls": [{"id": 1}]}], {}),
        ("chat", "top_logprobs", 2, {}),
        ("chat", "temperature", 3, {}),
        ("chat", "n", 65, {}),
        ("chat", "max_tokens", 0, {}),
        ("chat", "stop", ["a"] * 17, {}),
        ("chat", "logit_bias", {"5": 101}, {}),
        ("chat", "response_format", {"type": "json_schema"}, {}),
        ("chat", "tool_choice", "required", {}),
        ("chat", "tools", [{"type": "custom", "custom": {"name": "f"}}], {}),
        ("complete", "prompt", [1, -2], {}),
        ("chat", "messages", [{"role": "assistant", "content": "a", "function_call": {"name": "f"}}], {}),
        ("complete", "prompt", "", {}),
        ("complete", "prompt", ["a", "b"], {"n": 33}),
        ("complete", "best_of", 3, {}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(request, route, name, value, more):
    with pytest.raises(openai.BadRequestError) as caught:
        request.getfixturevalue(route)(extra_body={name: value, **more})
    assert (caught.value.param, caught.value.type) == (name, "invalid_request_error")
    assert caught.value.body["message"].startswith(name)


def test_what_clients_send_as_a_matter_of_course_changes_nothing(live, chat):
    usual = {"user": "u", "store": False, "service_tier": "auto", "parallel_tool_calls": False, "modalities": ["text"]}
    nulls = dict.fromkeys(["stop", "n", "seed", "tools", "tool_choice", "audio", "logprobs", "stream_options"])
    reply = chat(**usual, metadata={"ward": "3"}, extra_body=nulls)
    assert texts(reply) == texts(chat())
    assert job_of(live, reply.id)["metadata"] == {"ward": "3"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_disconnects_cancels_its_jobs(live, stream):
    group = f"gone-{stream}"
    body = json.dumps({**STEADY, "messages": HI, "max_tokens": 4000, "n": 8, "stream": stream, "group": group})
    with socket.create_connection(("127.0.0.1", live.port)) as line:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
        line.sendall((head + body).encode())
        wait_until(lambda: len(jobs_in(live, group)) == 8)
        assert not stream or line.recv(12) == b"HTTP/1.1 200"
    # The newest four wait for a slot, so they cannot have run to their end meanwhile.
    assert [live.finish(job)["status"] for job in jobs_in(live, group)][:4] == ["cancelled"] * 4


def test_a_job_that_is_cancelled_in_mid_stream_is_an_error_for_its_client(api_site):
    api_site.start_worker()
    with client_of(api_site) as client:
        stream = client.chat.completions.create(**STEADY | {"max_tokens": limits.NEW_TOKENS}, messages=HI, stream=True)
        api_site.http.post(f"/v1/jobs/{next(stream).id}/cancel")
        with pytest.raises(openai.APIError, match="cancelled"):
            list(stream)


def test_a_wrong_key_and_a_missing_worker_are_errors_in_openais_shape(site):
    site.start_api(REMOTE_API_KEY="right")
    with pytest.raises(openai.AuthenticationError) as caught:
        client_of(site, "wrong").models.list()
    assert caught.value.code == "unauthorized"
    with pytest.raises(openai.InternalServerError) as caught:
        client_of(site, "right").with_options(max_retries=0).completions.create(model="base", prompt="hi", stream=True)
    assert (caught.value.status_code, caught.value.code, caught.value.type) == (503, "no_worker", "server_error")


def test_the_openapi_document_describes_the_routes(live):
    document = live.http.get("/openapi.json").json()
    paths = document["paths"]
    assert {"/v1/models", "/v1/completions", "/v1/chat/completions", "/v1/count_tokens"} <= set(paths)
    assert "max_completion_tokens" in document["components"]["schemas"]["ChatRequest"]["properties"]
    assert "text/event-stream" in paths["/v1/workups/{workup_id}/events"]["get"]["responses"]["200"]["content"]


def test_keys_that_clients_add_to_a_message_have_no_effect(chat):
    added = {"provider_specific_fields": {"a": 1}, "reasoning_content": "Hm.", "function_call": None, "refusal": None}
    assert texts(chat(messages=[HI[0] | added])) == texts(chat())


def test_with_usage_asked_for_every_other_chunk_has_a_null_one(live):
    body = {**STEADY, "messages": HI, "stream": True, "stream_options": {"include_usage": True}}
    *frames, _ = live.http.post("/v1/chat/completions", json=body).text.split("data: ")[1:]
    *others, last = [json.loads(frame.partition("\n")[0])["usage"] for frame in frames]
    assert set(others) == {None} and last["completion_tokens"] == 24


def test_a_completions_top_logprobs_hold_the_sampled_token(complete):
    scores = complete(temperature=2, seed=1, logprobs=1).choices[0].logprobs
    assert all(token in top for token, top in zip(scores.tokens, scores.top_logprobs, strict=True))
    assert {len(top) for top in scores.top_logprobs} >= {2}


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_may_be_token_ids(complete, mistral_tokenizer, stream):
    ids, written = mistral_tokenizer.encode("Pain in the"), texts(complete())[0]
    assert texts(complete(prompt=ids, stream=stream)) == [written]
    echo = "".join(mistral_tokenizer.convert_ids_to_tokens(ids)).replace("▁", " ")
    assert texts(complete(prompt=[ids, ids], echo=True, stream=stream)) == [echo + written] * 2
    with pytest.raises(openai.BadRequestError, match="token ids run from 0 to"):
        complete(prompt=[10**6], stream=stream)


@pytest.mark.parametrize(("limit", "bias"), [(0, {}), (1, NO_EOS), (1, {"2": 100})], ids=["none", "a-word", "eos"])
def test_an_echoed_prompt_has_its_logprobs_and_then_one_for_each_token_written(complete, limit, bias):
    reply = complete(echo=True, logprobs=1, max_tokens=limit, logit_bias=bias)
    text, scores, read = reply.choices[0].text, reply.choices[0].logprobs, reply.usage.prompt_tokens
    assert len(scores.tokens) == len(scores.token_logprobs) == len(scores.text_offset) == read + limit
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None) and max(scores.token_logprobs[1:]) < 0
    for token, start in zip(scores.tokens[1:read], scores.text_offset[1:], strict=False):
        assert text.startswith(token.lstrip() if start == 0 else token, start)
