"""Samples a whole step on the CPU, for the runners and back ends that do not sample on their device."""

from collections.abc import Iterable

import numpy as np

from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.types import Chunk


def sample_on_host(logits: np.ndarray, chunks: list[Chunk]) -> list[Iterable[SampledToken]]:
    """Sampling is lazy, so the rows after a rejected draft token cost nothing."""
    picks: list[Iterable[SampledToken]] = []
    row = 0
    for chunk in chunks:
        picks.append(map(chunk.sampler.choose, logits[row : row + chunk.logit_rows]) if chunk.sampler else ())
        row += chunk.logit_rows
    return picks
