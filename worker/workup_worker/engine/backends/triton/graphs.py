"""A step's launches, recorded once for each of a few sizes. Launching them from Python takes longer than they run."""

import functools
from collections.abc import Callable

import torch

from workup_worker.engine.backends.interface import ROWS

# A step is padded to the next of these.
SIZES = (1, 4, 16, 32, 64, *range(128, ROWS + 1, 128))


def padded(rows: int) -> int:
    return next(size for size in SIZES if size >= rows)


def record(launch: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """`launch` may touch only buffers that never move, and may read nothing of a step from the host."""
    if device.type != "cuda":
        return launch
    launch()  # Kernels are compiled and loaded at their first launch, which a recording does not allow.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=_stream(device), capture_error_mode="thread_local"):
        launch()
    return graph.replay


@functools.cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """torch's own stream for recording is on whichever device first used it."""
    return torch.cuda.Stream(device)
