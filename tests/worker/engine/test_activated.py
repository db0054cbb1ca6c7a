"""Activated LoRA applies from its invocation as in PEFT, and the tokens before that are shared with the bare base."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import engines, models
from tests.support.engines import job, run
from tests.support.models import BACKENDS, copy_as_activated, reference_logits, solo_logits, tokens
from workup.errors import JobError
from workup.stages import Stage, StageConfig
from workup_worker.engine.loading.prefix_sharing import prefix_sharing_warnings
from workup_worker.engine.prompt.embeddings import as_media
from workup_worker.engine.prompt.invocation import find_invocation
from workup_worker.engine.runners.paged.pages import PageAllocator
from workup_worker.engine.runners.paged.selfcheck import logit_error, same_bytes
from workup_worker.engine.sequence import Prompt
from workup_worker.engine.types import Chunk

WORDS = "chest pain"
SCORED = {"max_new_tokens": 6, "logprobs": 1, "logit_bias": {"2": -100}}


@pytest.fixture(scope="module")
def invocation(mistral_tokenizer):
    return mistral_tokenizer.encode(WORDS, add_special_tokens=False)


@pytest.fixture(scope="module")
def adapters(tiny_mistral, tmp_path_factory, invocation):
    """`hpi` and `pe` are activated, and `ddx` is ordinary."""
    folder = tmp_path_factory.mktemp("activated")
    both = {
        stage: copy_as_activated(tiny_mistral.with_name(stage), folder / stage, invocation) for stage in ("hpi", "pe")
    }
    return both | {"ddx": tiny_mistral.with_name("ddx")}


@pytest.fixture(scope="module")
def engine(tiny_mistral, adapters):
    cache = tiny_mistral.parent / "fast-cache"
    return engines.load(adapters, base_model_id=str(tiny_mistral), cache_dir=cache, runner="fast", slots=4)


@pytest.fixture(scope="module", params=BACKENDS)
def runner(request, tiny_mistral, adapters):
    return models.load(tiny_mistral, adapters, request.param)


def cut_at(runner, stage, prompt, adapter_from, *cuts):
    """The logits after every token, fed in chunks on a cold cache."""
    if runner.name == "fast":
        runner.pages.clear()
    assert runner.open(0, stage, prompt, adapter_from=adapter_from) == 0
    ends = [0, *cuts, len(prompt)]
    rows = [runner.forward([Chunk(0, a, prompt[a:b], b - a)]).cpu() for a, b in pairwise(ends)]
    runner.close(0)
    return torch.cat(rows)


def test_logits_match_peft_as_closely_as_for_plain_lora(runner, tiny_mistral, adapters, invocation):
    prompt = [*tokens(20), *invocation, *tokens(50, 1), *invocation, *tokens(20, 2)]
    start = find_invocation(Prompt("", prompt), invocation)
    found, expected = cut_at(runner, "hpi", prompt, start), reference_logits(tiny_mistral, adapters["hpi"], prompt)
    ordinary = cut_at(runner, "hpi", prompt, 0), reference_logits(tiny_mistral, tiny_mistral.with_name("hpi"), prompt)
    assert logit_error(found[start:], expected[start:]) < 1.5 * logit_error(*ordinary) < 0.04
    assert same_bytes(found[:start], solo_logits(runner, None, prompt)[:start])
    assert logit_error(cut_at(runner, "hpi", prompt, start + 1)[start], expected[start]) > 0.1


def test_the_plain_runner_matches_peft_wherever_the_prompt_is_cut(tiny_mistral, adapters, invocation):
    runner = engines.load(adapters, base_model_id=str(tiny_mistral), quantization="none").runner
    prompt = [*tokens(20), *invocation, *tokens(5, 1)]
    for stage, start in ("pe", 20), ("ddx", 0), ("hpi", 20), (None, 0):
        expected = reference_logits(tiny_mistral, adapters.get(stage), prompt, quantised=False)
        for cuts in (), (10, 21), (20, 24, 25):
            assert logit_error(cut_at(runner, stage, prompt, start, *cuts), expected) < 1e-4


def test_no_cut_changes_a_byte(runner):
    whole = cut_at(runner, "pe", prompt := tokens(70), 64)
    for cuts in (63, 64, 65), (1, 69), (64,):
        assert same_bytes(cut_at(runner, "pe", prompt, 64, *cuts), whole)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(["hpi", "pe", "ddx", "base"]), st.integers(0, 140)), min_size=2, max_size=6),
    st.sampled_from([4, 1000]),
)
def test_the_bytes_are_the_same_cached_batched_and_preempted(engine, invocation, wanted, pages):
    """The prompts share a start, and one has another's invocation in its middle."""
    text = [*tokens(66), *invocation, *tokens(80, 1)]
    jobs = [job(prompt_token_ids=[*text[:end], *invocation, 9], stage=stage, **SCORED) for stage, end in wanted]
    expected, kept = [], engine.runner.pages
    for each in jobs:
        kept.clear()
        expected.append(engine.generate(each))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine.runner, "pages", PageAllocator(min(pages, kept.count), kept._copy_page, True, None, 256))
        for _ in range(2):
            assert [updates[-1].result for updates in run(engine, *jobs)] == expected
    kept.clear()


def test_the_case_is_read_once_for_each_owner(engine, invocation):
    def cached(stage, owner):
        sequence = engine.prepare(job(prompt_token_ids=[*tokens(100, 7), *invocation, 9], stage=stage, **SCORED))
        sequence.owner = owner
        engine.add(sequence)
        while engine.busy:
            engine.step()
        return sequence.cached_tokens

    whole = 100 + len(invocation)
    assert [cached(stage, "ward") for stage in ("hpi", "pe", "base", "ddx", "hpi")] == [0, 100, 100, 0, whole]
    assert [cached(stage, "lab") for stage in ("hpi", "ddx", "pe")] == [0, 0, 100]
    engine.clear_caches()
    assert cached("pe", "ward") == 0


def test_a_prompt_without_the_invocation_fails_but_can_be_counted(engine):
    for options in {"max_new_tokens": 4}, {"max_new_tokens": 0, "echo": True, "logprobs": 0}:
        with pytest.raises(JobError, match="hpi adapter applies only from its invocation, ' chest pain'") as raised:
            engine.generate(job("A fever.", stage="hpi", **options))
        assert raised.value.code == "no_invocation" and "fever" not in raised.value.message
    assert engine.generate(job("A fever.", stage="hpi", max_new_tokens=0)).prompt_tokens > 3


def test_a_token_that_stands_in_for_an_embedding_is_no_invocation():
    prompt = Prompt("", [0, 5, 0, 5])
    assert find_invocation(prompt, [0, 5]) == 2
    assert find_invocation(replace(prompt, media=as_media([2], [torch.zeros(1, 4)])), [0, 5]) == 0


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ({"template": "{{ case }}\nHistory: {{ hpi }} {{ hpi.symptoms }}\nNow chest pain"}, None),
        ({"template": "{{ hpi or case }} and chest pain"}, None),
        ({"template": "{{ case }} and no more"}, "pe adapter applies only from its invocation"),
        ({"template": "For chest pain : {{ case }}"}, "invocation comes before the case"),
        ({"template": "{{ hpi }} {{ case }} and chest pain"}, "starts differently from that of hpi"),
        ({"template": "{{ case }} and chest pain", "system": "Examine."}, "starts differently from that of hpi"),
    ],
)
def test_a_stage_file_that_prevents_sharing_is_named(engine, second, said):
    stages = {"hpi": Stage(adapter="hpi", template="{{ case }}\nNow chest pain"), "pe": Stage(adapter="pe", **second)}
    found = prefix_sharing_warnings(StageConfig(chain=list(stages), stages=stages), engine.preparer)
    assert [said in each for each in found] == [True] * bool(said)
