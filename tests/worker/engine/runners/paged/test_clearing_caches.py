"""After its caches are cleared, the engine holds nothing of a request, and running jobs give the same output."""

import gc
import weakref

import pytest
import torch

from tests.support.engines import job, run, scripted_engine
from tests.support.models import tokens
from workup.schemas import checker, grammar, patterns
from workup_worker.engine.backends.interface import PAGE_TOKENS
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.engine import Engine
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.types import Chunk

CASE = job("the patient with chest pain " * 30, max_new_tokens=36, logit_bias={"2": -100}, logprobs=1)


@pytest.fixture
def engine(runner, mistral_tokenizer):
    """An engine whose cache starts as zeros, because torch leaves a new cache uninitialised."""
    runner.clear_caches(set())
    runner.backend._cache[...] = 0
    parts = scripted_engine(mistral_tokenizer, None).preparer
    vocabulary = Vocabulary(mistral_tokenizer, runner.spec.vocabulary, [2])
    defaults = {"top_k": 50, "repetition_penalty": 1.0}
    return Engine(Preparer(parts.info, parts.renderer, vocabulary, defaults, True, runner.cache_tokens), runner)


def holds_anything(runner):
    return bool(runner.backend._cache.any() or runner.batch.tables.tokens.any())


def reused(runner, prompt):
    held = runner.open(-1, None, prompt)
    runner.close(-1)
    return held


def test_a_cleared_prompt_is_not_reused_and_its_pages_are_zero(engine, runner):
    before, prompt = engine.generate(CASE), engine.prepare(CASE).tokens
    assert reused(runner, prompt) > PAGE_TOKENS and holds_anything(runner)
    engine.clear_caches()
    assert reused(runner, prompt) == 0 and not holds_anything(runner)
    assert engine.generate(CASE) == before
    assert reused(runner, prompt) > PAGE_TOKENS


@pytest.mark.parametrize(("steps", "preempted"), [(0, False), (1, False), (3, False), (3, True)])
def test_a_job_keeps_its_output_when_caches_are_cleared_and_leaves_nothing(engine, runner, steps, preempted):
    expected = engine.generate(CASE)
    engine.add(sequence := engine.prepare(CASE))
    updates = [update for _ in range(steps) for update in engine.step()]
    assert engine.busy
    engine.clear_caches()
    if preempted:
        engine.scheduler._preempt()
    while engine.busy:
        assert reused(runner, sequence.tokens) == 0
        updates += engine.step()
    assert updates[-1].result == expected
    assert reused(runner, sequence.tokens) == 0 and not holds_anything(runner)


def test_only_pages_that_were_written_are_zeroed(engine, runner):
    runner.open(0, None, tokens(3 * PAGE_TOKENS))
    runner.forward([Chunk(0, 0, tokens(PAGE_TOKENS + 1), 0)])
    runner.close(0)
    runner.backend._cache[...] = 1
    runner.clear_caches(set())
    cache = torch.as_tensor(runner.backend._cache)
    assert (cache == 0).sum() * cache.element_size() == 2 * runner.backend.page_bytes


@pytest.mark.parametrize("loaded", ["cpu"], indirect=True)
def test_the_cpu_back_end_keeps_no_activations(engine, runner):
    engine.generate(CASE)
    activations = runner.backend._program.activations
    assert any(rows.any() for rows in activations)
    engine.clear_caches()
    assert not any(rows.any() for rows in activations)


def test_no_schema_choice_or_sequence_outlasts_clearing_the_caches(plain_engine):
    schema = {"type": "object", "properties": {"Jane": {"type": "string", "pattern": "^Doe$"}}, "required": ["Jane"]}
    jobs = job(schema=schema | {"additionalProperties": False}), job(format="choice", choices=["Jane", "John"])
    last = [updates[-1] for updates in run(plain_engine, *jobs)]
    assert all(update.result for update in last)
    sequences = [weakref.ref(update.sequence) for update in last]
    caches = grammar._for_schema, grammar._for_choices, checker._validator, patterns._compiled
    assert all(each.cache_info().currsize for each in caches)
    del last
    plain_engine.clear_caches()
    gc.collect()
    assert not any(each.cache_info().currsize for each in caches) and not any(each() for each in sequences)
    assert (plain_engine.runner._tokens, plain_engine.runner._cache) == ([], None)
