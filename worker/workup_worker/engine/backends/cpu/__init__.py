"""The fast runner's CPU kernels, compiled by Numba for the machine that runs them."""

import torch

from workup_worker.engine.models import Unsupported


def require(device: torch.device) -> None:
    if device.type != "cpu":
        raise Unsupported(f"it does not run on {device}")
