"""CUDA graphs of a step, for a few batch sizes. Launching the kernels from Python takes longer than running them."""

import functools
from collections.abc import Callable

import torch

from workup_worker.engine.backends.interface import MAX_STEP_TOKENS

# A step is padded to the next of these.
SIZES = (1, 4, 16, 32, 64, *range(128, MAX_STEP_TOKENS + 1, 128))


def padded(rows: int) -> int:
    return next(size for size in SIZES if size >= rows)


def record(launch: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """`launch` may use only buffers that never move, and must not depend on host data that changes between steps."""
    if device.type != "cuda":
        return launch
    launch()  # Kernels are compiled and loaded at their first launch, which a recording does not allow.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=_stream(device), capture_error_mode="thread_local"):
        launch()
    return graph.replay


@functools.cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """torch's default capture stream stays on whichever device used it first, so each device gets its own."""
    return torch.cuda.Stream(device)
