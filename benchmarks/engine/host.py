"""What the host adds to a step when a GPU does the arithmetic: the scheduler, the batch, the grammar and the text.

The model first writes 32 sampled JSON jobs. A stand-in back end then plays those tokens back, 5 ms after each step's
launch. It asks the host for all that the Triton back end asks for, every grammar mask included.
"""

import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from workup.types import Generation
from workup_worker.engine import Engine, Sequence, load_engine
from workup_worker.engine.backends.interface import MAX_STEP_TOKENS, Batch
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.decode.sampling_batch import SamplingBatch
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.runners.paged.pages import PageAllocator
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.types import Chunk

from .workload import STAGES, Workload

JOBS = 32
# The same value as in the Triton back end.
_CHEAP_TOKENS = 32
_DEVICE_SECONDS = 0.005


class PlaybackBackend:
    step_tokens, cheap_tokens, run_tokens = MAX_STEP_TOKENS, _CHEAP_TOKENS, 16

    def __init__(self, is_asynchronous: bool) -> None:
        self.is_asynchronous = is_asynchronous
        # By sequence: the prompt and what the model wrote.
        self.tokens: dict[int, list[int]] = {}
        self.writing = 0
        self._done_at = 0.0

    def run(self, batch: Batch) -> torch.Tensor:
        self._done_at = time.perf_counter() + _DEVICE_SECONDS
        return torch.empty(0)

    def sample(self, logits: torch.Tensor, chunks: list[Chunk]) -> list[Iterable[SampledToken]]:
        self.writing = sum(bool(chunk.logit_rows) for chunk in chunks)
        if not self.writing:
            return [() for _ in chunks]
        rows = [(self.tokens[c.sequence], at) for c in chunks for at in range(c.end - c.logit_rows + 1, c.end + 1)]
        picked, draws = [tokens[min(at, len(tokens) - 1)] for tokens, at in rows], SamplingBatch(chunks)
        # This spins, as CUDA does by default when it waits for a copy.
        while time.perf_counter() < self._done_at:
            pass
        return draws.picks(picked, np.empty(0))


def _add_jobs(engine: Engine, jobs: list[Generation]) -> list[Sequence]:
    sequences = [engine.prepare(job) for job in jobs]
    for sequence in sequences:
        engine.add(sequence)
    return sequences


def play_back(real: Engine, jobs: list[Generation], written: list[list[int]], overlaps: bool) -> dict[str, Any]:
    """Times the steps in which 32 jobs write. Each job runs four times, so that an ended one's slot is filled."""
    assert isinstance(real.runner, FastRunner)
    backend: Any = PlaybackBackend(overlaps)
    pages, batch = (
        PageAllocator(4096, lambda source, target: None, True, None, MAX_STEP_TOKENS),
        Batch(JOBS, 4096, backend.run_tokens),
    )
    runner = FastRunner(backend, real.runner.spec, batch, pages, {stage: stage for stage in STAGES}, JOBS, {})
    renderer, vocabulary = real.preparer.renderer, real.preparer.vocabulary
    defaults = {"top_k": 50, "repetition_penalty": 1}
    engine = Engine(Preparer(real.info, renderer, vocabulary, defaults, True, runner.cache_tokens), runner)
    sequences, times = _add_jobs(engine, jobs * 4), []
    backend.tokens = {sequence.id: tokens for sequence, tokens in zip(sequences, written * 4, strict=True)}
    while engine.busy:
        began = time.perf_counter()
        engine.step()
        if backend.writing == JOBS:
            times.append(1000 * (time.perf_counter() - began))
    if [sequence.tokens for sequence in sequences] != written * 4:
        raise SystemExit("The jobs that were played back have other tokens.")
    figures = statistics.mean(times), statistics.median(times), statistics.quantiles(times, n=20)[-1]
    rounded = (round(figure, 2) for figure in figures)
    return {"steps": len(times), **dict(zip(("mean_ms", "median_ms", "p95_ms"), rounded, strict=True))}


def sampled_jobs(workload: Workload) -> list[Generation]:
    jobs = (case.generation(STAGES[index % 4], workload.stage_config) for index, case in enumerate(workload.cases * 2))
    sampled = {"do_sample": True, "temperature": 0.8, "top_p": 0.95}
    return [job.model_copy(update=sampled | {"seed": seed}) for seed, job in enumerate(jobs) if job.json_schema][:JOBS]


def step(workload: Workload) -> dict[str, Any]:
    engine, jobs = (
        load_engine(workload.settings(runner="fast", slots=JOBS), workload.stage_config),
        sampled_jobs(workload),
    )
    sequences = _add_jobs(engine, jobs)
    while engine.busy:
        engine.step()
    written = [sequence.tokens for sequence in sequences]
    return {name: play_back(engine, jobs, written, name == "overlapped") for name in ("in series", "overlapped")}
