"""Loads the fast runner from a model's files, and checks it."""

from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from workup.system import Settings
from workup.types import hash_file, hash_structure
from workup_worker.engine.backends import Entry
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.device import driver_version
from workup_worker.engine.loading.reference_cache import cached_rotary_table, consult
from workup_worker.engine.models import Model
from workup_worker.engine.runners.paged.build import assemble, release_memory
from workup_worker.engine.runners.paged.coverage import covered
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import COMPARED, SelfCheck, check, probe
from workup_worker.engine.types import Sources

_ENGINE_FOLDER = Path(__file__).parents[2]
_LIBRARIES = ("torch", "triton", "numba", "llvmlite", "numpy", "bitsandbytes", "transformers", "peft")


def load_fast_runner(
    settings: Settings, sources: Sources, entry: Entry, anew: bool = False
) -> tuple[FastRunner, SelfCheck]:
    """Raises Unsupported if the runner or back end cannot run the model.

    `force` repeats a self-check that has passed.
    """
    entry.require(device := torch.device(sources.device))
    config, spec = covered(sources)
    checkpoint, tokens = Checkpoint(settings, sources, config.tie_word_embeddings), probe(spec.vocabulary, device)
    stash = checkpoint.stash
    adapters, expected = consult(config, checkpoint, stash, sources.adapters, tokens, COMPARED)
    if stash.has_written:
        release_memory()
    backend = entry.build(Model(spec, checkpoint, adapters))
    del adapters
    hashes = {stage: adapter.sha256 for stage, adapter in sources.adapters.items()}
    runner = assemble(settings, entry, backend, spec, partial(cached_rotary_table, config, spec, stash), hashes, device)

    passed = f"passed-{hash_structure([check_key(settings, sources, entry), runner.traits])[:32]}"
    if not anew and (kept := stash.find(passed)):
        verdict = SelfCheck(kept["error"].item(), invariant=True)
    elif (verdict := check(runner, [None, *sources.adapters], tokens, expected)).fault:
        stash.discard(passed)
    else:
        stash.keep(passed, {"error": torch.tensor(verdict.error)})
    stash.trim(settings.weight_cache_gb * 1e9)
    return runner, verdict


def check_key(settings: Settings, sources: Sources, entry: Entry) -> str:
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
