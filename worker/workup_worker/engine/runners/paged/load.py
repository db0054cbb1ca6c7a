"""Loads the fast runner from a model's files, and checks it."""

from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from workup.system import Settings
from workup.types import hash_file, hash_structure
from workup_worker.engine.backends import BackendEntry
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.device import driver_version
from workup_worker.engine.loading.reference_cache import cached_rotary_table, reference_outputs
from workup_worker.engine.models import Model
from workup_worker.engine.runners.paged.build import build_fast_runner, free_unused_memory
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import (
    COMPARED_TOKENS,
    SelfCheckResult,
    run_self_check,
    self_check_tokens,
)
from workup_worker.engine.runners.paged.supported import supported_spec
from workup_worker.engine.types import ModelSources

_ENGINE_FOLDER = Path(__file__).parents[2]
_LIBRARIES = ("torch", "triton", "numba", "llvmlite", "numpy", "bitsandbytes", "transformers", "peft")


def load_fast_runner(
    settings: Settings, sources: ModelSources, entry: BackendEntry, force: bool = False
) -> tuple[FastRunner, SelfCheckResult]:
    """Raises Unsupported if the runner or back end cannot run the model.

    `force` repeats a self-check that has passed.
    """
    entry.require(device := torch.device(sources.device))
    config, spec = supported_spec(sources)
    checkpoint, tokens = (
        Checkpoint(settings, sources, config.tie_word_embeddings),
        self_check_tokens(spec.vocabulary, device),
    )
    tensor_cache = checkpoint.tensor_cache
    adapters, expected = reference_outputs(config, checkpoint, tensor_cache, sources.adapters, tokens, COMPARED_TOKENS)
    if tensor_cache.has_written:
        free_unused_memory()
    backend = entry.build(Model(spec, checkpoint, adapters))
    del adapters
    hashes = {stage: adapter.sha256 for stage, adapter in sources.adapters.items()}
    runner = build_fast_runner(
        settings, entry, backend, spec, partial(cached_rotary_table, config, spec, tensor_cache), hashes, device
    )

    passed = f"passed-{hash_structure([check_key(settings, sources, entry), runner.fingerprint_fields])[:32]}"
    if not force and (kept := tensor_cache.get(passed)):
        verdict = SelfCheckResult(kept["error"].item(), invariant=True)
    elif (verdict := run_self_check(runner, [None, *sources.adapters], tokens, expected)).fault:
        tensor_cache.discard(passed)
    else:
        tensor_cache.put(passed, {"error": torch.tensor(verdict.error)})
    tensor_cache.trim(settings.weight_cache_gb * 1e9)
    return runner, verdict


def check_key(settings: Settings, sources: ModelSources, entry: BackendEntry) -> str:
    """A hash of what a self-check's verdict depends on."""
    on_gpu = torch.device(sources.device).type == "cuda"
    return hash_structure(
        {
            "backend": entry.name,
            "code": [hash_file(file) for file in sorted(_ENGINE_FOLDER.rglob("*.py"))],
            "libraries": [_version(library) for library in _LIBRARIES],
            "device": [torch.cuda.get_device_name(sources.device), driver_version()] if on_gpu else sources.device,
            "model": [settings.quantization, *(each.sha256 for each in (sources.base, *sources.adapters.values()))],
        }
    )[:32]


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
