"""A token's logits depend on its own sequence alone. Bytes are compared, with bfloat16 arithmetic."""

import dataclasses
import os
import platform
import shutil
import subprocess
import sys

import bitsandbytes
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig

from tests.support import ROOT
from tests.support.models import (
    BACKENDS,
    STAGES,
    describe,
    load,
    make_adapter,
    make_base,
    sibling_adapters,
    solo_logits,
    tokens,
)
from workup_worker.engine import models
from workup_worker.engine.backends.cpu.thread_pool import KernelThreadPool
from workup_worker.engine.backends.interface import MAX_STEP_TOKENS, Batch, PlacedChunk
from workup_worker.engine.backends.torch import backend as torch_backend
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.models.weights import Model
from workup_worker.engine.runners.paged.pages import PageAllocator
from workup_worker.engine.runners.paged.selfcheck import same_bytes
from workup_worker.engine.types import Chunk


def feed_in_any_order(runner, jobs, random):
    """Chunks of any size share steps at random, with wrong drafts in between. Returns each job's rows by position."""
    runner.pages.clear()
    rows, at = [{} for _ in jobs], {}
    waiting = list(range(len(jobs)))
    while waiting or at:
        if waiting:
            job = waiting.pop(random.randrange(len(waiting)))
            at[job] = runner.open(job, *jobs[job])
        chunks, right = [], []
        for job in random.sample(list(at), random.randint(1, len(at))):
            part = jobs[job][1][at[job] : at[job] + random.choice((1, 1, 2, 5, 7, 31, 64, MAX_STEP_TOKENS // 8 - 8))]
            ends = at[job] + len(part) == len(jobs[job][1])
            fed = part + tokens(random.randint(0, 8) * ends, job)
            chunks.append(Chunk(job, at[job], fed, random.choice((0, 1, len(fed)))))
            assert runner.grow(job, at[job], chunks[-1].end)
            right.append(len(part))
        logits = iter(runner.forward(chunks).cpu())
        for chunk, count in zip(chunks, right, strict=True):
            job, end = chunk.sequence, chunk.start + len(chunk.tokens)
            rows[job] |= {position: next(logits) for position in range(end - chunk.logit_rows, end)}
            at[job] += count
            if at[job] == len(jobs[job][1]):
                runner.close(job)
                del at[job]
    return rows


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from((None, *STAGES)), st.integers(1, 200)), min_size=2, max_size=8), st.randoms())
def test_no_batching_chunking_or_reuse_changes_a_byte(runner, wanted, random):
    # Half of them start alike, so that prefixes are reused.
    jobs = [(stage, tokens(length, length % 2 * index)) for index, (stage, length) in enumerate(wanted)]
    expected = [solo_logits(runner, *job) for job in jobs]
    for solo, rows in zip(expected, feed_in_any_order(runner, jobs, random), strict=True):
        assert all(same_bytes(row, solo[position]) for position, row in rows.items() if position < len(solo))


def test_the_base_and_ranks_4_and_16_in_one_step_each_equal_their_solo_run(runner):
    stages, prompt = (None, "pe", "ddx"), tokens(250)
    expected = [solo_logits(runner, stage, prompt) for stage in stages]
    runner.pages.clear()
    for job, stage in enumerate(stages):
        runner.open(job, stage, prompt)
    together = runner.forward([Chunk(job, 0, prompt, len(prompt)) for job in (2, 0, 1)]).cpu()
    for job in range(3):
        runner.close(job)
    assert same_bytes(together, torch.cat([expected[job] for job in (2, 0, 1)]))
    assert not torch.equal(expected[0], expected[1]) and not torch.equal(expected[1], expected[2])


def test_a_rejected_draft_leaves_no_trace(runner):
    prompt = tokens(70)
    expected = solo_logits(runner, "hpi", prompt)
    runner.pages.clear()
    runner.open(0, "hpi", prompt[:58])
    runner.grow(0, 0, 80)
    runner.forward([Chunk(0, 0, prompt[:58], 1)])
    for position in range(58, 70):
        found = runner.forward([Chunk(0, position, [prompt[position], *tokens(6, position)], 7)])
        assert same_bytes(found[0].cpu(), expected[position])
    runner.close(0)


def test_a_prefix_is_reused_only_under_the_same_adapter(runner):
    prompt = tokens(100)
    expected = solo_logits(runner, "pe", prompt)[-1:]
    solo_logits(runner, "hpi", prompt)
    for held in (0, 99):
        assert runner.open(0, "pe", prompt) == held
        assert same_bytes(runner.forward([Chunk(0, held, prompt[held:], 1)]).cpu(), expected)
        runner.close(0)


def test_an_adapter_replaced_under_its_name_equals_a_cold_run(tmp_path):
    base, prompt = make_base(tmp_path), tokens(30)
    adapters = {"hpi": make_adapter(base, tmp_path / "adapter", seed=1)}
    before = solo_logits(load(base, adapters), "hpi", prompt)
    shutil.rmtree(adapters["hpi"])
    make_adapter(base, adapters["hpi"], seed=2)
    after = solo_logits(load(base, adapters), "hpi", prompt)
    assert same_bytes(after, solo_logits(load(base, adapters, cache_dir=tmp_path / "cold"), "hpi", prompt))
    assert not torch.equal(after, before)


def test_the_number_of_threads_changes_no_byte(tiny_mistral, monkeypatch):
    found = []
    for threads in (1, 2, 5):
        monkeypatch.setattr("workup_worker.engine.backends.cpu.backend.count_threads", lambda count=threads: count)
        runner = load(tiny_mistral, sibling_adapters(tiny_mistral))
        assert (
            isinstance(runner.backend.thread_pool, KernelThreadPool) and runner.backend.thread_pool.threads == threads
        )
        found.append(solo_logits(runner, "ddx", tokens(300)))
    assert same_bytes(found[0], found[1]) and same_bytes(found[0], found[2])


def test_the_torch_back_end_never_shows_a_library_the_number_of_rows(tiny_mistral, monkeypatch):
    """On CUDA, bitsandbytes and cuBLAS pick a kernel by that number."""
    runner, seen = load(tiny_mistral, sibling_adapters(tiny_mistral), "torch"), set()
    for library, name in ((bitsandbytes, "matmul_4bit"), (torch.nn.functional, "linear")):
        real = getattr(library, name)

        def watched(rows, *rest, real=real, name=name, **options):
            seen.add((name, len(rows)))
            return real(rows, *rest, **options)

        monkeypatch.setattr(library, name, watched)
    for length in (1, 4, 5, 64, 65, 200):
        solo_logits(runner, "hpi", tokens(length))
    assert seen == {("matmul_4bit", torch_backend.TILE), ("linear", torch_backend.TILE)}


def test_what_an_earlier_job_left_in_a_page_is_never_read(runner):
    expected = solo_logits(runner, "hpi", tokens(67))
    cache = runner.backend._cache
    cache[...] = torch.nan if isinstance(cache, torch.Tensor) else 0xFF
    assert same_bytes(solo_logits(runner, "hpi", tokens(67)), expected)


OTHER_CPUS = """
import sys
from pathlib import Path
from tests.worker.engine.backends.test_golden import assert_golden
from tests.support.models import *
from workup_worker.engine.runners.paged.selfcheck import logit_error

base = Path(sys.argv[1])
runner = load(base, sibling_adapters(base))
error = logit_error(solo_logits(runner, "ddx", tokens(150)), reference_logits(base, base.parent / "ddx", tokens(150)))
assert_golden("cpu")
print(runner.fingerprint_fields["cpu_kernels"], error < 0.025)
"""


@pytest.mark.skipif(platform.machine() != "x86_64" or not torch.cpu._is_avx2_supported(), reason="needs AVX2")
@pytest.mark.slow
def test_a_cpu_with_only_avx2_passes_the_self_check_and_agrees(tiny_mistral, tmp_path):
    cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", OTHER_CPUS, str(tiny_mistral)]
    done = subprocess.run(command, env=os.environ | cpu, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["avx2", "True"], done.stderr


def test_the_torch_back_end_leaves_no_operand_behind_on_the_cpu(tiny_mistral):
    """The meta device stands in for a GPU: it computes nothing, but refuses to mix its tensors with the CPU's."""
    settings, stage_config = describe(tiny_mistral, {}, quantization="none")
    sources = dataclasses.replace(resolve_sources(settings, stage_config), device="meta")
    spec = models.describe(AutoConfig.from_pretrained(tiny_mistral))
    backend = torch_backend.TorchBackend(Model(spec, Checkpoint(settings, sources, tied=False), [{}]))
    backend.allocate(2, batch := Batch(1, 70, backend.run_tokens), torch.ones(70, 2, spec.head_size // 2))
    backend.copy_page(0, 1)
    batch.fill([PlacedChunk(Chunk(0, 0, tokens(70), 3), 0, [1, 0])])
    logits = backend.run(batch)
    assert (logits.device.type, logits.shape) == ("meta", (3, spec.vocabulary))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_window_frees_its_pages_and_changes_no_byte(tmp_path, backend):
    base, prompt = make_base(tmp_path, sliding_window=70), tokens(700)
    runner = load(base, {}, backend, prefix_reuse=False)
    expected = solo_logits(runner, None, prompt)
    runner.pages = PageAllocator(4, runner.backend.copy_page, False, runner.spec.window, step_tokens=100)
    runner.open(0, None, prompt)
    for start in range(0, 700, 100):
        assert runner.grow(0, start, start + 100)
        found = runner.forward([Chunk(0, start, prompt[start : start + 100], 100)])
        assert same_bytes(found.cpu(), expected[start : start + 100])
