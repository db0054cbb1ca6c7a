"""Puts a fast runner together from a model's weights and a back end."""

import ctypes
import gc
from collections.abc import Callable

import torch

from workup.system import Settings
from workup_worker.engine.backends import BackendEntry
from workup_worker.engine.backends.interface import Backend, Batch, pages_for
from workup_worker.engine.models import ModelSpec
from workup_worker.engine.runners.paged.budget import count_pages, free_bytes
from workup_worker.engine.runners.paged.pages import PageAllocator
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import MIN_BATCH_SEQUENCES, min_cache_tokens

_OMP_PAUSE_SOFT = 1


def build_fast_runner(
    settings: Settings,
    entry: BackendEntry,
    backend: Backend,
    spec: ModelSpec,
    rotary_table: Callable[[int], torch.Tensor],
    adapters: dict[str, str],
    device: torch.device,
) -> FastRunner:
    """`adapters` gives each stage's adapter's hash, in the back end's order."""
    trim_memory()
    fewest = pages_for(min_cache_tokens(device))
    count = count_pages(settings, backend.page_bytes, spec.context, free_bytes(device), fewest)
    step_tokens = max(backend.step_tokens, 2 * settings.slots)
    pages = PageAllocator(count, backend.copy_page, settings.prefix_reuse, spec.window, step_tokens)
    rope_table = rotary_table(min(spec.context, pages.max_sequence_tokens or spec.context))
    # A chunk that spans an invocation is split in two, so each slot may need two entries.
    batch = Batch(max(2 * settings.slots, MIN_BATCH_SEQUENCES), rope_table.shape[1], backend.run_tokens)
    backend.allocate(count, batch, rope_table.flatten(0, 1))
    fingerprint_fields = {"backend": entry.name, "arithmetic": entry.arithmetic, **backend.fingerprint_fields}
    return FastRunner(backend, spec, batch, pages, adapters, settings.slots, fingerprint_fields)


def free_unused_memory() -> None:
    """Returns the memory that loading has freed to the operating system."""
    gc.collect()
    trim_memory()


def trim_memory() -> None:
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def stop_openmp_threads() -> None:
    """Ends the OpenMP threads that loading started. Call it on the thread that loaded.

    Another thread runs the jobs, and starts OpenMP threads of its own. With more threads than cores, GNU OpenMP stops
    spinning, and puts its threads to sleep after every small operation.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)
