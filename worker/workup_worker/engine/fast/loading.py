"""Builds the fast runner, and checks it."""

import ctypes
import gc
from importlib.metadata import version

import torch
from transformers import AutoConfig

from workup.hashes import hash_structure
from workup.settings import Settings
from workup_worker.engine.types import Sources

from .budget import count_pages, free_bytes
from .checkpoint import Checkpoint
from .coverage import check_adapter, check_base, read_shape
from .pages import Pages
from .reference import Reference
from .runner import FastRunner
from .selfcheck import Verdict, check, probe_tokens
from .twins import TorchBackend
from .types import Backend


def load_fast_runner(settings: Settings, sources: Sources, twins: bool = False) -> tuple[FastRunner, Verdict]:
    """Raises Unsuited for what it does not cover. `twins` runs the torch twins even on a CPU."""
    check_base(sources.base)
    for stage, adapter in sources.adapters.items():
        check_adapter(stage, adapter)
    config = AutoConfig.from_pretrained(sources.base.folder, trust_remote_code=False)
    shape = read_shape(config)
    checkpoint = Checkpoint(settings, sources, config.tie_word_embeddings)
    reference = Reference(config, checkpoint, sources)

    stages, tokens = [None, *sources.adapters], probe_tokens(shape.vocabulary)
    libraries = [version(name) for name in ("torch", "transformers", "peft")]
    key = hash_structure([tokens, libraries, [adapter.sha256 for adapter in sources.adapters.values()]])
    expected = checkpoint.stash.fetch(f"logits-{key[:32]}", lambda: {"logits": reference.logits(tokens, stages)})
    adapters, rotary = [{}, *map(reference.adapter, sources.adapters)], reference.rotary
    reference = None  # type: ignore[assignment]
    release_memory()

    backend: Backend
    if twins or checkpoint.device.type != "cpu":
        backend = TorchBackend(shape, checkpoint, adapters)
    else:
        # Importing it compiles the kernels, which a GPU worker has no use for.
        from .cpu.backend import CpuBackend

        backend = CpuBackend(shape, checkpoint, adapters)
    del adapters
    _trim()

    count = count_pages(settings, backend.page_bytes, shape.context, free_bytes(checkpoint.device))
    backend.allocate(count)
    pages = Pages(count, backend.copy_page, settings.prefix_reuse)
    runner = FastRunner(backend, shape, rotary, sources.adapters, pages, settings.slots)
    return runner, check(runner, stages, expected["logits"])


def release_memory() -> None:
    """Hands back to the system what loading has left free."""
    gc.collect()
    _trim()


def _trim() -> None:
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
