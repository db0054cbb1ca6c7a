"""Whole jobs through the engine: one output each, however they are run."""

import json
import random

import pytest

from tests.support.models import STAGES, describe, on_gpu, sibling_adapters
from workup.errors import JobError, SetupError
from workup.types import Generation, Message
from workup_worker.engine import load_engine

SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"pain": {"enum": ["left", "right"]}, "history": {"type": "string", "maxLength": 12}},
        "required": ["pain", "history"],
        "additionalProperties": False,
    }
)
WORDS = "the patient with chest pain and fever for days take twice daily no cough".split()  # noqa: SIM905


def job(index: int) -> Generation:
    chance = random.Random(index)
    text = "history of the patient " * chance.choice((0, 12)) + " ".join(chance.choices(WORDS, k=chance.randint(1, 90)))
    form = {"format": "json", "json_schema": SCHEMA, "max_new_tokens": 200}
    return Generation(
        stage=("base", *STAGES)[index % 5],
        messages=[Message(role="user", content=text)],
        **(form if index % 2 else {"max_new_tokens": chance.randint(1, 30)}),
        **({"do_sample": True, "temperature": 0.8, "top_p": 0.95, "seed": index} if index % 3 == 0 else {}),
    )


def start(base, **changes):
    engine = load_engine(*describe(base, sibling_adapters(base), runner="fast", **changes))
    assert (engine.info.runner, engine.info.runner_note) == ("fast", None)
    return engine


def run(engine, jobs: list[Generation], order: int = 0) -> list[str]:
    sequences, texts = [engine.prepare(each) for each in jobs], {}
    for sequence in random.Random(order).sample(sequences, len(sequences)):
        engine.add(sequence)
    while engine.busy:
        for update in engine.step():
            assert update.error is None
            if update.result:
                texts[update.sequence] = update.result.text
    return [texts[sequence] for sequence in sequences]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu)])
def test_90_jobs_have_one_output_each_at_any_slots_order_cache_and_drafts(tiny_mistral, device):
    jobs = [job(index) for index in range(90)]
    slow = start(tiny_mistral, device=device, slots=1, drafts=False, prefix_reuse=False)
    expected = run(slow, jobs)
    assert len(set(expected)) > 65
    for slots, drafts in ((1, True), (4, False), (16, True)):
        engine = start(tiny_mistral, device=device, slots=slots, drafts=drafts, kv_cache_mb=32)
        assert engine.info.fingerprints == slow.info.fingerprints
        assert run(engine, jobs, order=slots) == expected
        assert engine.steps < slow.steps
    assert run(engine, jobs, order=99) == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu)])
def test_preempted_jobs_keep_their_bytes_and_one_that_never_fits_is_refused(tiny_mistral, device):
    small = start(tiny_mistral, device=device, kv_cache_mb=1)
    endless = {"format": "text", "json_schema": None, "max_new_tokens": 150, "logit_bias": {"2": -100}}
    jobs = [job(index).model_copy(update=endless if index % 4 != 1 else {}) for index in range(24)]
    assert run(small, jobs) == run(start(tiny_mistral, device=device), jobs)
    assert small.scheduler.preemptions > 3
    with pytest.raises(JobError, match="WORKUP_KV_CACHE_MB") as refusal:
        small.prepare(job(0).model_copy(update={"max_new_tokens": small.runner.cache_tokens}))
    assert refusal.value.code == "cache_exceeded"


def test_sixteen_chats_with_no_limit_all_write_at_once_in_the_default_cache(tiny_mistral):
    engine = start(tiny_mistral)
    endless = {"max_new_tokens": None, "format": "text", "json_schema": None, "logit_bias": {"2": -100}}
    sequences = [engine.prepare(job(index).model_copy(update=endless)) for index in range(16)]
    assert sum(each.capacity for each in sequences) > engine.runner.pages.count * 64
    for sequence in sequences:
        engine.add(sequence)
    for _ in range(30):
        before = [each.generated_tokens for each in sequences]
        engine.step()
    assert all(each.generated_tokens > count > 0 for each, count in zip(sequences, before, strict=True))


def test_a_budget_beyond_the_free_memory_is_refused_at_start(tiny_mistral):
    with pytest.raises(SetupError, match=r"WORKUP_KV_CACHE_MB is 100000000, but only \d+ MB"):
        start(tiny_mistral, kv_cache_mb=100_000_000)
