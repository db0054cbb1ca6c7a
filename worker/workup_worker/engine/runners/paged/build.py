"""Puts a fast runner together from a model's weights and a back end."""

import ctypes
import gc
from collections.abc import Callable

import torch

from workup.system import Settings
from workup_worker.engine.backends import Entry
from workup_worker.engine.backends.interface import Backend, Batch, pages_for
from workup_worker.engine.models import Spec
from workup_worker.engine.runners.paged.budget import count_pages, free_bytes
from workup_worker.engine.runners.paged.pages import Pages
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import LEAST_SEQUENCES, least_cache_tokens

_OMP_PAUSE_SOFT = 1


def assemble(
    settings: Settings,
    entry: Entry,
    backend: Backend,
    spec: Spec,
    rotary_table: Callable[[int], torch.Tensor],
    adapters: dict[str, str],
    device: torch.device,
) -> FastRunner:
    """`adapters` gives each stage's adapter's hash, in the back end's order."""
    trim_memory()
    fewest = pages_for(least_cache_tokens(device))
    count = count_pages(settings, backend.page_bytes, spec.context, free_bytes(device), fewest)
    step_tokens = max(backend.step_tokens, 2 * settings.slots)
    pages = Pages(count, backend.copy_page, settings.prefix_reuse, spec.window, step_tokens)
    turns = rotary_table(min(spec.context, pages.longest or spec.context))
    # A chunk that spans an invocation is split in two, so each slot may need two entries.
    batch = Batch(max(2 * settings.slots, LEAST_SEQUENCES), turns.shape[1], backend.run_tokens)
    backend.allocate(count, batch, turns.flatten(0, 1))
    traits = {"backend": entry.name, "arithmetic": entry.arithmetic, **backend.traits}
    return FastRunner(backend, spec, batch, pages, adapters, settings.slots, traits)


def release_memory() -> None:
    """Returns the memory that loading has freed to the operating system."""
    gc.collect()
    trim_memory()


def trim_memory() -> None:
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def release_threads() -> None:
    """Ends the OpenMP threads that loading started. Call it on the thread that loaded.

    Another thread runs the jobs, and starts OpenMP threads of its own. With more threads than cores, GNU OpenMP stops
    spinning, and puts its threads to sleep after every small operation.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)
