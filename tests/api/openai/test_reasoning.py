"""Reasoning from the request to the receipt. The model is scripted, and its jobs run through a real executor."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import openai
import pytest

from tests.api.openai.clients import HI, client_of
from tests.support import stored
from tests.support.site import Site, wait_until
from tests.support.thinking import engine_that_prefers, thinking_tokenizer
from workup import Client
from workup.broker import live_text
from workup.jobs import queue
from workup.stages import Stage, StageConfig
from workup.types import JobRequest, WorkupRequest, hash_text
from workup_worker.engine.local_generator import LocalGenerator
from workup_worker.jobs.executor import Executor
from workup_worker.jobs.release_loader import ReleaseLoader

THOUGHT, ANSWER = "Zebra pain, so urgent", '{"urgent": true}'
STAGES = {"hpi": Stage(adapter="base", reasoning_effort="low"), "pe": Stage(adapter="base", template="{{ hpi }}")}


@pytest.fixture(scope="module")
def scripted_site(tmp_path_factory, tiny_mistral, mistral_tokenizer, live):
    manifest = live.workers()[0]
    manifest.engine.reasons = True
    engine = engine_that_prefers(thinking_tokenizer(mistral_tokenizer), f"<think>{THOUGHT}</think>{ANSWER}", ANSWER)
    engine.info.fingerprints = {name: {"runner": "scripted"} for name in ("base", *STAGES)}
    engine.preparer.drafts = False
    with Site(tmp_path_factory.mktemp("desk"), tiny_mistral) as site:
        stored.register_fake_worker(site, manifest)
        site.start_api()
        site.openai, site.ours = client_of(site), Client(site.url)
        generator, stage_config = LocalGenerator(engine, 3600), StageConfig(chain=list(STAGES), stages=STAGES)
        # A scripted engine has no weights to load a release into.
        with mock.patch("workup_worker.jobs.release_loader.host_releases", return_value=None):
            site.executor = Executor(
                site.db, site.broker, generator, ReleaseLoader(site.db, generator, stage_config, "test")
            )
        yield site


def next_job(scripted_site):
    return wait_until(lambda: scripted_site.query(queue.next_to_start))[0].id


def served(scripted_site, ask, jobs=1):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask)
        for _ in range(jobs):
            scripted_site.executor.execute(next_job(scripted_site))
        return reply.result()


def chat(scripted_site, **options):
    form = {"type": "json_object"}
    return scripted_site.openai.chat.completions.create(model="base", messages=HI, response_format=form, **options)


def test_a_chat_returns_its_reasoning_apart_and_the_receipt_covers_it(scripted_site):
    # Other tests leave the same reasoning on this site.
    for earlier in [*scripted_site.ours.workups(), *scripted_site.ours.jobs()]:
        scripted_site.ours.erase(earlier)
    reply = served(scripted_site, lambda: chat(scripted_site, reasoning_effort="low"))
    assert (reply.choices[0].message.reasoning_content, reply.choices[0].message.content) == (THOUGHT, ANSWER)
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens
    job = scripted_site.ours.job(reply.id)
    assert scripted_site.ours.evidence(job).jobs[0].receipt.reasoning_sha256 == hash_text(THOUGHT)
    again = served(scripted_site, lambda: scripted_site.ours.wait(scripted_site.ours.replay(job)))
    assert again.replay.identical and again.result.reasoning_content == THOUGHT

    stored.tamper_with(scripted_site.db, again.id, "result", {"reasoning_content": "Other"})
    assert scripted_site.ours.job(again.id).error.code == "text_altered"
    assert stored.locations_of(scripted_site, "Zebra")
    scripted_site.ours.erase(job)
    assert not stored.locations_of(scripted_site, "Zebra")


def test_a_stream_has_the_reasoning_first(scripted_site):
    chunks = served(scripted_site, lambda: list(chat(scripted_site, reasoning_effort="low", stream=True)))
    deltas = [chunk.choices[0].delta.model_dump(exclude_none=True) for chunk in chunks]
    pieces = [(kind, delta[kind]) for delta in deltas for kind in ("reasoning_content", "content") if kind in delta]
    assert "".join(text for _, text in pieces) == THOUGHT + ANSWER
    assert "".join(text for kind, text in pieces if kind == "content") == ANSWER


def test_a_response_has_its_reasoning_as_an_item_before_the_answer(scripted_site):
    def ask():
        options = {"reasoning": {"effort": "max", "summary": "auto"}, "text": {"format": {"type": "json_object"}}}
        with scripted_site.openai.responses.stream(model="base", input="hi", **options) as stream:
            return list(stream), stream.get_final_response()

    events, response = served(scripted_site, ask)
    assert [item.content[0].text for item in response.output] == [THOUGHT, ANSWER]
    assert "".join(event.delta for event in events if event.type == "response.reasoning_text.delta") == THOUGHT
    done = [(event.output_index, event.item.id) for event in events if event.type == "response.output_item.done"]
    assert done == [(index, item.id) for index, item in enumerate(response.output)]
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens


def test_events_tell_the_reasoning_as_it_comes_and_withdraw_it_with_the_text(scripted_site):
    job = scripted_site.ours.submit(JobRequest(stage="base", prompt="hi"))
    stored.claim(scripted_site.db, next_job(scripted_site))
    events = (event for event in scripted_site.ours.stream(job) if event.kind != "state")
    told = []
    for thought, text in ("So", ""), ("So then", ""), ("So then", "Go"):
        stored.write_live_text(scripted_site, job.id, live_text.join_reasoning(job.id, thought, text))
        told.append(next(events))
    stored.succeed(scripted_site.db, job.id, "Go")
    assert [(event.kind, event.reasoning, event.text) for event in [*told, *events]] == [
        *[("reasoning", "So", ""), ("reasoning", " then", ""), ("text", "", "Go")],
        *[("reset", "", ""), ("text", "", "Go"), ("end", "", "")],
    ]


def test_a_later_stage_gets_the_answer_alone(scripted_site):
    asked = WorkupRequest(case="cough", stages=list(STAGES))
    first, second = served(scripted_site, lambda: scripted_site.ours.wait(scripted_site.ours.submit(asked)), 2).jobs
    assert (first.result.reasoning_content, second.result.reasoning_content) == (THOUGHT, None)
    assert "reasoning_sha256" not in second.receipt.model_dump()
    assert [turn.text for turn in stored.generation(scripted_site, second.id).messages] == [ANSWER]


def test_a_model_that_cannot_think_is_refused_at_once(client):
    with pytest.raises(openai.BadRequestError, match="reasoning_effort"):
        client.chat.completions.create(model="base", messages=HI, reasoning_effort="high")
