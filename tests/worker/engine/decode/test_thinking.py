"""A model thinks within its budget, apart from its answer, and the grammar holds only what follows."""

import json
from datetime import date

import pytest

from tests.support.engines import engine_that_writes, job, random_engine, run
from tests.support.thinking import SAMPLERS, engine_that_prefers, thinking_tokenizer
from workup.errors import JobError
from workup.types import hash_text

URGENT = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"]}
THOUGHT = "Chest pain, an hour {so} urgent"


@pytest.fixture(scope="module")
def tokenizer(mistral_tokenizer):
    return thinking_tokenizer(mistral_tokenizer)


@pytest.fixture(params=SAMPLERS)
def sample(request):
    return SAMPLERS[request.param]


@pytest.mark.parametrize(
    ("form", "answer"),
    [({"schema": URGENT}, '{"urgent": true}'), ({"format": "choice", "choices": ["no", "yes"]}, "yes"), ({}, "Go.")],
)
def test_the_thought_is_apart_from_the_answer_and_streams(tokenizer, sample, form, answer):
    engine = engine_that_prefers(tokenizer, f"<think>\n{THOUGHT}\n</think>\n{answer}", sample=sample)
    (updates,) = run(engine, job(THOUGHT, reasoning_tokens=100, stop=["hour"], logprobs=0, **form))
    result = updates[-1].result
    assert (result.reasoning_content, result.text, result.reasoning_cut, result.cut) == (THOUGHT, answer, False, [])
    assert "".join(each.reasoning for each in updates) == THOUGHT and "".join(each.text for each in updates) == answer
    assert "".join(each.token for each in result.logprobs) == answer
    assert result.generated_tokens - result.reasoning_tokens - len(result.logprobs) in (0, 1)
    assert any(chunk.draft for step in engine.runner.steps for chunk in step)


@pytest.mark.parametrize("drafts", [False, True])
@pytest.mark.parametrize("budget", [0, 1, 2, 5, 6])
def test_the_budget_closes_a_thought_and_says_so(tokenizer, sample, drafts, budget):
    answer = f'<think>{"7" * budget}</think>{{"urgent": false}}'
    engine = engine_that_prefers(tokenizer, "<think>" + "7" * 50, answer, sample=sample, drafts=drafts)
    result = engine.generate(job("7777777777", URGENT, reasoning_tokens=budget))
    assert (result.reasoning_content, result.json) == ("7" * budget or None, {"urgent": False})
    assert result.reasoning_cut is (True if budget else None)


def test_a_model_cannot_end_inside_its_thought(tokenizer, sample):
    engine = engine_that_prefers(tokenizer, "<think>7", "<think>7</think>Go.", sample=sample)
    assert engine.generate(job(reasoning_tokens=9)).text == "Go."


def test_a_model_need_not_think_and_cannot_begin_later(tokenizer, sample):
    result = engine_that_prefers(tokenizer, "Go <think>7</think>", sample=sample).generate(job(reasoning_tokens=9))
    assert (result.text, result.reasoning_content) == ("Go <think>7</think>", None)


@pytest.mark.parametrize(
    ("variables", "thought", "text"),
    [({"opened": True}, "7", "Go."), ({"enable_thinking": False}, None, "7</think>Go.")],
)
def test_a_template_may_open_the_thought_or_close_it(tokenizer, variables, thought, text):
    asked = job(reasoning_tokens=9, chat_template_kwargs=json.dumps(variables))
    result = engine_that_prefers(tokenizer, "7</think>Go.").generate(asked)
    assert (result.reasoning_content, result.text) == (thought, text)


def test_a_job_that_was_stored_with_no_budget_replays_to_the_same_text(tokenizer):
    assert engine_that_prefers(tokenizer, "<think>7</think>Go.").generate(job()).text == "<think>7</think>Go."


def test_a_short_context_leaves_half_to_the_answer(tokenizer):
    engine = engine_that_prefers(tokenizer, "<think>" + "7" * 50, context_size=64)
    result = engine.generate(job(reasoning_tokens=500, max_new_tokens=None))
    assert (len(result.reasoning_content), result.finish_reason) == ((64 - result.prompt_tokens) // 2, "stop")


def test_a_model_without_the_marks_refuses_a_budget(mistral_tokenizer):
    with pytest.raises(JobError, match="reasoning_effort"):
        engine_that_writes(mistral_tokenizer, "Go.").generate(job(reasoning_tokens=9))


def test_thought_and_answer_are_the_same_alone_and_batched_with_drafts(tokenizer):
    opened = {"chat_template_kwargs": '{"opened": true}', "max_new_tokens": 40, "on_limit": "close"}
    jobs = [
        job("a b a b a", schema, reasoning_tokens=4 + 3 * seed, do_sample=seed > 3, temperature=1, seed=seed, **opened)
        for seed in range(8)
        for schema in (None, {"type": "array", "items": {"type": "integer"}, "maxItems": 2})
    ]

    def written(some, **options):
        return [updates[-1].sequence.tokens for updates in run(random_engine(tokenizer, **options), *some)]

    alone = written(jobs, drafts=False)
    assert written(jobs, slots=5, step_tokens=64, cheap_tokens=64) == alone
    assert written(jobs[:8], slots=5, step_tokens=64, cheap_tokens=64, sample=SAMPLERS["device"]) == alone[:8]


def test_a_template_that_prints_the_date_prints_the_jobs(tokenizer):
    sequence = engine_that_prefers(tokenizer).prepare(job("hi", today=date(2001, 2, 3)))
    assert sequence.input_sha256 == hash_text("03 February 2001 hi")
