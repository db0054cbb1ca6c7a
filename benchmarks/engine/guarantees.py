"""Measures the engine's guarantees: identical outputs, accuracy, scaling with length, memory use and start-up time."""

import functools
import math
import random
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoConfig

from workup.types import BASE, Generation, Message
from workup_worker.engine.backends import BACKENDS
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference import ReferenceModel
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.runners.paged.budget import MB
from workup_worker.engine.runners.paged.load import load_fast_runner
from workup_worker.engine.runners.paged.selfcheck import logit_error, probe_tokens
from workup_worker.engine.runners.plain import PlainRunner, load_plain_model
from workup_worker.engine.types import Chunk, ModelSources, Runner

from .servers import workup_server
from .workload import STAGES, Workload

_TRIAGE = (
    '{"type": "object", "properties": {"urgent": {"type": "boolean"}, "reason": {"type": "string", "maxLength": 24}}, '
    '"required": ["urgent", "reason"], "additionalProperties": false}'
)
CACHE_MB = 256


def _short_job(workload: Workload, index: int, most_words: int, most_tokens: int) -> Generation:
    chance = random.Random(index)
    words = chance.choice(workload.cases).shown["hpi"].replace('"', "").split()[1 : chance.randint(2, most_words)]
    turns = [Message(role="system", content="Triage."), Message(role="user", content=" ".join(words))]
    return Generation(stage=(BASE, *STAGES)[index % 5], messages=turns, max_new_tokens=chance.randint(1, most_tokens))


def _mixed_job(workload: Workload, index: int) -> Generation:
    job = workload.jobs[index // 51] if index % 51 == 0 else _short_job(workload, index, 16, 16)
    if job.format == "text" and index % 4 == 1:
        job = job.model_copy(update={"format": "json", "json_schema": _TRIAGE, "max_new_tokens": 200})
    sampled = {"do_sample": True, "temperature": 0.8, "top_p": 0.95, "seed": index}
    return job.model_copy(update=sampled if index % 3 == 1 else {})


def same_bytes(workload: Workload) -> dict[str, Any]:
    """Each server is a restart, and each pass has its own order of arrival."""
    jobs = [_mixed_job(workload, index) for index in range(200)]
    hashes: list[set[tuple[str, str]]] = [set() for _ in jobs]
    passes = 0
    for slots, drafts, rounds in ((1, True, 1), (4, False, 1), (16, True, 2)):
        with workup_server(workload, slots, drafts=drafts, prefix_reuse=slots > 1, kv_cache_mb=4096) as server:
            for _ in range(rounds):
                order = random.Random(passes).sample(range(len(jobs)), len(jobs))
                done = server.run([jobs[index] for index in order])
                for index, job in zip(order, done, strict=True):
                    hashes[index].add((job["receipt"]["engine_sha256"], job["receipt"]["output_sha256"]))
                passes += 1
    return {
        "jobs": len(jobs),
        "passes": passes,
        "jobs_with_one_hash": sum(len(each) == 1 for each in hashes),
        "different_outputs": len({output for each in hashes for _, output in each}),
        "tokens_a_pass": sum(job["result"]["generated_tokens"] for job in done),
    }


def _logits(runner: Runner, stage: str, tokens: list[int]) -> torch.Tensor:
    runner.open(0, stage, tokens)
    size = runner.step_tokens or len(tokens)
    parts = ((at, tokens[at : at + size]) for at in range(0, len(tokens), size))
    logits = torch.cat([runner.forward([Chunk(0, at, part, len(part))]).cpu() for at, part in parts])
    runner.close(0)
    return logits


def accuracy(workload: Workload) -> dict[str, Any]:
    """Each stage's prompt and answer, against float32 transformers and PEFT on the same dequantised weights."""
    settings = workload.settings(prefix_reuse=False)
    sources = resolve_sources(settings, workload.stage_config)
    config = AutoConfig.from_pretrained(sources.base.folder)
    reference = ReferenceModel(config, Checkpoint(settings, sources, config.tie_word_embeddings), sources.adapters)
    texts = {
        job.stage: workload.tokens(job) + workload.tokenizer.encode(case.targets[job.stage])
        for job, case in zip(workload.jobs[:4], workload.cases, strict=False)
    }
    expected = torch.cat([reference.logits(tokens, [stage], len(tokens))[0] for stage, tokens in texts.items()])
    found: dict[str, Any] = {"tokens": len(expected)}
    fast, _ = load_fast_runner(settings, sources, BACKENDS["cpu"])
    for runner in (fast, PlainRunner(load_plain_model(settings, sources))):
        logits = torch.cat([_logits(runner, stage, tokens) for stage, tokens in texts.items()])
        found[runner.name] = {
            "error": round(logit_error(logits, expected), 5),
            "largest_difference": round(float((logits - expected).abs().max()), 3),
            "other_best_token": int((logits.argmax(-1) != expected.argmax(-1)).sum()),
        }
    return found


def growth(workload: Workload) -> dict[str, Any]:
    """A prompt goes in as the scheduler would feed it. The step that follows is timed at each length."""
    settings = workload.settings(prefix_reuse=False)
    runner, _ = load_fast_runner(settings, resolve_sources(settings, workload.stage_config), BACKENDS["cpu"])
    size, found = runner.step_tokens or 1, {}
    for length in (256, 1000, 4000):
        tokens, steps = probe_tokens(runner.spec.vocabulary, length), []
        runner.open(0, "hpi", tokens)
        runner.grow(0, 0, length + 20)
        began = time.perf_counter()
        for start in range(0, length, size):
            runner.forward([Chunk(0, start, tokens[start : start + size], int(start + size >= length))]).cpu()
        prefill = length / (time.perf_counter() - began)
        for position in range(length, length + 20):
            began = time.perf_counter()
            runner.forward([Chunk(0, position, tokens[:1], 1)]).cpu()
            steps.append(time.perf_counter() - began)
        runner.close(0)
        found[str(length)] = {
            "prefill_tokens_a_second": round(prefill, 1),
            "step_ms": round(1000 * statistics.median(steps), 1),
            "cache_read_mb": round(length * runner.backend.page_bytes / 64 / MB),
        }
    return found


def _weight_bytes(sources: ModelSources) -> int:
    """The base's projections at 4.5 bits a weight, and all else at 16."""
    size = 0.0
    for source in (sources.base, *sources.adapters.values()):
        for file in map(functools.partial(safe_open, framework="pt"), source.folder.glob("*.safetensors")):
            for name in file.keys():  # noqa: SIM118
                size += math.prod(file.get_slice(name).get_shape()) * (4.5 / 8 if name.endswith("proj.weight") else 2)
    return int(size)


def memory(workload: Workload) -> dict[str, Any]:
    """Measures the worker's memory over 1,000 short jobs, which fill its cache many times. Its disk caches are warm."""
    settings = workload.settings()
    weights = _weight_bytes(resolve_sources(settings, workload.stage_config))
    with workup_server(workload, 16, kv_cache_mb=CACHE_MB) as server:
        worker, resident = server.worker, []
        for first in range(0, 1000, 100):
            server.run([_short_job(workload, index, 4, 3) for index in range(first, first + 100)])
            resident.append(worker.memory_info().rss // MB)
        status = dict(line.split(":", 1) for line in Path(f"/proc/{worker.pid}/status").read_text().splitlines())
        return {
            "weights_mb": weights // MB,
            "cache_mb": CACHE_MB,
            "peak_rss_mb": int(status["VmHWM"].split()[0]) // 1024,
            "rss_mb_each_100_jobs": resident,
        }


def start(workload: Workload) -> dict[str, Any]:
    """From `workup serve` to a 200 from /ready, with the quantised weights and the kernels on disk."""
    seconds = []
    for _ in range(3):
        with workup_server(workload, 1) as server:
            seconds.append(round(server.seconds_to_ready, 1))
    return {"seconds": seconds}
