"""A whole tiny model with adapters on the Triton back end. Without a GPU it runs in Triton's interpreter."""

import dataclasses
import functools

import pytest
import torch
from safetensors.torch import load_file

from tests.support.engines import engine_on, job, run
from tests.support.models import (
    copy_as_activated,
    describe,
    load,
    make_adapter,
    make_base,
    reference_logits,
    solo_logits,
    store_as_nf4,
    tokens,
)
from tests.worker.engine.backends.test_golden import assert_golden
from tests.worker.engine.backends.triton import guards
from workup_worker.engine.backends import BACKENDS
from workup_worker.engine.backends.interface import Batch, PlacedChunk
from workup_worker.engine.backends.triton import tiles
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.models.weights import Lora, Model
from workup_worker.engine.prompt.embeddings import as_media
from workup_worker.engine.releases.lora_reader import read_adapter
from workup_worker.engine.runners import selection
from workup_worker.engine.runners.paged.pages import PageAllocator
from workup_worker.engine.runners.paged.selfcheck import SelfCheckResult, logit_error, same_bytes
from workup_worker.engine.runners.paged.supported import supported_spec
from workup_worker.engine.types import Chunk

pytestmark = pytest.mark.cuda
# Biases, a tied head, a vocabulary and heads that fill no tile, and a window on the second layer.
AWKWARD = {
    **{"vocab_size": 515, "tie_word_embeddings": True, "num_attention_heads": 8, "num_key_value_heads": 1},
    **{"head_dim": 24, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
}
ADAPTERS = {"hpi": {"rank_pattern": {"q_proj": 3, "up_proj": 40}}, "pe": {"target_modules": ["k_proj", "down_proj"]}}
STAGES, PROMPT = (None, "hpi", "pe"), tokens(70)


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny_mistral):
    base = make_base(tmp_path_factory.mktemp("triton"), "qwen2", tokenizer_of=tiny_mistral, **AWKWARD)
    store_as_nf4(base)
    for seed, (stage, options) in enumerate(ADAPTERS.items()):
        make_adapter(base, base.parent / stage, seed, **options)
    return base


@pytest.fixture(scope="module")
def engine(base, mistral_tokenizer):
    adapters, where = {stage: base.parent / stage for stage in ADAPTERS}, f"triton on {guards.DEVICE.type}"
    runner = load(base.with_name("nf4"), adapters, where, base_model_alias=str(base), slots=3)
    return engine_on(runner, mistral_tokenizer, ADAPTERS)


def ones(spec, rank):
    full = functools.partial(torch.ones, dtype=torch.bfloat16)
    return {each.name: Lora(full(rank, each.inputs), full(each.outputs, rank)) for each in spec.linears}


def as_steps(runner, make):
    """A step for each size that the back end records, made from the same launches."""
    launch, batch = runner.backend.launch, runner.batch
    return {rows: make(functools.partial(launch, rows, batch.most_runs(rows))) for rows in runner.backend.steps}


@pytest.fixture(scope="module")
def eager(engine):
    """Each stage's logits for the prompt, alone, launched from Python with guards round every buffer."""
    with pytest.MonkeyPatch.context() as patch, guards.guarded():
        patch.setattr(engine.runner.backend, "steps", as_steps(engine.runner, lambda launch: launch))
        return {stage: solo_logits(engine.runner, stage, PROMPT) for stage in STAGES}


def test_logits_agree_with_float64_transformers_and_peft(base, eager):
    expected = {
        stage: reference_logits(base, stage and base.parent / stage, PROMPT, quantised=False) for stage in STAGES
    }
    for stage in STAGES:
        errors = {other: logit_error(eager[stage], expected[other]) for other in STAGES}
        assert errors.pop(stage) < 0.025 < min(errors.values())


def test_recorded_steps_replay_new_batches_chunks_and_drafts_to_the_eager_bytes(engine, eager, monkeypatch):
    runner = engine.runner
    runner.pages.clear()
    if guards.DEVICE.type == "cpu":
        runner.backend._buffer.copy_(torch.from_numpy(Batch(16, runner.batch.positions, 1).buffer))
        monkeypatch.setattr(runner.backend, "steps", as_steps(runner, guards.taped))
    at = [runner.open(index, stage, PROMPT[:1]) for index, stage in enumerate(STAGES)]
    # For each job: how many of its tokens it feeds, and how many wrong guesses after them.
    for step in (
        {2: (62, 0), 0: (3, 0), 1: (1, 2)},
        {1: (2, 0), 2: (1, 5), 0: (1, 0)},
        {2: (3, 0), 1: (1, 0)},
        {2: (1, 0)},
    ):
        fed = {
            index: PROMPT[at[index] : at[index] + right] + tokens(wrong, 1) for index, (right, wrong) in step.items()
        }
        chunks = [Chunk(index, at[index], own, len(own)) for index, own in fed.items()]
        assert all(runner.grow(chunk.sequence, chunk.start, chunk.end) for chunk in chunks)
        for index, rows in zip(
            step, runner.forward(chunks).cpu().split([each.logit_rows for each in chunks]), strict=True
        ):
            right = step[index][0]
            assert same_bytes(rows[:right], eager[STAGES[index]][at[index] : at[index] + right])
            at[index] += right
    for index in range(3):
        runner.close(index)


def test_given_embeddings_give_their_tokens_bytes_beside_another_job(base, engine, eager):
    runner, table = engine.runner, load_file(base / "model.safetensors")["model.embed_tokens.weight"]
    runner.pages.clear()
    prompt = [PROMPT[0], 0, 0]
    runner.open(0, "pe", prompt, as_media([1, 2], [table[PROMPT[1:3]].float()]))
    runner.open(1, None, PROMPT[:2])
    logits = runner.forward([Chunk(0, 0, prompt, 3), Chunk(1, 0, PROMPT[:2], 2)]).cpu()
    assert same_bytes(logits, torch.cat([eager["pe"][:3], eager[None][:2]]))
    for index in range(2):
        runner.close(index)


def test_an_activated_adapter_matches_peft_and_reuses_the_bases_cache(base, engine, eager, tmp_path):
    runner, prompt, start = engine.runner, PROMPT[:8], 5
    expected = reference_logits(
        base, copy_as_activated(base.parent / "hpi", tmp_path / "hpi", prompt[start:]), prompt, quantised=False
    )
    runner.pages.clear()
    found = []
    for cached in 0, start:
        assert runner.open(0, "hpi", prompt[: start + 1], adapter_from=start) == cached and runner.grow(0, cached, 8)
        found.append(runner.forward([Chunk(0, cached, prompt[cached:], 8 - cached)]).cpu())
        runner.close(0)
    assert same_bytes(found[0], torch.cat([eager[None][:start], found[1]]))
    assert logit_error(found[1], expected[start:]) < 0.025 < logit_error(eager["hpi"][start:8], expected[start:])


def test_a_preempted_job_has_the_bytes_that_it_has_alone(engine, monkeypatch):
    way = {"do_sample": True, "temperature": 1, "max_new_tokens": 4, "logprobs": 1}
    way["logit_bias"] = dict.fromkeys(map(str, engine.preparer.vocabulary.eos), -100)
    prompt = next(text for n in range(64) if len(engine.prepare(job(raw_prompt=(text := "x" * n + "y"))).tokens) == 63)
    first, second = (job(raw_prompt=prompt, stage=stage, seed=1, **way) for stage in ADAPTERS)
    expected = engine.generate(second)
    monkeypatch.setattr(engine.runner, "pages", PageAllocator(3, engine.runner.backend.copy_page, False, None, 1024))
    assert run(engine, first, second)[1][-1].result == expected
    assert engine.scheduler.preemptions


def test_clearing_caches_zeroes_the_cache_and_the_buffers_and_changes_no_logit(engine, eager, request):
    runner, backend = engine.runner, engine.runner.backend
    runner.clear_caches(set())
    backend._cache.zero_()
    solo_logits(runner, "pe", tokens(3, seed=1))
    assert runner.open(0, "hpi", PROMPT) == 0
    runner.forward([Chunk(0, 0, PROMPT[:-1], 0)])
    runner.clear_caches({0})
    # Other tests use the id 0 too, and it would stay marked as private.
    request.addfinalizer(lambda: runner.clear_caches(set()))
    assert backend._cache.transpose(0, 1).flatten(1).any(1).sum() == 2
    assert torch.equal(runner.forward([Chunk(0, len(PROMPT) - 1, PROMPT[-1:], 1)]).cpu(), eager["hpi"][-1:])
    runner.close(0)
    left = backend._cache, backend._tables.tokens, backend._residual, backend._inputs, backend.multiply._sums
    left += backend._squares, backend.adapters._shrunk
    assert not any(each.any() for each in left)


@pytest.mark.parametrize(("rank", "records_again"), [(64, False), (65, True)])
def test_adapters_that_come_and_go_in_mid_sequence_change_no_logit(base, engine, eager, rank, records_again):
    settings, stage_config = describe(base, {"hpi": base.parent / "hpi"}, quantization="none")
    runner, sources, recorded = engine.runner, resolve_sources(settings, stage_config), engine.runner.backend.steps
    again = read_adapter(
        supported_spec(sources)[0], Checkpoint(settings, sources, tied=True), "hpi", sources.adapters["hpi"]
    )
    wide = ones(runner.spec, rank)
    runner.pages.clear()
    runner.open(0, "pe", PROMPT)
    runner.forward([Chunk(0, 0, PROMPT[:2], 0)])
    runner.add_adapters({"wide": runner.backend.pack_adapter(wide), "again": runner.backend.pack_adapter(again)})
    runner.remove_adapters(["wide"])
    runner.open(1, "again", PROMPT)
    logits = runner.forward([Chunk(0, 2, PROMPT[2:3], 1), Chunk(1, 0, PROMPT[:2], 2)]).cpu()
    for sequence in (0, 1):
        runner.close(sequence)
    runner.remove_adapters(["again"])
    assert same_bytes(logits, torch.cat([eager["pe"][2:3], eager["hpi"][:2]]))
    assert (runner.backend.steps is not recorded) == records_again


def test_a_layer_takes_ten_launches(engine):
    launches = []
    with guards.intercepted(lambda launch, args: launches.append(launch)):
        engine.runner.backend.launch(4, 4)
    # The embedding and the last norm are the other two.
    assert len(launches) == 10 * engine.runner.spec.layers + 2


def test_the_runners_note_names_a_tile_that_the_card_may_not_use(base, engine, monkeypatch):
    settings, stage_config = describe(base, {}, backend="triton", device=guards.DEVICE.type)
    monkeypatch.setattr(selection, "require_trial", lambda *_: None)
    monkeypatch.setattr(selection, "load_fast_runner", lambda *_: (engine.runner, SelfCheckResult(0, True)))
    monkeypatch.setattr(engine.runner.backend.multiply, "_rejected", refused := set())
    assert selection.choose_runner(settings, sources := resolve_sources(settings, stage_config))[1] is None
    refused.add(((), tiles.TILES[None]))
    assert "tiles of 128 rows round differently" in selection.choose_runner(settings, sources)[1]


def test_no_kernel_is_given_a_tensor_that_was_left_on_the_host(base, monkeypatch):
    """The meta device stands in for a GPU: it computes nothing, but refuses to mix its tensors with the CPU's."""
    settings, stage_config = describe(base, {}, quantization="none")
    sources = dataclasses.replace(resolve_sources(settings, stage_config), device="meta")
    spec, devices = supported_spec(sources)[1], set()
    adapter = ones(spec, 2)
    monkeypatch.setattr(torch, "equal", lambda *_: True)
    with guards.intercepted(lambda _, args: devices.update(each.device.type for each in args if torch.is_tensor(each))):
        backend = BACKENDS["triton"].build(Model(spec, Checkpoint(settings, sources, tied=True), [{}, adapter]))
        backend.allocate(2, batch := Batch(1, 70, backend.run_tokens), torch.ones(70, 2, spec.head_size // 2))
        backend.place_adapters({2: backend.pack_adapter(adapter), 1: None})
        backend.copy_page(0, 1)
        backend.zero_pages([0])
        backend.zero_step(batch)
        batch.fill([PlacedChunk(Chunk(0, 0, PROMPT, 3), 1, [1, 0])])
        assert backend.run(batch).shape == (3, spec.vocabulary)
    assert devices == {"meta"}


@pytest.mark.skipif(guards.DEVICE.type != "cpu", reason="each kind of card has bytes of its own")
def test_the_arithmetic_is_that_of_its_version():
    assert_golden("triton")
