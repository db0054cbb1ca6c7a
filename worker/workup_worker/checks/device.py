"""`workup check-device`: tests the fast runner's invariance on this machine's device, and times both runners."""

import dataclasses
import itertools
import json
import math
import statistics
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError

from workup.errors import SetupError
from workup.stages import Stage, StageConfig, load_stage_config
from workup.system import Settings, load_settings
from workup_worker.checks.random_base import write_base
from workup_worker.engine import models
from workup_worker.engine.backends import BackendEntry
from workup_worker.engine.failures import first_line
from workup_worker.engine.loading import random_model
from workup_worker.engine.loading.device import choose_device
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.runners.paged.build import free_unused_memory
from workup_worker.engine.runners.paged.load import load_fast_runner
from workup_worker.engine.runners.paged.selfcheck import probe_tokens, same_bytes
from workup_worker.engine.runners.paged.trial import require_trial
from workup_worker.engine.runners.plain import PlainRunner, load_plain_model
from workup_worker.engine.runners.selection import backend_candidates, failure_reason
from workup_worker.engine.types import Chunk, ModelSources, Runner

JOBS, STEPS, LONG_PROMPT, SHORT_PROMPT = 16, 12, 256, 8
_STAGES = ("a", "b", "c", "d")


@dataclass
class Speed:
    """Tokens a second, with no drafts and no prefix caching."""

    prefill: float
    one_job: float
    # The plain runner runs the sixteen jobs one after another.
    sixteen_jobs: float


@dataclass
class Report:
    model: str
    device: str
    hardware: str = ""
    # The first back end that works or, if none does, the last one that was tried.
    backend: str | None = None
    # For each preferred back end that is not used, the reason.
    passed_over: dict[str, str] = dataclasses.field(default_factory=dict)
    # Why the worker would not use the fast runner.
    fault: str | None = None
    logit_error: float | None = None
    invariant: bool | None = None
    fast: Speed | None = None
    plain: Speed | None = None


def main(settings: Settings, random_7b: bool, as_json: bool) -> int:
    """Returns 0 if the fast runner is correct and batch-invariant, else 1.

    Raises SetupError if the check cannot run.
    """
    # This check builds its own batches, so the settings that size and share the cache must not interfere.
    settings = settings.model_copy(update={"prefix_reuse": False, "kv_cache_mb": None, "slots": 1})
    with warnings.catch_warnings(action="ignore"):
        report = _check_random(settings) if random_7b else _check(settings, load_stage_config(settings))
    print(json.dumps(dataclasses.asdict(report)) if as_json else _describe(report))
    return int(report.fault is not None)


def _check_random(settings: Settings) -> Report:
    choose_device(settings.device)
    spec = models.describe(config := random_model.mistral_7b())
    _print_progress("Writing a random model of Mistral-7B's shape (5 GB, removed afterwards)")
    try:
        settings.cache_dir.mkdir(parents=True, exist_ok=True)
        # The system's folder for temporary files is often held in memory, so the cache folder is used instead.
        temporary = tempfile.TemporaryDirectory(prefix="random-7b-", dir=settings.cache_dir)
        folder = Path(temporary.name)
        write_base(folder / "base", config, spec)
        for seed, stage in enumerate(_STAGES):
            random_model.write_adapter(folder / stage, spec, seed)
    except (OSError, SafetensorError) as error:
        raise SetupError(
            f"Cannot write the random model in {settings.cache_dir}: {first_line(error)}. "
            "Free 5 GB there, or set WORKUP_CACHE_DIR."
        ) from None
    with temporary:
        own = {"base_model_id": str(folder / "base"), "cache_dir": folder, "quantization": "nf4"}
        stage_config = StageConfig(chain=[], stages={stage: Stage(adapter=str(folder / stage)) for stage in _STAGES})
        return dataclasses.replace(
            _check(settings.model_copy(update=own), stage_config), model="random, Mistral-7B's shape"
        )


def _check(settings: Settings, stage_config: StageConfig) -> Report:
    sources = resolve_sources(settings, stage_config)
    report = Report(sources.base.name, sources.device)
    for entry in backend_candidates(settings, sources.device):
        _print_progress(f"Loading and timing the fast runner, on its {entry.name} back end")
        if report.backend and report.fault:
            report.passed_over[report.backend] = report.fault
        report.backend = entry.name
        try:
            _check_fast(settings, sources, entry, report)
        except SetupError:
            raise
        except Exception as error:
            report.fault = failure_reason(error)
        free_unused_memory()
        if not report.fault:
            break
    _print_progress("Loading and timing the plain runner")
    plain, stage = PlainRunner(load_plain_model(settings, sources)), next(iter(sources.adapters), None)
    report.hardware = str(plain.fingerprint_fields.get("gpu") or plain.fingerprint_fields["cpu_kernels"])
    tokens = probe_tokens(plain.model.get_input_embeddings().num_embeddings, LONG_PROMPT)
    _time_decode(plain, [stage], tokens)
    one_job = _time_decode(plain, [stage], tokens)[1]
    report.plain = Speed(_time_prefill(plain, stage, tokens, [0, LONG_PROMPT])[1], one_job, one_job)
    return report


def _check_fast(settings: Settings, sources: ModelSources, entry: BackendEntry, report: Report) -> None:
    require_trial(settings, sources, entry, force=True)
    runner, verdict = load_fast_runner(settings, sources, entry, force=True)
    tokens = probe_tokens(runner.spec.vocabulary, LONG_PROMPT)
    stages: list[str | None] = [*sources.adapters] or [None]
    jobs = [stages[job % len(stages)] for job in range(JOBS)]

    pieces, _ = _time_prefill(runner, stages[0], tokens, [0, 1, 5, 63, 66, 200, LONG_PROMPT - 1, LONG_PROMPT])
    whole, prefill = _time_prefill(runner, stages[0], tokens, [0, LONG_PROMPT])
    together, sixteen_jobs = _time_decode(runner, jobs, tokens)
    alone = [_time_decode(runner, [stage], tokens[job:]) for job, stage in enumerate(jobs[:4])]
    same = same_bytes(pieces, whole) and same_bytes(together[:, :4], torch.cat([rows for rows, _ in alone], 1))

    verdict = dataclasses.replace(verdict, invariant=verdict.invariant and same)
    report.fault, report.invariant = verdict.fault, verdict.invariant
    report.logit_error = verdict.error if math.isfinite(verdict.error) else None
    report.fast = Speed(prefill, max(rate for _, rate in alone), sixteen_jobs)


def _open(runner: Runner, sequence: int, stage: str | None, tokens: list[int]) -> None:
    if runner.open(sequence, stage, tokens) is None or not runner.grow(sequence, 0, len(tokens)):
        raise SetupError(f"Too little memory is free beside the model for {JOBS} short jobs. Free some, and run again.")


def _time_prefill(runner: Runner, stage: str | None, tokens: list[int], cuts: list[int]) -> tuple[torch.Tensor, float]:
    """Returns the last token's logits and the tokens a second, when the prompt is split into chunks at `cuts`."""
    _open(runner, 0, stage, tokens)
    began = time.perf_counter()
    for start, end in itertools.pairwise(cuts):
        # The copy waits for the device.
        logits = runner.forward([Chunk(0, start, tokens[start:end], 1)]).cpu()
    seconds = time.perf_counter() - began
    runner.close(0)
    return logits, len(tokens) / seconds


def _time_decode(runner: Runner, stages: list[str | None], tokens: list[int]) -> tuple[torch.Tensor, float]:
    """Returns logits [steps, jobs, vocabulary] and the tokens a second. Job n reads `tokens` from the nth on."""
    jobs = [tokens[job : job + SHORT_PROMPT + STEPS] for job in range(len(stages))]
    for job, stage in enumerate(stages):
        _open(runner, job, stage, jobs[job])
    runner.forward([Chunk(job, 0, own[:SHORT_PROMPT], 1) for job, own in enumerate(jobs)]).cpu()
    logits, seconds = [], []
    for at in range(SHORT_PROMPT, SHORT_PROMPT + STEPS):
        began = time.perf_counter()
        logits.append(runner.forward([Chunk(job, at, [own[at]], 1) for job, own in enumerate(jobs)]).cpu())
        seconds.append(time.perf_counter() - began)
    for job in range(len(jobs)):
        runner.close(job)
    return torch.stack(logits), len(jobs) / statistics.median(seconds)


def _describe(report: Report) -> str:
    lines = [f"Model: {report.model}", f"Device: {report.device} ({report.hardware})", ""]
    lines[2:2] = [f"The {name} back end is not used: {why}." for name, why in report.passed_over.items()]
    lines.append(f"{'Tokens a second':16}{'prefill':>10}{'one job':>10}{'16 jobs':>10}")
    for name, speed in (("fast runner", report.fast), ("plain runner", report.plain)):
        if speed:
            lines.append(f"{name:16}" + "".join(f"{rate:10.1f}" for rate in dataclasses.astuple(speed)))
    if report.fault or not report.fast or not report.plain:
        return "\n".join(
            [*lines, "", f"The worker will use the plain runner. The fast runner cannot be used: {report.fault}."]
        )
    lines += [
        "",
        f"On the {report.backend} back end, the fast runner's logits are within {report.logit_error:.1%} of float32, "
        "and the same in any batch.",
    ]
    if report.fast.one_job >= report.plain.one_job:
        lines.append("The fast runner is faster with any number of slots. WORKUP_RUNNER=fast always selects it.")
    elif report.fast.sixteen_jobs > report.plain.sixteen_jobs:
        lines.append("The fast runner is faster only with several jobs at once. Use --slots to run several.")
    else:
        lines.append("The fast runner is slower here. Set WORKUP_RUNNER=plain.")
    return "\n".join(lines)


def _print_progress(step: str) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main(load_settings(), "--random-7b" in sys.argv, "--json" in sys.argv))
    except SetupError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
