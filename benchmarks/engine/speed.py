"""Times three systems on the same jobs: Workup over REST, llama-server, and `model.generate` with PEFT."""

import functools
import json
import shlex
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from workup.types import Generation
from workup_worker.engine import Engine, load_engine
from workup_worker.engine.loading.adapters import select_adapter
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.runners.paged.build import free_unused_memory
from workup_worker.engine.runners.plain import load_plain_model

from .servers import Server, llama_server, workup_server
from .workload import STAGES, Workload, as_text, timing

_NGRAM_DRAFTS = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 3"
# The adapters' type and the server's options: the fastest of those tried.
LLAMA_SETTINGS = {
    "one": ("f32", f"-np 1 -c 1024 -fa off {_NGRAM_DRAFTS}"),
    "sixteen": ("f16", "-np 4 -c 4096 -fa off"),
    "visits": ("f32", f"-np 1 -c 4096 -fa on {_NGRAM_DRAFTS}"),
}
# The tokens of a short job's prompt, and of its output.
_SHORT = 16
# Runs jobs, and gives the number of tokens that each wrote.
System = Callable[[list[Generation]], list[int]]


def _time(workload: Workload, system: System, groups: list[list[Generation]]) -> dict[str, Any]:
    """A group's jobs are sent at once, and the next group when they have ended."""
    began = time.perf_counter()
    tokens = [count for group in groups for count in system(group)]
    seconds = time.perf_counter() - began
    return timing(seconds, [len(workload.tokens(job)) for group in groups for job in group], tokens)


def _singly(jobs: list[Generation]) -> list[list[Generation]]:
    return [[job] for job in jobs]


def workup(workload: Workload) -> dict[str, Any]:
    found = {}
    for name, slots, groups in (("one", 1, _singly(workload.jobs[:4])), ("sixteen", 16, [workload.jobs])):
        with workup_server(workload, slots) as server:
            server.run(workload.warm_up)
            found[name] = _time(
                workload, lambda jobs: [j["result"]["generated_tokens"] for j in server.run(jobs)], groups
            )
    return found


def llama_body(workload: Workload, job: Generation) -> dict[str, Any]:
    return {
        "prompt": workload.tokens(job),
        "n_predict": job.max_new_tokens,
        "lora": [{"id": STAGES.index(job.stage), "scale": 1.0}],
        "temperature": 0,
        "samplers": ["top_k"],
        "top_k": 1,
        **({"json_schema": json.loads(job.json_schema)} if job.json_schema else {}),
    }


def _llama_system(workload: Workload, server: Server) -> System:
    bodies = {job.sha256: llama_body(workload, job) for job in workload.jobs + workload.warm_up}

    def complete(job: Generation) -> int:
        return server.http.post("/completion", json=bodies[job.sha256]).raise_for_status().json()["tokens_predicted"]

    def system(jobs: list[Generation]) -> list[int]:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(complete, jobs))

    return system


def llama(workload: Workload, binary: Path, scenario: str, kind: str, options: str) -> dict[str, Any]:
    """llama-server batches only jobs that share an adapter, so it is given each adapter's four jobs together."""
    groups = _singly(workload.jobs[:4]) if scenario == "one" else [workload.jobs[first::4] for first in range(4)]
    with llama_server(workload, binary, kind, shlex.split(options)) as server:
        system = _llama_system(workload, server)
        _time(workload, system, _singly(workload.warm_up))
        return _time(workload, system, groups) | {"adapters": kind, "options": options}


def _generator(workload: Workload) -> Callable[[Generation, int], list[int]]:
    """Writes at least so many tokens, and at most the job's limit. It has no grammar, and so pays for none."""
    settings = workload.settings()
    model = load_plain_model(settings, resolve_sources(settings, workload.stage_config))

    def generate(job: Generation, least: int) -> list[int]:
        select_adapter(model, job.stage)
        prompt = torch.tensor([workload.tokens(job)], device=model.device)
        lengths = {"min_new_tokens": least, "max_new_tokens": job.max_new_tokens}
        output = model.generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **lengths)
        return output[0, prompt.shape[1] :].tolist()

    for job in workload.warm_up:
        generate(job, 0)
    return generate


def generate(workload: Workload) -> dict[str, Any]:
    """The four single jobs, each for exactly as many tokens as Workup wrote."""
    if "workup" not in workload.results:
        raise SystemExit("Run the part `workup` first: `generate` writes as many tokens as it did.")
    write, counts = _generator(workload), iter(workload.results["workup"]["one"]["tokens"])

    def system(jobs: list[Generation]) -> list[int]:
        return [len(write(as_text(job, count := next(counts)), count)) for job in jobs]

    return _time(workload, system, _singly(workload.jobs[:4]))


def rest(workload: Workload) -> dict[str, Any]:
    """What the service costs: the plain runner over REST against `generate`, in turns, on the same tokens."""
    write, seconds, tokens = _generator(workload), {"rest": 0.0, "generate": 0.0}, 0
    with workup_server(workload, 1, "plain") as server:
        server.run(workload.warm_up)
        for job in (as_text(job, 48) for job in workload.jobs[:8]):
            began = time.perf_counter()
            result = server.run([job])[0]["result"]
            between = time.perf_counter()
            written = write(job, 0)
            seconds["generate"] += time.perf_counter() - between
            seconds["rest"] += between - began
            if workload.tokenizer.decode(written, skip_special_tokens=True).strip() != result["text"]:
                raise SystemExit("The plain runner and `generate` wrote different tokens.")
            tokens += len(written)
    return {"jobs": 8, "tokens": tokens, **{name: round(value, 2) for name, value in seconds.items()}}


def runners(workload: Workload) -> dict[str, Any]:
    """Sixteen short jobs on the fast runner. The plain one gets them in turn, until it has taken four times as long."""
    cuts = [workload.tokens(job)[-_SHORT:] for job in workload.jobs]
    jobs = [{"stage": job.stage, "prompt_token_ids": cut} for job, cut in zip(workload.jobs, cuts, strict=True)]
    no_end = {str(workload.tokenizer.eos_token_id): -100.0}
    generations = [Generation(**job, max_new_tokens=_SHORT, logit_bias=no_end) for job in jobs]
    found: dict[str, Any] = {}
    for runner, groups in ("fast", [generations]), ("plain", _singly(generations)):
        engine = load_engine(
            workload.settings(runner=runner, slots=len(groups[0]), kv_cache_mb=1024), workload.stage_config
        )
        began, tokens = time.perf_counter(), list[int]()
        for group in groups:
            tokens += _on_engine(engine, group)
            found[runner] = timing(time.perf_counter() - began, [_SHORT] * len(tokens), tokens)
            if found[runner]["seconds"] > 4 * found["fast"]["seconds"]:
                break
        del engine
        free_unused_memory()
    return found


def _on_engine(engine: Engine, jobs: list[Generation]) -> list[int]:
    sequences = [engine.prepare(job) for job in jobs]
    for sequence in sequences:
        engine.add(sequence)
    while engine.busy:
        engine.step()
    return [sequence.generated_tokens for sequence in sequences]


def gains(workload: Workload) -> dict[str, Any]:
    """The sixteen jobs on the engine itself: the kernels alone, then each technique by itself."""
    found = {}
    for name, change in {
        "kernels": {},
        "batching": {"slots": 16},
        "speculative decoding": {"drafts": True},
        "prefix caching": {"prefix_reuse": True},
    }.items():
        settings = workload.settings(**{"runner": "fast", "slots": 1, "drafts": False, "prefix_reuse": False} | change)
        engine = load_engine(settings, workload.stage_config)
        system = functools.partial(_on_engine, engine)
        system(workload.warm_up)
        found[name] = _time(workload, system, [workload.jobs])
        if settings.prefix_reuse:
            found["prefix caching, prompts seen before"] = _time(workload, system, [workload.jobs])
        del engine, system
        free_unused_memory()
    return found
