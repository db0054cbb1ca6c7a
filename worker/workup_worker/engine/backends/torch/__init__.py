"""The back end in plain torch, for any device."""

import torch


def require(device: torch.device) -> None:
    """Any device will do."""
