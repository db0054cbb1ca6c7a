"""Builds the fast runner, and checks it."""

import ctypes
import gc

import torch
from transformers import AutoConfig

from workup.settings import Settings
from workup_worker.engine.backends.interface import Backend
from workup_worker.engine.backends.torch.backend import TorchBackend
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference import consult, rotary_embedding
from workup_worker.engine.runners.paged.budget import count_pages, free_bytes
from workup_worker.engine.runners.paged.coverage import check_adapter, check_base, read_shape
from workup_worker.engine.runners.paged.pages import Pages
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import Verdict, check, probe_tokens
from workup_worker.engine.types import Sources

_OMP_PAUSE_SOFT = 1


def load_fast_runner(settings: Settings, sources: Sources, twins: bool = False) -> tuple[FastRunner, Verdict]:
    """Raises Unsuited for what it does not cover. `twins` runs the torch twins even on a CPU."""
    check_base(sources.base)
    for stage, adapter in sources.adapters.items():
        check_adapter(stage, adapter)
    config = AutoConfig.from_pretrained(sources.base.folder, trust_remote_code=False)
    shape = read_shape(config)
    checkpoint = Checkpoint(settings, sources, config.tie_word_embeddings)
    adapters, expected = consult(config, checkpoint, sources, probe_tokens(shape.vocabulary))
    release_memory()

    backend: Backend
    if twins or checkpoint.device.type != "cpu":
        backend = TorchBackend(shape, checkpoint, adapters)
    else:
        # Importing it compiles the kernels, which a GPU worker has no use for.
        from workup_worker.engine.backends.cpu.backend import CpuBackend

        backend = CpuBackend(shape, checkpoint, adapters)
    del adapters
    _trim()

    count = count_pages(settings, backend.page_bytes, shape.context, free_bytes(checkpoint.device))
    backend.allocate(count)
    pages = Pages(count, backend.copy_page, settings.prefix_reuse)
    runner = FastRunner(backend, shape, rotary_embedding(config), sources.adapters, pages, settings.slots)
    return runner, check(runner, [None, *sources.adapters], expected)


def release_memory() -> None:
    """Hands back to the system what loading has left free."""
    gc.collect()
    _trim()


def release_threads() -> None:
    """Ends the OpenMP threads that loading started. Call it on the thread that loaded.

    Another thread runs the jobs, and starts a team of its own. With more threads than cores GNU OpenMP stops
    spinning, and puts the team to sleep after every small operation.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


def _trim() -> None:
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
